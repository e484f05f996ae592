"""Files from the Hugging Face hub."""

from __future__ import annotations

import os
from pathlib import Path


class HubError(OSError):
    """A file could not be had from the hub."""


def hub_file(repository: str, name: str) -> Path:
    """A file of a repository's main branch, from the cache that huggingface_hub keeps, or else downloaded."""
    if cached := _cached(repository, name):
        return cached
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the kinds differ between versions of the library and of its HTTP client
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        raise HubError(
            f"cannot fetch {name} of {repository} from the Hugging Face hub ({reason}). Check the "
            f"connection, or copy the files of https://huggingface.co/{repository} into a folder and give "
            f"that as the weights (--weights FOLDER)"
        ) from None


def _cached(repository: str, name: str) -> Path | None:
    """Look into the cache by its documented layout. Importing huggingface_hub takes longer than a photo."""
    get = os.environ.get
    home = get("HF_HOME") or os.path.join(get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    root = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    folder = Path(os.path.expandvars(os.path.expanduser(root)), f"models--{repository.replace('/', '--')}")
    try:
        path = folder / "snapshots" / (folder / "refs" / "main").read_text().strip() / name
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None
