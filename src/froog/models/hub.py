"""Files from the Hugging Face hub."""

from __future__ import annotations

import os
from pathlib import Path

_LOG_IN = "run `hf auth login` or set HF_TOKEN"


class HubError(OSError):
    """A file could not be had from the hub."""


class NoSuchFile(HubError):
    """The repository was reached, and lacks the file."""


def hub_file(repository: str, *names: str) -> Path:
    """The first of these files on a repository's main branch: from huggingface_hub's cache, or downloaded."""
    for name in names:
        if cached := _cached(repository, name):
            return cached
    for name in names:
        if not _known_absent(repository, name) and (path := _download(repository, name)):
            return path
    raise NoSuchFile(f"{repository} on the Hugging Face hub has no {' or '.join(names)}")


def _download(repository: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    page = f"https://huggingface.co/{repository}"
    try:
        return Path(hf_hub_download(repository, name))
    except errors.GatedRepoError:
        reason, way_out = "it is gated", f"Accept its terms at {page}, then {_LOG_IN}"
    except errors.RepositoryNotFoundError:
        reason, way_out = "it does not exist, or is private", f"Check the name, or {_LOG_IN}"
    except Exception as error:  # the kinds differ between versions of the library and of its HTTP client
        # LocalEntryNotFoundError, its subclass, is what no connection looks like.
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
            return None
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        way_out = (
            f"Check the connection, or copy the files of {page} into a folder and give that as "
            f"the weights (--weights FOLDER)"
        )
    raise HubError(f"cannot fetch {name} of {repository} from the Hugging Face hub ({reason}). {way_out}")


def _known_absent(repository: str, name: str) -> bool:
    return _cached(repository, name, ".no_exist") is not None


def _cached(repository: str, name: str, shelf: str = "snapshots") -> Path | None:
    """Look into the cache by its documented layout. Importing huggingface_hub takes longer than a photo."""
    get = os.environ.get
    home = get("HF_HOME") or os.path.join(get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    root = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    folder = Path(os.path.expandvars(os.path.expanduser(root)), f"models--{repository.replace('/', '--')}")
    try:
        path = folder / shelf / (folder / "refs" / "main").read_text().strip() / name
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None
