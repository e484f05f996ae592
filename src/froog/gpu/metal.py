"""Where froog 0.5 kept `MetalDevice`."""

from froog.gpu.device import MetalDevice

__all__ = ["MetalDevice"]
