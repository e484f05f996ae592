"""Every example in the package runs, and every public name has one."""

import doctest
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import froog
from froog import nn, optim

ROOT = Path(froog.__file__).parent
INTERNAL = ("froog.backends", "froog.compiler")
SCOPE = {"froog": froog, "nn": nn, "F": nn.functional, "optim": optim, "np": np}


def modules_with(text):
    """By reading the files, since a module may need a library that is not installed."""
    paths = [path for path in sorted(ROOT.rglob("*.py")) if text in path.read_text(encoding="utf-8")]
    names = [".".join(path.relative_to(ROOT.parent).with_suffix("").parts) for path in paths]
    return [name.removesuffix(".__init__") for name in names]


@pytest.mark.parametrize("name", modules_with(">>> "))
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    outcome = doctest.testmod(module, globs=dict(SCOPE), optionflags=doctest.ELLIPSIS, verbose=False)
    assert not outcome.failed


def lacks_example(value):
    return ">>> " not in (inspect.getdoc(value) or "")


@pytest.mark.parametrize(
    "name", [name for name in modules_with("\n__all__ = ") if not name.startswith(INTERNAL)]
)
def test_public_functions_and_classes_have_examples(name):
    module = importlib.import_module(name)
    public = {key: getattr(module, key) for key in module.__all__}
    assert not [key for key, value in public.items() if callable(value) and lacks_example(value)]


def test_tensor_methods_have_examples():
    public = [key for key in dir(froog.Tensor) if not key.startswith("_")]
    ours = [key for key in public if any(key in vars(base) for base in froog.Tensor.__mro__[1:])]
    assert ours and not [key for key in ours if lacks_example(getattr(froog.Tensor, key))]
