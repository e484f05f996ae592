"""Small labelled images in memory: MNIST and the sets that share its layout."""

from __future__ import annotations

import abc
import hashlib
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from froog.data.examples import Examples
from froog.data.idx import open_plain, read_idx

FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Also as other sets and tools spell them: emnist-digits-test-images-idx3-ubyte.gz, t10k-images.idx3-ubyte.
_NAME = re.compile(r"(?!\.).*(train|t10k|test)[-_](images|labels)[-_.]idx\d?([-_.]ubyte)?(\.gz)?", re.I)
_MAX_CLASSES = 100_000

# Checksums are of the unpacked files, in the order of _FILES, since mirrors pack them differently.
_MNIST_MIRRORS = (
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
)
_MNIST_SHA256 = (
    "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
_FASHION_MIRRORS = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
_FASHION_SHA256 = (
    "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
_FASHION_INSTALLED = Path("/usr/share/datasets/fashion-mnist")  # by Debian's dataset-fashion-mnist


class _Arrays(NamedTuple):
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


class _TwoMeanings(abc.ABCMeta):
    """A subclass of `Dataset` that says how to get its examples is no tuple of four arrays."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **options: Any) -> Any:
        if not members.keys().isdisjoint({"__init__", "__getitem__", "__iter__", "__len__"}):
            bases = tuple(Examples if base is Dataset else base for base in bases)
        return super().__new__(cls, name, bases, members, **options)


class Dataset(_Arrays, metaclass=_TwoMeanings):
    """The base of your own data sets, as in PyTorch: write `__len__` and `__getitem__`, for a `DataLoader`.

    It is also what `digits` and `mnist` give: a named tuple of NumPy arrays, with images (N, C, H, W) of
    float32 from 0 to 1, and labels (N,) of int64.

    >>> class Squares(froog.data.Dataset):
    ...     def __len__(self):
    ...         return 3
    ...     def __getitem__(self, index):
    ...         return index**2
    >>> [batch.tolist() for batch in froog.data.DataLoader(Squares(), batch_size=2)]
    [[0, 1], [4]]
    >>> images, labels, test_images, test_labels = froog.data.digits()
    """

    __slots__ = ()


Dataset.register(Examples)


def digits() -> Dataset:
    """The 5,000 MNIST digits that come with froog: 400 of each to train on, and 100 of each to test.

    >>> froog.data.digits().train_images.shape
    (4000, 1, 28, 28)
    """
    return idx_folder(Path(__file__).parent / "mnist_sample")


def mnist() -> Dataset:
    """All of MNIST: 60,000 digits to train on and 10,000 to test. Downloaded once (11 MB), then cached.

    >>> froog.data.mnist().test_images.shape  # doctest: +SKIP
    (10000, 1, 28, 28)
    """
    return _read([_fetch(name, sha256, _MNIST_MIRRORS) for name, sha256 in zip(_FILES, _MNIST_SHA256)])


def fashion_mnist() -> Dataset:
    """Zalando's Fashion-MNIST: clothes, in MNIST's shapes. Downloaded once (30 MB), unless installed.

    >>> froog.data.fashion_mnist().train_labels.shape  # doctest: +SKIP
    (60000,)
    """
    paths = []
    for name, sha256 in zip(_FILES, _FASHION_SHA256):
        installed = _FASHION_INSTALLED / f"{name}.gz"
        paths.append(installed if _matches(installed, sha256) else _fetch(name, sha256, _FASHION_MIRRORS))
    return _read(paths)


def idx_folder(path: str | os.PathLike[str]) -> Dataset:
    """The data set in a folder of four IDX files, gzipped or not, named as MNIST's are.

    >>> froog.data.idx_folder("kmnist").train_images.shape  # doctest: +SKIP
    (60000, 1, 28, 28)
    """
    found = idx_files(path)
    paths = []
    for name in _FILES:
        candidates = found.get(name[: name.index("-idx")], [])
        if not candidates:
            raise FileNotFoundError(f"{Path(path, name)} is missing (with or without .gz)")
        if len({re.sub(r"[-_.]|gz$", "", each.name.lower()) for each in candidates}) > 1:
            names = ", ".join(each.name for each in candidates)
            raise ValueError(f"{os.fspath(path)} holds several data sets ({names}); give each its own folder")
        paths.append(candidates[0])
    return _read(paths)


def idx_files(folder: str | os.PathLike[str]) -> dict[str, list[Path]]:
    """A folder's IDX files by their role, such as "t10k-images"."""
    found: dict[str, list[Path]] = {}
    for path in sorted(Path(folder).iterdir()):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            role = f"{match[1]}-{match[2]}".lower().replace("test", "t10k")
            found.setdefault(role, []).append(path)
    return found


def _read(paths: Sequence[Path]) -> Dataset:
    data = Dataset(*_read_pair(*paths[:2]), *_read_pair(*paths[2:]))
    if data.train_images.shape[1:] != data.test_images.shape[1:]:
        raise ValueError(
            f"the images of {paths[0]} have shape {data.train_images.shape[1:]}, "
            f"but those of {paths[2]} have {data.test_images.shape[1:]}"
        )
    return data


def _read_pair(images_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.dtype != np.uint8 or not images.size:
        raise ValueError(
            f"{images_path} holds {images.dtype} of shape {images.shape}, not images: those are bytes of "
            f"shape (N, H, W) or (N, H, W, 3)"
        )
    if labels.shape != images.shape[:1]:
        raise ValueError(
            f"{labels_path} has shape {labels.shape}, not one label for each of the {len(images)} images "
            f"in {images_path}"
        )
    if labels.dtype.kind == "f" or labels.min() < 0 or labels.max() >= _MAX_CLASSES:
        raise ValueError(f"the labels in {labels_path} are not whole numbers from 0 to {_MAX_CLASSES - 1}")
    if "emnist" in re.split(r"[^a-z]", images_path.name.lower()):  # it stores columns where MNIST has rows
        images = images.swapaxes(1, 2)
    scaled = np.divide(images.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")
    return scaled, labels.astype(np.int64)


def _fetch(name: str, sha256: str, mirrors: Sequence[str]) -> Path:
    from froog.support.download import DownloadError, download

    problem = ""
    for mirror in mirrors:
        url = f"{mirror}{name}.gz"
        try:
            for _ in range(2):  # the first may be a cached copy that has since been damaged
                if _matches(path := download(url), sha256):
                    return path
                path.unlink(missing_ok=True)
            problem = f"the file at {url} has the wrong checksum"
        except DownloadError as error:
            problem = str(error)
    raise DownloadError(
        f"{problem}. If you have the four IDX files, give their folder to `froog train --data` or to "
        f"froog.data.idx_folder"
    )


def _matches(path: Path, sha256: str) -> bool:
    digest = hashlib.sha256()
    try:
        with open_plain(path) as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    except (OSError, EOFError, zlib.error):
        return False
    return digest.hexdigest() == sha256
