"""The folder of pictures that `froog train` gets: classes alone, or parts such as train/ and val/."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from froog import data
from froog.data.images import find_images, is_hidden

_TRAINING = ("train", "training")
_HELD_OUT = ("val", "valid", "validation", "test", "testing")  # the first that is there counts


class Pictures(NamedTuple):
    train: data.ImageFolder
    held_out: data.ImageFolder | None  # None if it is for `--validation` to choose them


def read_pictures(name: str) -> Pictures:
    folders = {x.name.lower(): x for x in sorted(Path(name).iterdir()) if _has_pictures(x)}
    train, held_out = (
        next((folders[x] for x in part if x in folders), None) for part in (_TRAINING, _HELD_OUT)
    )
    only_parts = all(each.startswith(("train", "val", "test")) for each in folders)
    # Beside other classes, "train" may be one too: it is a part if it holds classes of its own.
    if not (train and (only_parts or held_out and any(map(_has_pictures, train.iterdir())))):
        return Pictures(_classes(name), None)
    folder = _classes(train)
    if (
        held_out is None
        or not any(map(_has_pictures, held_out.iterdir()))
        and "test" in held_out.name.lower()
    ):
        return Pictures(folder, None)  # a test part often has no labels
    other = data.image_folder(held_out)
    if unknown := sorted({*other.classes} - {*folder.classes}):
        raise ValueError(
            f"{held_out} has the class {unknown[0]}, which {train} lacks; add it there, or remove it"
        )
    numbers = np.array([folder.classes.index(each) for each in other.classes], np.int64)
    return Pictures(folder, replace(other, classes=folder.classes, labels=numbers[other.labels]).readable())


def _has_pictures(path: Path) -> bool:
    return path.is_dir() and not is_hidden(path.name) and any(find_images(path))


def _classes(path: str | os.PathLike[str]) -> data.ImageFolder:
    try:
        folder = data.image_folder(path)
    except ValueError as error:
        raise ValueError(f"{error}. It has no IDX files either, such as train-images-idx3-ubyte") from None
    if len(folder.classes) < 2:
        raise ValueError(f"{path} has only the class {folder.classes[0]}; make a subfolder for each class")
    return folder.readable()
