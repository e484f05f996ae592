"""Cached downloads. Internal. A file in the cache is always complete."""

from __future__ import annotations

import hashlib
import http.client
import re
import urllib.parse
import urllib.request
from pathlib import Path

from froog import cache
from froog.atomic import replacing

_CHUNK = 1 << 18


class DownloadError(OSError):
    """A file could not be fetched. The message names the address and the cause."""


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def download(url: str, sha256: str | None = None, timeout: float = 30.0) -> Path:
    """The cached copy of `url`, fetched if need be. `timeout` is the longest silence, in seconds."""
    if not is_url(url):
        raise ValueError(f"download: {url!r} is not an http:// or https:// address")
    name = re.sub(r"[^\w.-]", "_", urllib.parse.urlsplit(url).path.rpartition("/")[2], flags=re.ASCII)
    path = cache.folder("downloads") / f"{hashlib.sha256(url.encode()).hexdigest()[:20]}-{name[-80:]}"
    if path.is_file() and (sha256 is None or _digest(path) == sha256.lower()):
        return path
    try:
        with replacing(path) as draft:
            _receive(url, draft, timeout)
            if sha256 is not None and (found := _digest(draft)) != sha256.lower():
                raise OSError(f"its SHA-256 is {found}, not {sha256}")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DownloadError(f"cannot download {url}: {error}. Check the address and the connection") from None
    return path


def _receive(url: str, path: Path, timeout: float) -> None:
    from tqdm import tqdm

    quoted = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    request = urllib.request.Request(quoted, headers={"User-Agent": "froog"})
    with urllib.request.urlopen(request, timeout=timeout) as response, path.open("wb") as file:
        promised = response.length
        with tqdm(total=promised, unit="B", unit_scale=True, delay=1, leave=False, disable=None) as bar:
            while chunk := response.read(_CHUNK):
                bar.update(file.write(chunk))
        if promised is not None and file.tell() != promised:
            raise OSError(f"the connection was cut after {file.tell()} of {promised} bytes")


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()
