"""Cached downloads. Internal. A file in the cache is always complete."""

from __future__ import annotations

import hashlib
import http.client
import re
import urllib.parse
import urllib.request
from pathlib import Path

from froog.support import cache
from froog.support.atomic import replacing

_CHUNK = 1 << 18


class DownloadError(OSError):
    """A file could not be fetched. The message names the address and the cause."""


def opened(url: str, timeout: float) -> http.client.HTTPResponse:
    """The answer from `url`, whose path may hold spaces and any letters."""
    parts = urllib.parse.urlsplit(url)
    path, query = (urllib.parse.quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in parts[2:4])
    escaped = parts._replace(path=path, query=query).geturl()
    request = urllib.request.Request(escaped, headers={"User-Agent": "froog"})
    return urllib.request.urlopen(request, timeout=timeout)


def download(url: str, timeout: float = 30.0) -> Path:
    """The cached copy of `url`, fetched if need be. `timeout` is the longest silence, in seconds."""
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"download: {url!r} is not an http:// or https:// address")
    name = re.sub(r"[^\w.-]", "_", urllib.parse.urlsplit(url).path.rpartition("/")[2], flags=re.ASCII)
    path = cache.folder("downloads") / f"{hashlib.sha256(url.encode()).hexdigest()[:20]}-{name[-80:]}"
    if path.is_file():
        return path
    try:
        with replacing(path) as draft:
            _receive(url, draft, timeout)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DownloadError(f"cannot download {url}: {error}. Check the address and the connection") from None
    return path


def _receive(url: str, path: Path, timeout: float) -> None:
    from tqdm import tqdm

    with opened(url, timeout) as response, path.open("wb") as file:
        promised = response.length
        with tqdm(total=promised, unit="B", unit_scale=True, delay=1, leave=False, disable=None) as bar:
            while chunk := response.read(_CHUNK):
                bar.update(file.write(chunk))
        if promised is not None and file.tell() != promised:
            raise OSError(f"the connection was cut after {file.tell()} of {promised} bytes")
