"""`froog train`: from the options to the data, the model and the report."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import shlex
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import froog
from froog import data, distributed, models
from froog.cli import checkpoints, common, plots
from froog.cli.checkpoints import Checkpoint, Settings
from froog.cli.common import notice, number, printable, whole_number
from froog.cli.pictures import Pictures, read_pictures
from froog.cli.training import Examples, Run
from froog.data.datasets import FASHION_CLASSES, idx_files
from froog.data.preprocessing import preprocessing_like
from froog.distributed import job
from froog.models.loading import name_of, untrained, usual_name

SUMMARY = "train a network on digits, or on your own pictures"

_NAMED_DATA = {"digits": data.digits, "mnist": data.mnist, "fashion-mnist": data.fashion_mnist}
_SMALL_MODELS = ("mlp", "convnet")
_SMALL_MODELS_SIDE = 32  # of the photos that they get
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 15  # by default; a small set gets more of them

Source = data.Dataset | Pictures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        help="digits (default: 5,000 that come with froog), mnist, fashion-mnist, a folder of IDX files, "
        "or a folder with one subfolder of pictures for each class, perhaps within train/ and val/",
    )
    add(
        "--model",
        help="convnet (default) or mlp; for pictures resnet18 (default), resnet50, efficientnet-b0...",
    )
    add("--pretrained", action="store_true", default=None, help="start from the hub's weights")
    add("--weights", metavar="PATH", help="start from the weights in this file or folder")
    add("--epochs", type=whole_number(1), help="passes over the data (default: 5 to 15, by its size)")
    add(
        "--batch-size",
        type=whole_number(1),
        help="images in a step, over all ranks (default: 64; for pictures 16)",
    )
    add(
        "--lr",
        type=number("above 0", lambda value: value > 0),
        help="the highest learning rate (default: 0.005; for pictures 0.001)",
    )
    add(
        "--size",
        type=whole_number(*checkpoints.SIDES),
        help="the side to resize pictures to (default: the model's)",
    )
    add(
        "--validation",
        type=number("between 0 and 1", lambda value: 0 < value < 1),
        help="the fraction of a folder of pictures to hold out (default: 0.2)",
    )
    add("--seed", type=whole_number(0), help="for the weights, the order and the split (default: 0)")
    add("--out", default="froog-model.safetensors", metavar="FILE", help="default: %(default)s")
    add("--resume", action="store_true", help="go on from the checkpoint beside --out")
    add("--plot", metavar="FILE", help="draw the curves and the confusion matrix; VIZ=1 opens a window")
    add("--eager", action="store_true", help="run without froog.jit")
    common.add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    ranks, is_first = distributed.size(), distributed.rank() == 0
    common.job = job.current() if ranks > 1 else None
    device = distributed.device(args.device)
    out = Path(args.out)
    common.check_writable(out)
    checkpoint = out.with_name(f"{out.name.removesuffix('.safetensors')}.checkpoint.safetensors")
    wants_plot = is_first and plots.prepare(args.plot)
    saved = _saved_run(args, checkpoint)

    source = _read_data(args.data or "digits")
    settings = _with_defaults(args, source)
    froog.seed(settings.seed)
    model = models.load(weights=checkpoint) if saved else _new_model(settings, source)
    examples = _examples(source, model, settings)
    training = Run(model, examples, replace(settings, model=name_of(model)), device, args.eager)
    if saved:
        training.restore(saved)
    training.check_ranks_agree()
    if is_first and not saved and checkpoint.is_file() and not checkpoints.is_finished(checkpoint):
        checkpoints.set_aside(checkpoint)
    counts = f"{len(examples.train[0]):,} images of {len(model.classes)} classes"
    going_on = f", from step {len(training.losses)}" if saved else ""
    place = common.place_of(device, ranks)
    notice(f"training {name_of(model)} on {counts}, on {place}{going_on}")
    training.train(checkpoint, printable(shlex.join(["--resume", "--out", args.out])))
    if not is_first:
        return 0
    models.save(model, out)

    seconds = time.perf_counter() - started
    last = training.history[-1]
    if args.json:
        report = {**last, "seconds": seconds, "device": device, "ranks": ranks, "weights": str(out)}
        details = {"model": name_of(model), "classes": model.classes, "epochs": len(training.history)}
        print(json.dumps({**report, **details, "history": training.history}))
    else:
        print(f"{examples.held_out} accuracy {last['test_accuracy']:.2%} in {seconds:.1f} s on {place}")
        print(f"weights saved to {printable(str(out))}")
    if wants_plot:
        curves = training.history, training.losses
        plots.training(*curves, training.confusion(), model.classes, examples.held_out, args.plot)
    return 0


def _saved_run(args: argparse.Namespace, checkpoint: Path) -> Checkpoint | None:
    """The checkpoint to resume from, if any. Its settings fill in the options that were not given."""
    if not args.resume:
        return None
    if not checkpoint.exists():
        notice(f"there is no {checkpoint} to resume from, so this run starts at the beginning")
        return None
    saved = checkpoints.read(checkpoint)
    if args.model is not None and "/" not in args.model:
        args.model = usual_name(args.model)
    # The data may have moved, since its content is checked, and a run may be made longer.
    may_change = ["data", "epochs", "weights", *["model"] * ("/" in str(args.model))]
    checkpoints.fill_in(args, saved.settings, checkpoint, may_change)
    begun = len(saved.history) + (saved.position > 0)
    if args.epochs < begun:
        raise ValueError(f"cannot resume with --epochs {args.epochs}: {checkpoint} has reached epoch {begun}")
    return saved


def _read_data(name: str) -> Source:
    if name in _NAMED_DATA:
        if os.path.isdir(name):
            notice(f"using froog's own {name}; for the folder of that name, give --data ./{name}")
        return _NAMED_DATA[name]()
    if not os.path.isdir(name):
        raise ValueError(f"--data {name} is not a folder, nor one of {', '.join(_NAMED_DATA)}")
    return data.idx_folder(name) if idx_files(name) else read_pictures(name)


def _with_defaults(args: argparse.Namespace, source: Source) -> Settings:
    is_folder = isinstance(source, Pictures)
    if not is_folder and args.size is not None:
        raise ValueError("--size is for a folder of pictures; the images of IDX files keep their size")
    if isinstance(source, Pictures) and source.held_out is not None and args.validation and not args.resume:
        notice("--validation has no effect, since the data has a folder of held-out pictures")
    count = len(source.train) if isinstance(source, Pictures) else len(source.train_labels)
    enough_images = 1_000 if is_folder else 32_000
    name = args.data or "digits"
    return Settings(
        data=name if name in _NAMED_DATA else os.path.abspath(name),
        model=args.model or ("" if args.weights else "resnet18" if is_folder else "convnet"),
        pretrained=bool(args.pretrained),
        weights=args.weights,
        size=args.size,
        validation=args.validation or 0.2,
        epochs=args.epochs or min(max(enough_images // max(count, 1), _FEWEST_EPOCHS), _MOST_EPOCHS),
        batch_size=args.batch_size or (16 if is_folder else 64),
        lr=args.lr or (1e-3 if is_folder else 5e-3),
        seed=args.seed or 0,
    )


def _new_model(settings: Settings, source: Source) -> models.Classifier:
    if isinstance(source, Pictures):
        side = settings.size or _SMALL_MODELS_SIDE
        classes, shape = source.train.classes, (3, side, side)
    else:
        count = max(source.train_labels.max(), source.test_labels.max()) + 1
        is_fashion = "fashion" in Path(settings.data).name.lower() and count == len(FASHION_CLASSES)
        classes = FASHION_CLASSES if is_fashion else tuple(map(str, range(count)))
        shape = source.train_images.shape[1:]
        if settings.model and usual_name(settings.model) not in _SMALL_MODELS:
            raise ValueError(
                f"{settings.model} is for a folder of pictures; for this data use convnet or mlp"
            )

    if settings.pretrained or settings.weights:
        model = models.load(settings.model or None, settings.weights)
        if not isinstance(model, models.Classifier):
            raise ValueError(f"{settings.weights or settings.model} is not a model of images")
        if model.classes != classes:
            model.replace_head(classes)
    else:
        model = untrained(settings.model, classes, shape)
        if name_of(model) not in _SMALL_MODELS:
            notice("starting from random weights; --pretrained needs far fewer pictures")

    is_small = name_of(model) in _SMALL_MODELS
    must_fit = isinstance(source, data.Dataset) or (is_small and settings.size)
    if must_fit and model.preprocessing.shape != shape:
        raise ValueError(f"{settings.weights} takes images of shape {model.preprocessing.shape}, not {shape}")
    if isinstance(source, data.Dataset):
        model.preprocessing = preprocessing_like(source.train_images)
    elif settings.size:
        model.preprocessing = replace(model.preprocessing, size=(settings.size, settings.size))
    return model


def _examples(source: Source, model: models.Classifier, settings: Settings) -> Examples:
    digest = hashlib.sha256()
    if isinstance(source, data.Dataset):
        for array in source:
            digest.update(np.ascontiguousarray(array).data)
        return Examples(source[:2], source[2:], "test", digest.hexdigest())
    for path in [*source.train.paths, *(source.held_out.paths if source.held_out else ())]:
        digest.update(os.fsencode(f"{os.path.relpath(path, settings.data)} {os.path.getsize(path)}\n"))
    # The small models are for things like digits, which a mirror or a crop would turn into something else.
    folder = replace(
        source.train, preprocessing=model.preprocessing, augment=name_of(model) not in _SMALL_MODELS
    )
    if source.held_out is None:
        train, validation = folder.split(settings.validation, settings.seed)
    else:
        train, validation = folder, replace(source.held_out, preprocessing=model.preprocessing)
    if not len(validation):
        raise ValueError(f"{settings.data} has too few pictures to hold any out; a class needs at least two")
    return Examples((train,), (validation,), "validation", digest.hexdigest())
