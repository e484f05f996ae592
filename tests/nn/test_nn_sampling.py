"""Resizing and sampling against PyTorch."""

import itertools

import pytest
from layer_support import compare, normal, torch

from froog import nn
from froog.nn import functional as F


def compare_function(call, inputs, device, mode):
    def either(layer, *inputs):
        return call(F if isinstance(layer, nn.Module) else torch.nn.functional, *inputs)

    compare(lambda nn: nn.Identity(), inputs, device, mode, either)


def test_interpolate(device, mode):
    def call(F, x):
        return [
            F.interpolate(x, scale_factor=(1.7, 1.05), mode="bicubic"),
            F.interpolate(x, (4, 13), mode="bicubic", antialias=True),
            F.interpolate(x, scale_factor=0.3, mode="bilinear", antialias=True),
            F.interpolate(x, (5, 3), mode="bilinear", antialias=True, align_corners=True),
            F.interpolate(x, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
            F.interpolate(x, (7, 12), mode="nearest-exact"),
        ]

    compare_function(call, [normal(1, 2, 11, 9)], device, mode)


@pytest.mark.parametrize("kind", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(kind, device):
    def call(F, x, grid):
        grid = grid.detach() if kind == "nearest" else grid
        options = itertools.product(["zeros", "border", "reflection"], [False, True])
        return [F.grid_sample(x, grid, kind, *rest) for rest in options]

    compare_function(call, [normal(2, 2, 4, 5), normal(2, 3, 4, 2)], device, lambda run: run)


@pytest.mark.parametrize("size", [(2, 2, 4, 5), (1, 2, 3, 1, 4)])
def test_a_spatial_transformer(size, device, mode):
    def call(F, x, theta):
        return F.grid_sample(x, F.affine_grid(theta, size, False), align_corners=False)

    rank = len(size) - 2
    compare_function(call, [normal(*size), normal(size[0], rank, rank + 1) / 2], device, mode)
