"""The other name that `froog.gradient` had in froog 0.5."""

from froog.gradient import gradcheck, jacobian, numerical_jacobian

__all__ = ["gradcheck", "jacobian", "numerical_jacobian"]
