"""What the commands share: kinds of arguments, and ways of telling the user."""

from __future__ import annotations

import argparse
import importlib
import math
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import froog
from froog.core import devices

job: Any = None  # while this process is one of several ranks


def whole_number(low: int, high: int = 2**32 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", text) or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"expected a whole number from {low} to {high}, not {text!r}")
        return int(text)

    return parse


def number(wanted: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or not accepts(value):
            raise argparse.ArgumentTypeError(f"expected a number {wanted}, not {text!r}")
        return value

    return parse


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1...; see `froog devices` (default: the fastest)")


def chosen_device(args: argparse.Namespace) -> str:
    return devices.resolve(args.device) if args.device else froog.best_device()


def place_of(device: str, ranks: int) -> str:
    """Where a run trains. Each of several ranks may have another device of the kind."""
    return f"{device.partition(':')[0]} with {ranks} ranks" if ranks > 1 else device


def check_writable(path: Path) -> None:
    """Fail before the work is done, not after."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file in it")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder for {path}: {error.strerror}") from None
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write {path}: its folder is read-only")


def optional_library(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ValueError(f"{purpose} needs {package}; install it with `pip install {package}`") from None


def explain(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; use a smaller model, batch size or image size"
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def printable(text: str) -> str:
    """Text from a file or a model, without the characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def notice(message: str) -> None:
    if job is None or job.rank == 0:
        print(f"froog: {printable(message)}", file=sys.stderr, flush=True)


def fail(message: str) -> int:
    """Say what went wrong, end the other ranks if there are any, and return the exit status."""
    if job is not None and job.rank > 0:
        time.sleep(2)  # if all ranks have this error, rank 0 ends the job meanwhile, and it is shown once
        message = f"on rank {job.rank}: {message}"
    print(f"froog: error: {printable(message)}", file=sys.stderr, flush=True)
    if job is not None:
        job.abort(1)
    return 1
