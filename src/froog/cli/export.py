"""`froog export`."""

from __future__ import annotations

import argparse
import importlib
import json
from pathlib import Path
from typing import Any

import numpy as np

import froog
from froog import models, nn
from froog.cli import common
from froog.cli.common import printable, whole_number

SUMMARY = "write a model as an ONNX file, or as one C file"

_USUAL_LENGTH = 16  # tokens; in an ONNX file it is only the example


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="short for --weights and --out, in this order")
    add("--model", help="a name, such as resnet18 or gpt2, or a repository of the hub")
    add("--weights", metavar="PATH", help="a file or folder, such as one from `froog train`, or a .onnx file")
    add("--out", "--output", "-o", metavar="FILE", help="ends in .onnx or .c (default: model.onnx)")
    add("--batch-size", type=whole_number(1, 65536), metavar="N", help="default: any in ONNX, and 1 in C")
    add(
        "--length",
        type=whole_number(1, 2**20),
        metavar="N",
        help="tokens (default: any in ONNX, and 16 in C)",
    )
    add("--quantize", type=int, choices=(4, 8), help="round the weights of linear layers to so many bits")
    add("--adapter", metavar="FOLDER", help="a LoRA adapter for a language model")
    add("--threads", type=whole_number(1, 256), default=1, metavar="N", help="for a C file (default: 1)")


def run(args: argparse.Namespace) -> int:
    weights, out = _paths(args)
    common.check_writable(out)
    try:
        model = _load(args, weights)
        inputs = _inputs(model)
        fixed = {"batch": args.batch_size, "length": args.length}
        usual = {"batch": 1, "length": min(_USUAL_LENGTH, getattr(model, "context", _USUAL_LENGTH))}
        example = tuple(
            np.zeros([fixed.get(x) or usual.get(x, x) for x in shape], dtype)
            for dtype, shape in inputs.values()
        )
        axes = {
            number: {axis: size for axis, size in enumerate(shape) if size in fixed and not fixed[size]}
            for number, (_, shape) in enumerate(inputs.values())
        }
        is_dynamic = out.suffix == ".onnx" and any(axes.values())
        froog.export(model, example, out, dynamic_axes=axes if is_dynamic else None, threads=args.threads)
    except ImportError as error:
        raise ValueError(str(error)) from None
    files = [str(out), *([str(out.with_suffix(".h"))] if out.suffix == ".c" else [])]
    shapes = [
        [axes[number].get(axis, size) if is_dynamic else size for axis, size in enumerate(x.shape)]
        for number, x in enumerate(example)
    ]
    described = [
        {"name": name, "dtype": str(x.dtype), "shape": s} for name, x, s in zip(inputs, example, shapes)
    ]
    if args.json:
        print(json.dumps({"files": files, "bytes": out.stat().st_size, "inputs": described}))
    else:
        takes = ", ".join(f"{x['dtype']}[{', '.join(map(str, x['shape']))}]" for x in described)
        print(
            printable(f"wrote {' and '.join(files)} ({out.stat().st_size / 1e6:.1f} MB), which takes {takes}")
        )
    return 0


def _paths(args: argparse.Namespace) -> tuple[str | None, Path]:
    loose, weights = list(args.paths), args.weights
    if loose and weights is None and (args.model is None or len(loose) > 1 or args.out):
        weights = loose.pop(0)
    if len(loose) > (args.out is None) or weights is None and args.model is None:
        raise ValueError("give one model and one file, as in `froog export model.safetensors net.onnx`")
    out = Path(args.out or (loose[0] if loose else "model.onnx"))
    if out.suffix not in (".onnx", ".c"):
        raise ValueError(f"the suffix picks the format, so {out} must end in .onnx or .c")
    if weights is not None and Path(weights).resolve() == out.resolve():
        raise ValueError(f"{out} is the model itself; name another file with --out")
    return weights, out


def _load(args: argparse.Namespace, weights: str | None) -> nn.Module:
    if weights is None or not weights.endswith(".onnx"):
        return models.load(
            args.model, weights, dtype=froog.float32, quantize=args.quantize, adapter=args.adapter
        )
    if args.model or args.adapter:
        raise ValueError("a .onnx file is a whole model, so it takes neither --model nor --adapter")
    model = importlib.import_module("froog.onnx").load(weights)
    return nn.quantize(model, args.quantize) if args.quantize else model


def _inputs(model: Any) -> dict[str, tuple[Any, list[Any]]]:
    """Each one's dtype and shape, in which "batch" and "length" stand for sizes that may vary."""
    if isinstance(model, models.Classifier):
        return {"x": (np.float32, ["batch", *model.preprocessing.shape])}
    if not hasattr(model, "input_names"):
        return {"tokens": (np.int64, ["batch", "length"])}
    found = {}
    for each in model._program.inputs:
        if each.shape is None or sum(isinstance(size, str) for size in each.shape[1:]) > 1:
            raise ValueError(
                f"the input {each} needs more sizes than the options give; use froog.export in Python"
            )
        names = ["batch"] + ["length"] * len(each.shape)
        found[each.name] = (
            each.dtype,
            [name if isinstance(x, str) else x for name, x in zip(names, each.shape)],
        )
    return found
