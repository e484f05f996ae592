"""ONNX files as modules, which can be jitted, moved, quantised and trained. Needs `froog[onnx]`.

`reading` and `graph` turn the file into nodes, `weights` picks the parameters, `fusions` finds attention and
norms, and `running` gives each node to its function in `operators/`, or to ONNX's own definition.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path

if find_spec("onnx") is None:
    raise ImportError("froog.onnx needs the onnx package: pip install 'froog[onnx]'")

from froog.onnx.model import Model
from froog.onnx.reading import read_model

__all__ = ["Model", "load"]


def load(path: str | os.PathLike[str]) -> Model:
    """The model in an ONNX file, as a module on the CPU whose weights are parameters.

    A damaged file raises a ValueError. So does one with operators or types that froog lacks, which are all
    listed. Nothing in the file is run as code, and only files in its folder are read.

    >>> froog.export(froog.relu, (froog.ones(2),), "relu.onnx")
    >>> froog.onnx.load("relu.onnx")(froog.Tensor([-1, 2])).tolist()
    [0.0, 2.0]
    """
    path = Path(path)
    try:
        return Model(read_model(path), path)
    except (ValueError, NotImplementedError) as error:
        raise ValueError(f"onnx.load: cannot load {path}: {error}") from None
    except TypeError as error:  # protobuf gives bytes for a name that is not UTF-8
        raise ValueError(f"onnx.load: cannot load {path}: it is damaged ({error})") from error
