"""The geometry of sliding windows, which convolutions and pools share."""

from __future__ import annotations

from typing import NamedTuple

from froog.composites.pooling import span
from froog.core.shapes import Shape
from froog.onnx.operators.table import one_of
from froog.onnx.values import checked_shape

Padding = tuple[tuple[int, int], ...]  # (before, after) for each axis


class Window(NamedTuple):
    size: Shape
    stride: Shape
    padding: Padding
    dilation: Shape

    @property
    def spans(self) -> Shape:
        return span(self.size, self.dilation)

    def counts(self, extent: Shape) -> Shape:
        """How many windows fit along each axis."""
        axes = zip(extent, self.padding, self.spans, self.stride)
        return tuple((length + sum(pad) - reach) // step + 1 for length, pad, reach, step in axes)

    def rounded_up(self, extent: Shape) -> Window:
        """With the padding that a last, partial window needs. None may start beyond the input."""
        padding = []
        for length, (before, after), reach, step in zip(extent, self.padding, self.spans, self.stride):
            last = -(-(length + before + after - reach) // step) * step
            last -= step if last >= length + before else 0
            padding.append((before, max(last + reach - length - before, 0)))
        return self._replace(padding=tuple(padding))


def shared_out(total: int, auto_pad: str) -> tuple[int, int]:
    """`total` cells of padding as (before, after). With SAME_UPPER an odd one goes after."""
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def window_of(
    extent: Shape, size: Shape, strides: Shape, pads: Shape, dilations: Shape, auto_pad: str = "NOTSET"
) -> Window:
    one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank = len(extent)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads if pads and auto_pad != "VALID" else (0,) * 2 * rank
    if (
        {len(size), len(strides), len(dilations), len(pads) / 2} != {rank}
        or min(size + strides + dilations) < 1
        or min(pads) < 0
    ):
        raise ValueError(
            f"kernel {size}, strides {strides}, dilations {dilations} and pads {pads} do not fit {extent}"
        )
    padding = tuple(zip(pads[:rank], pads[rank:]))
    if auto_pad.startswith("SAME"):
        axes = zip(extent, span(size, dilations), strides)
        totals = [(-(-length // step) - 1) * step + reach - length for length, reach, step in axes]
        padding = tuple(shared_out(max(total, 0), auto_pad) for total in totals)
    checked_shape(length + sum(pad) for length, pad in zip(extent, padding))
    return Window(size, strides, padding, dilations)
