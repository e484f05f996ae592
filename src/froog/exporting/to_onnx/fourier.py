"""Fourier transforms. Complex numbers have become pairs by now, which is how ONNX's DFT takes them too."""

from __future__ import annotations

from typing import Any

from froog.compiler.pairs import on_pairs
from froog.exporting.to_onnx.builder import Builder, Value, rule
from froog.routines import fourier
from froog.transforms.graph import Node


def _dft(g: Builder, x: Value, axis: int, length: int, **attributes: Any) -> Value:
    y = g(
        "Squeeze", g("DFT", g("Unsqueeze", x, [0]), length, axis + 1, **attributes), [0]
    )  # it needs a batch
    return g("Mul", y, g.constant(length, x.dtype)) if attributes.get("inverse") else y  # ours do not scale


@rule(on_pairs(fourier.fft))
def _fft(g: Builder, node: Node, x: Value, axis: int, inverse: bool, paired: Any) -> Value:
    return _dft(g, x, axis, node.shape[axis], inverse=int(inverse))


@rule(on_pairs(fourier.rfft))
def _rfft(g: Builder, node: Node, x: Value, axis: int, paired: Any) -> Value:
    return _dft(g, g("Unsqueeze", x, [-1]), axis, node.inputs[0].shape[axis], onesided=1)


@rule(on_pairs(fourier.irfft))
def _irfft(g: Builder, node: Node, x: Value, axis: int, length: int, paired: Any) -> Value:
    mirrored = g("Mul", g("Slice", x, [(length - 1) // 2], [0], [axis], [-1]), g.constant([1, -1], x.dtype))
    return g("Gather", _dft(g, g("Concat", x, mirrored, axis=axis), axis, length, inverse=1), 0, axis=-1)
