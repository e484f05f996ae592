"""Data sets of picture files, with one subfolder for each class."""

from __future__ import annotations

import os
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from froog.data.images import Source, find_images, is_hidden, open_image
from froog.data.preprocessing import Preprocessing

_CHECKED_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class ImageFolder:
    """Labelled pictures that stay on disk until `batches` asks for them. Made by `image_folder`.

    `labels[i]` is the index in `classes` of the picture at `paths[i]`.

    >>> train, validation = froog.data.image_folder("pets").split(0.2)  # doctest: +SKIP
    """

    paths: Sequence[str] = field(repr=False)
    labels: np.ndarray = field(repr=False)
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    augment: bool = False

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        """One picture, `(C, H, W)` float32 and not augmented, and its label."""
        return self.preprocessing(self.paths[index]), int(self.labels[index])

    def split(self, fraction: float = 0.2, seed: int = 0) -> tuple[ImageFolder, ImageFolder]:
        """A training part, and a validation part that has `fraction` of each class and is not augmented.

        Each class of two pictures or more has at least one in both parts.
        """
        if not 0 < fraction < 1:
            raise ValueError(f"split: the fraction to hold out must lie between 0 and 1, not {fraction}")
        rng = np.random.default_rng(seed)
        held_out = np.zeros(len(self), bool)
        for label in range(len(self.classes)):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            held_out[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
        return self._subset(~held_out), replace(self._subset(held_out), augment=False)

    def readable(self) -> ImageFolder:
        """Decode every picture once, and leave out those that fail, with a warning for each."""
        from concurrent.futures import ThreadPoolExecutor

        problems: list[str | None] = []
        with ThreadPoolExecutor(decoding_threads()) as pool:
            for start in range(0, len(self), _CHECKED_AT_ONCE):
                problems += pool.map(_problem_with, self.paths[start : start + _CHECKED_AT_ONCE])
        for problem in filter(None, problems):
            warnings.warn(f"left out a picture: {problem}", stacklevel=2)
        return self._subset(np.array([problem is None for problem in problems]))

    def _subset(self, chosen: np.ndarray) -> ImageFolder:
        return replace(self, paths=list(compress(self.paths, chosen)), labels=self.labels[chosen])


def image_folder(
    path: Source, preprocessing: Preprocessing | None = None, *, augment: bool = False
) -> ImageFolder:
    """The pictures under `path`, labelled by the subfolder that each is in. Other files are ignored.

    Classes are numbered in the order of their names. `preprocessing` defaults to ImageNet's, at 224 x 224;
    a model's own is `model.preprocessing`. With `augment`, batches hold random crops and mirror images.

    >>> pets = froog.data.image_folder("pets", augment=True)  # doctest: +SKIP
    >>> for images, labels in froog.data.batches(pets, size=32, shuffle=True):  # doctest: +SKIP
    ...     loss = step(images, labels)
    """
    members: dict[str, list[str]] = {}
    for folder in sorted(Path(path).iterdir()):
        if folder.is_dir() and not is_hidden(folder.name) and (found := list(find_images(folder))):
            members.setdefault(_class_name(folder.name), []).extend(found)
    if not members:
        raise ValueError(
            f"{os.fspath(path)} has no subfolder with pictures; make one for each class, as in "
            f"{Path(path, 'cats', '1.jpg')}"
        )
    classes = tuple(sorted(members))
    paths = [each for name in classes for each in members[name]]
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(members[name]) for name in classes])
    return ImageFolder(paths, labels, classes, preprocessing or Preprocessing(), augment)


def decoding_threads() -> int:
    from froog.backends.cpu import threads

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // threads.ranks_on_cores, 16))


def _class_name(name: str) -> str:
    """The same text on every system: macOS stores accents apart, and Linux allows any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "backslashreplace"))


def _problem_with(path: str) -> str | None:
    try:
        open_image(path, needed_side=1)
    except (OSError, ValueError) as error:
        return str(error)
    return None
