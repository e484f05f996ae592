"""Helpers that every test file may import."""

import importlib
import os

import pytest

IN_CI = os.environ.get("CI") == "true"


def missing(reason):
    """Skip on a developer's machine; in CI, what is missing is a failure."""
    if IN_CI:
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        missing(f"{module} is not installed")
