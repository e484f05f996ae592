"""The libraries of the extra `text`, which load on first use."""

from __future__ import annotations

import importlib
from typing import Any


class MissingExtra(ImportError, ValueError):
    """The commands explain a ValueError without a traceback."""


def text_library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtra(
            f"working with text needs {module.partition('.')[0]}; install froog's extra `text`, or run "
            f"`pip install tokenizers jinja2`"
        ) from None
