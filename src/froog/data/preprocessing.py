"""From a picture of any size to the input of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from froog.data.images import Source, open_image, to_rgb

if TYPE_CHECKING:
    from PIL.Image import Image

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
_MAX_SIDE = 8192
_INK = 64  # of 255: anything brighter belongs to the drawing, not to its background


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its pictures. Called on a path, URL or uint8 array, it gives `(C, H, W)` float32.

    The picture is resized so that `size`, which is `(H, W)`, covers the fraction `crop` of it; `squash`
    gives up its proportions to do so. The middle is cut out, and values from 0 to 1 are normalised with
    `mean` and `std`. With one value in each of these, the result is grey.

    `fill` is for models of light drawings on black, like MNIST's: the drawing is found, made light on
    black, centred, and scaled to fill that fraction of the frame.

    >>> froog.data.Preprocessing(size=(32, 32))(np.zeros((48, 64, 3), np.uint8)).shape
    (3, 32, 32)
    """

    size: tuple[int, int] = (224, 224)
    crop: float = 0.875
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bicubic"
    squash: bool = False
    fill: float | None = None

    def __post_init__(self) -> None:
        for name in ("size", "mean", "std"):  # lists, when they come from JSON
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.size) != 2 or not all(type(side) is int and 0 < side <= _MAX_SIDE for side in self.size):
            raise ValueError(
                f"Preprocessing: size is (height, width), each 1 to {_MAX_SIDE}, not {self.size}"
            )
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean) or min(self.std) <= 0:
            raise ValueError("Preprocessing: mean and std need one value each, or three, and std above 0")
        if not 0 < self.crop <= 1 or not (self.fill is None or 0 < self.fill <= 1):
            raise ValueError("Preprocessing: crop and fill are fractions above 0, and at most 1")
        if self.interpolation not in _INTERPOLATIONS:
            raise ValueError(f"Preprocessing: {self.interpolation!r} is none of {', '.join(_INTERPOLATIONS)}")

    @property
    def shape(self) -> tuple[int, int, int]:
        """`(C, H, W)` of the result."""
        return (len(self.mean), *self.size)

    def __call__(
        self, picture: Source | np.ndarray, augment: np.random.Generator | None = None
    ) -> np.ndarray:
        """With a generator as `augment`, take a random part of the picture, mirrored half of the time."""
        import PIL.Image

        if isinstance(picture, np.ndarray):
            image = to_rgb(PIL.Image.fromarray(picture))
        else:
            image = open_image(picture, None if self.fill else 2 * round(max(self.size) / self.crop))
        if len(self.mean) == 1:
            image = image.convert("L")
        if self.fill:
            image = self._framed(image, self.fill)
        box = self._middle(*image.size) if augment is None else _random_part(*image.size, augment)
        image = image.resize(self.size[::-1], PIL.Image.Resampling[self.interpolation.upper()], box)
        values = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(np.float32, order="C")
        if augment is not None and augment.random() < 0.5:
            values = values[:, :, ::-1]
        mean, std = (np.array(each, np.float32)[:, None, None] for each in (self.mean, self.std))
        return (values / 255 - mean) / std

    def _middle(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The box that resizing and then cropping would keep, rounded as torchvision rounds it."""
        rows, columns = self.size
        full_rows, full_columns = int(rows / self.crop), int(columns / self.crop)
        if not self.squash and full_rows * width > full_columns * height:
            full_columns = full_rows * width // height
        elif not self.squash:
            full_rows = full_columns * height // width
        left, top = round((full_columns - columns) / 2), round((full_rows - rows) / 2)
        return (
            left * width / full_columns,
            top * height / full_rows,
            (left + columns) * width / full_columns,
            (top + rows) * height / full_rows,
        )

    def _framed(self, image: Image, fill: float) -> Image:
        import PIL.Image

        rows, columns = self.size
        is_prepared = image.size == (columns, rows)
        image = image.convert("L")
        image.thumbnail((32 * columns, 32 * rows))
        grey = np.asarray(image, np.float32)
        background = np.median(border(grey))
        if background - grey.min() > grey.max() - background:  # dark on light
            grey, background = 255 - grey, 255 - background
        if is_prepared and background < _INK or grey.max() == background:
            return PIL.Image.fromarray(grey.astype(np.uint8))
        grey = np.clip((grey - background) * 255 / (grey.max() - background), 0, 255)
        ys, xs = np.nonzero(grey > _INK)
        drawing = grey[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
        scale = max(drawing.shape[0] / rows, drawing.shape[1] / columns) / fill
        frame = PIL.Image.new("L", (math.ceil(columns * scale), math.ceil(rows * scale)))
        # As in MNIST, it is the centre of mass that goes in the middle, as far as there is room.
        left = np.clip(frame.width / 2 - (xs.mean() - xs.min()), 0, frame.width - drawing.shape[1])
        top = np.clip(frame.height / 2 - (ys.mean() - ys.min()), 0, frame.height - drawing.shape[0])
        frame.paste(PIL.Image.fromarray(drawing.astype(np.uint8)), (int(left), int(top)))
        return frame


def preprocessing_like(images: np.ndarray) -> Preprocessing:
    """The preprocessing that makes new pictures look like `images`, `(N, C, H, W)` from 0 to 1."""
    channels, rows, columns = images.shape[1:]
    sample = images[:1000, 0] * 255
    fill = None
    if channels == 1 and np.median([border(image) for image in sample]) < _INK / 4:
        ink = sample > _INK
        extents = np.maximum(ink.any(axis=2).sum(axis=1) / rows, ink.any(axis=1).sum(axis=1) / columns)
        fill = float(np.median(extents)) or None
    return Preprocessing((rows, columns), 1.0, (0.0,) * channels, (1.0,) * channels, squash=True, fill=fill)


def border(grey: np.ndarray) -> np.ndarray:
    return np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])


def _random_part(width: int, height: int, rng: np.random.Generator) -> tuple[float, float, float, float]:
    area = width * height * rng.uniform(0.35, 1)
    ratio = (4 / 3) ** rng.uniform(-1, 1)
    columns, rows = min(width, math.sqrt(area * ratio)), min(height, math.sqrt(area / ratio))
    left, top = rng.uniform(0, width - columns), rng.uniform(0, height - rows)
    return left, top, min(width, left + columns), min(height, top + rows)
