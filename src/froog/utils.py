"""The helpers of froog 0.5. They work on NumPy arrays."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.core import reference
from froog.functions import spellings

__all__ = ["Linear", "col2im", "fetch", "fetch_mnist", "im2col", "mask_like"]


def Linear(*shape: int) -> np.ndarray:
    """Initial weights: a float32 array of `shape`, uniform in (-1, 1) over the root of its size.

    >>> froog.utils.Linear(784, 128).shape
    (784, 128)
    """
    return (np.random.uniform(-1.0, 1.0, shape) / math.sqrt(math.prod(shape))).astype(np.float32)


def fetch(url: str | os.PathLike[str]) -> Path:
    """The path of a cached copy of an http(s) address. A local path passes through.

    >>> froog.utils.fetch("photos/frog.jpg").name
    'frog.jpg'
    """
    from froog.support.download import download

    return download(url) if isinstance(url, str) and "://" in url else Path(url)


def fetch_mnist() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`X_train, Y_train, X_test, Y_test`: float32 images of (N, 784) in 0...255, and int8 labels of (N,).

    >>> X_train, Y_train, X_test, Y_test = froog.utils.fetch_mnist()  # doctest: +SKIP
    """
    from froog.data import mnist

    def pixels(images: np.ndarray) -> np.ndarray:
        return np.rint(images.reshape(len(images), -1) * np.float32(255))

    train_images, train_labels, test_images, test_labels = mnist()
    return (
        pixels(train_images),
        train_labels.astype(np.int8),
        pixels(test_images),
        test_labels.astype(np.int8),
    )


def mask_like(like: np.ndarray, index: Any, mask_value: float = 1.0) -> np.ndarray:
    """Zeros of the shape and dtype of `like`, with `mask_value` at the flat position `index`.

    >>> froog.utils.mask_like(np.ones((2, 2)), 2).tolist()
    [[0.0, 0.0], [1.0, 0.0]]
    """
    mask = np.zeros(np.shape(like), np.asarray(like).dtype)
    mask.reshape(-1)[index] = mask_value
    return mask


def im2col(x: np.ndarray, H: int, W: int) -> np.ndarray:
    """Each H by W patch of the images (N, C, height, width) as a row: (N * rows * columns, C * H * W).

    >>> froog.utils.im2col(np.ones((1, 3, 4, 4)), 2, 2).shape
    (9, 12)
    """
    x = np.asarray(x)
    if x.ndim != 4 or not (0 < H <= x.shape[2] and 0 < W <= x.shape[3]):
        raise ValueError(
            f"im2col: expected images (N, C, height, width) of at least {H} by {W}, not {x.shape}"
        )
    patches = reference.windows(x, (H, W), (1, 1)).transpose(0, 2, 3, 1, 4, 5)
    return patches.copy().reshape(-1, x.shape[1] * H * W)


def col2im(cols: np.ndarray, H: int, W: int, in_height: int, in_width: int) -> np.ndarray:
    """The adjoint of `im2col`: each patch is added back into images of (N, C, in_height, in_width).

    >>> froog.utils.col2im(np.ones((2, 2)), 1, 2, 1, 3).tolist()
    [[[[1.0, 2.0, 1.0]]]]
    """
    cols, rows, columns = np.asarray(cols), in_height - H + 1, in_width - W + 1
    if (
        cols.ndim != 2
        or min(rows, columns, H, W) < 1
        or len(cols) % (rows * columns)
        or cols.shape[1] % (H * W)
    ):
        raise ValueError(
            f"col2im: {cols.shape} is not the {H} by {W} patches of {in_height} by {in_width} images"
        )
    patches = cols.reshape(-1, rows, columns, cols.shape[1] // (H * W), H, W).transpose(0, 3, 1, 2, 4, 5)
    return reference.overlap_add(patches, (1, 1), (*patches.shape[:2], in_height, in_width))


if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __getattr__ = spellings.explain_missing(__name__, "torch.utils")
