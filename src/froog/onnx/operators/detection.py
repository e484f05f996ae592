"""Boxes, as detectors use them. How much work there is depends on the data."""

from __future__ import annotations

import functools
import math

import numpy as np

import froog
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn.sampling import interpolated_parts
from froog.onnx.operators.table import one_of, operator
from froog.onnx.values import Array, checked_shape, like


@operator("NonMaxSuppression")
def suppress_overlaps(
    boxes: Array,
    scores: Array,
    most: int = 0,
    overlap_limit: float = 0.0,
    score_limit: float = -math.inf,
    *,
    center_point_box: int = 0,
) -> Array:
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    areas, chosen = (high - low).prod(-1), []
    for image, label in np.ndindex(scores.shape[:2]):
        left = np.argsort(-scores[image, label], stable=True)
        left = left[scores[image, label, left] > score_limit]
        for _ in range(most):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((image, label, best))
            sides = np.minimum(high[image, left], high[image, best]) - np.maximum(
                low[image, left], low[image, best]
            )
            shared = sides.clip(0).prod(-1)
            union = areas[image, left] + areas[image, best] - shared
            left = left[shared / np.where(union > 0, union, 1) <= overlap_limit]
    return np.array(chosen, np.int64).reshape(-1, 3)


@operator("RoiAlign", 16)
def align_regions(
    x: Tensor,
    regions: Array,
    images: Shape,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    one_of("mode", mode, "avg", "max")
    one_of(
        "coordinate_transformation_mode", coordinate_transformation_mode, "half_pixel", "output_half_pixel"
    )
    centred, bins, results = coordinate_transformation_mode == "half_pixel", (output_height, output_width), []
    for region, image in zip(regions.astype(np.float32) * spatial_scale - 0.5 * centred, images, strict=True):
        start, sides = region[1::-1], region[:1:-1] - region[1::-1]  # y before x
        sides = sides if centred else np.maximum(sides, 1)
        samples = [sampling_ratio or max(math.ceil(side / count), 1) for side, count in zip(sides, bins)]
        counts = checked_shape(count * each for count, each in zip(bins, samples))
        lines = [first + (np.arange(n) + 0.5) * side / n for first, side, n in zip(start, sides, counts)]
        grid = np.reshape(np.meshgrid(*lines, indexing="ij"), (2, 1, -1))
        inside = np.all([(at >= -1) & (at <= size) for at, size in zip(grid, x.shape[2:])], 0)
        parts = interpolated_parts(x[image][None], [like(wide(x), at) for at in grid], padding="border")
        values = functools.reduce(froog.add if mode == "avg" else froog.maximum, parts) * like(x, inside)
        values = values.reshape(x.shape[1], bins[0], samples[0], bins[1], samples[1])
        results.append((froog.mean if mode == "avg" else froog.max)(values, (2, 4)))
    return froog.stack(results).astype(x.dtype) if results else x._filled(0, (0, x.shape[1], *bins))


operator("RoiAlign")(functools.partial(align_regions, coordinate_transformation_mode="output_half_pixel"))
