"""Reading pictures, however they were saved, as upright RGB."""

from __future__ import annotations

import io
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

Source = str | os.PathLike[str]

MAX_PIXELS = 2**28
_MAX_DOWNLOAD_BYTES = 256 << 20
_TIMEOUT_SECONDS = 30

# Pillow knows more, but some of those run outside programs (EPS) or mistake other files for pictures.
_COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
_OTHER_FORMATS = ("WEBP", "TIFF", "AVIF", "JPEG2000", "HEIF")
_SUFFIXES = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|p[bgpn]m|webp|tiff?|avif|jp2|hei[cf])", re.IGNORECASE)

_BITS_TAG, _PHOTOMETRIC_TAG, _ORIENTATION_TAG, _SAMPLE_FORMAT_TAG = 258, 262, 274, 339
_OVERSHOOT = 0.05  # of white; resampling takes floats a little beyond their range
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

_changing_pillows_limit = threading.Lock()


def load_image(source: Source) -> np.ndarray:
    """The picture in a file or at an http(s) URL, as an upright `(H, W, 3)` array of uint8.

    Transparent parts become white. The limit is 268 million pixels. A file that is not a whole picture
    raises a ValueError that names it.

    >>> froog.data.load_image("cat.jpg").shape  # doctest: +SKIP
    (300, 451, 3)
    """
    return np.array(open_image(source))


def open_image(source: Source, needed_side: int | None = None) -> Image:
    """An upright RGB image. A large JPEG is decoded at a smaller scale, with no side under `needed_side`."""
    name = os.fspath(source)
    with _download(name) if is_url(name) else open(name, "rb") as file:
        try:
            image = _identify(file)
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width} x {image.height} pixels is over the limit of {MAX_PIXELS:,}")
            if needed_side:
                image.draft(None, (needed_side, needed_side))
            image.load()
            return _turned(to_rgb(image), image.getexif().get(_ORIENTATION_TAG, 1))
        except Exception as error:  # Pillow's decoders raise many kinds
            raise ValueError(f"cannot read {name}: {str(error) or type(error).__name__}") from None


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def find_images(folder: Source) -> Iterator[str]:
    """The paths of the pictures in a folder and below it, in a fixed order, without hidden files."""
    visited = set()

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to where we have been
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for name in sorted(files):
            if not is_hidden(name) and _SUFFIXES.fullmatch(Path(name).suffix):
                yield os.path.join(parent, name)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is something that an operating system or a tool left behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def to_rgb(image: Image) -> Image:
    import PIL.Image

    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _turned(image: Image, orientation: int) -> Image:
    """Pillow's exif_transpose also rewrites the other tags, and fails on those that cameras get wrong."""
    from PIL.Image import Transpose

    turn = _TURNS.get(orientation)
    return image.transpose(Transpose[turn]) if turn else image


def _to_eight_bits(image: Image) -> Image:
    """Scale deep grey values, which Pillow's own conversion would clip to white."""
    import PIL.Image

    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    low, high = values.min(), values.max()
    bits, is_signed = tags.get(_BITS_TAG, (16,))[0], tags.get(_SAMPLE_FORMAT_TAG, (1,))[0] == 2
    if image.mode == "F" or bits == 32:  # these have no agreed white: take the usual one that fits
        whites = [1, *(white for white in (255, 65535) if high >= white / 16)]
    else:
        whites = [2 ** (bits - is_signed) - 1]
    slack = _OVERSHOOT if image.mode == "F" else 0
    white = next((white for white in whites if -slack * white <= low and high <= (1 + slack) * white), None)
    if white is None:
        raise ValueError(
            f"its values run from {low} to {high}, which does not tell black and white; save it with 8 or 16 "
            f"unsigned bits a channel"
        )
    grey = np.rint(values * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    if tags.get(_PHOTOMETRIC_TAG) == 0:  # white is zero, which Pillow undoes only up to 8 bits
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return PIL.Image.fromarray(grey)


def _identify(file: BinaryIO) -> Image:
    import PIL.Image

    with _changing_pillows_limit:  # it is below what phone cameras take; the caller applies ours
        pillows_limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            try:
                return PIL.Image.open(file, formats=_COMMON_FORMATS)
            except PIL.UnidentifiedImageError:
                PIL.Image.init()  # slow, so only when needed
                return PIL.Image.open(file, formats=[f for f in _OTHER_FORMATS if f in PIL.Image.OPEN])
        except PIL.UnidentifiedImageError:
            file.seek(0)
            start = file.read(12)
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = pillows_limit
    if not start:
        raise ValueError("it is empty")
    if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        raise ValueError(
            "it is a damaged TIFF, or a kind that Pillow does not read, such as colour in floats or 32 bits; "
            "save it with 8 bits a channel"
        )
    if start[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        raise ValueError("Pillow does not read HEIC photos; export it as JPEG")
    raise ValueError("it is not a picture (JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, JPEG 2000 or PNM)")


def _download(url: str) -> BinaryIO:
    """What is at `url` now. Pictures are not cached, since an address may show a new one each time."""
    import http.client

    from froog.support.download import opened

    try:
        with opened(url, _TIMEOUT_SECONDS) as response:
            data = response.read(_MAX_DOWNLOAD_BYTES + 1)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(f"cannot download {url}: {error}") from None
    if len(data) > _MAX_DOWNLOAD_BYTES:
        raise ValueError(f"cannot download {url}: it is over the limit of {_MAX_DOWNLOAD_BYTES >> 20} MiB")
    return io.BytesIO(data)
