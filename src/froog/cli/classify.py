"""`froog classify`."""

from __future__ import annotations

import argparse
import json
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import froog
from froog import models
from froog.cli import common, plots
from froog.cli.common import explain, notice, printable, whole_number
from froog.core.tensor import Tensor
from froog.data.images import find_images, is_url
from froog.models.hub import HubError
from froog.models.loading import name_of
from froog.nn import functional as F

SUMMARY = "say what is in pictures"

_DEFAULT_MODEL = "efficientnet-b0"
_WORTH_COMPILING = 16  # pictures; fewer are done sooner without


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE", help="a file, a folder or a URL")
    add("--model", help=f"{_DEFAULT_MODEL} (default) to -b8, resnet18, resnet50, or a repository of the hub")
    add("--weights", metavar="PATH", help="a file or folder to use instead, such as one from `froog train`")
    add("--top", type=whole_number(1), default=5, metavar="N", help="how many classes to show (default: 5)")
    add("--plot", metavar="FILE", help="draw each picture beside its probabilities; VIZ=1 opens a window")
    common.add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    device = common.chosen_device(args)
    wants_plot = plots.prepare(args.plot)
    report: dict[str, Any] = {"model": args.model, "device": device, "results": [], "errors": []}

    def fail(source: str, error: Exception) -> None:
        notice(f"error: {explain(error)}")
        report["errors"].append({"image": source, "error": explain(error)})

    sources = []
    for given in args.images:
        try:
            sources += _expand(given)
        except (OSError, ValueError) as error:
            fail(given, error)

    if sources:
        model = _load(args.model, args.weights).to(device)
        report["model"] = name_of(model)
        predict = _predictor(model, device, compiled=len(sources) >= _WORTH_COMPILING)
    for source in sources:
        began = time.perf_counter()
        try:
            picture = model.preprocessing(source)
        except (OSError, ValueError) as error:
            fail(source, error)
            continue
        top = _likeliest(predict(Tensor(picture[None], requires_grad=False)), model.classes, args.top)
        report["results"].append({"image": source, "top": top, "seconds": time.perf_counter() - began})
        if not args.json:
            print(printable(source))
            for guess in top:
                print(f"  {guess['probability']:6.1%}  {printable(guess['label'])}", flush=True)

    report["seconds"] = time.perf_counter() - started
    if args.json:
        print(json.dumps(report))
    elif count := len(report["results"]):
        pictures = "1 picture" if count == 1 else f"{count} pictures"
        print(f"{pictures} in {report['seconds']:.2f} s, with {report['model']} on {device}")
    if wants_plot and report["results"]:
        plots.predictions(report["results"], args.plot)
    return 1 if report["errors"] else 0


def _expand(source: str) -> list[str]:
    if is_url(source):
        return [source]
    if not os.path.isdir(source):
        os.stat(source)  # a mistyped name should not have to wait for a download of weights
        return [source]
    if found := list(find_images(source)):
        return found
    raise ValueError(f"{source} holds no pictures")


def _load(name: str | None, weights: str | None) -> models.Classifier:
    try:
        model = models.load(name or (None if weights else _DEFAULT_MODEL), weights)
    except HubError as error:
        if name is not None:
            raise
        raise HubError(f"{error}, or try another model (--model resnet18)") from None
    if not isinstance(model, models.Classifier):
        raise ValueError(f"{weights or name} is a model of text; use it with `froog generate`")
    return model


def _predictor(model: models.Classifier, device: str, compiled: bool) -> Callable[[Tensor], Tensor]:
    def predict(image: Tensor) -> Tensor:
        with froog.no_grad():
            return F.softmax(model(image.to(device)), -1)

    return froog.jit(predict, frozen=True) if compiled else predict


def _likeliest(output: Tensor, classes: tuple[str, ...], count: int) -> list[dict[str, Any]]:
    probabilities = output.numpy()[0]
    if np.isnan(probabilities).any():
        raise ValueError("the model gives NaN; its weights are damaged, or its training diverged")
    best = np.argsort(-probabilities, kind="stable")[:count].tolist()
    return [{"label": classes[i], "index": i, "probability": float(probabilities[i])} for i in best]
