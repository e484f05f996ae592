"""The `froog` command. Results go to stdout; progress, notices and errors go to stderr."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

import froog
from froog.cli.common import explain, fail, notice
from froog.core.devices import DeviceError

_COMMANDS = ("train", "classify", "chat", "generate", "finetune", "export", "devices")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # names may hold what the terminal cannot show
    try:
        parser = _parser()
        args = parser.parse_args(argv)
        if args.command is None:
            parser.print_help()
            return 0
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: notice(str(message))
            status = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as interruption:
        notice(str(interruption) or "interrupted")
        return 130
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, DeviceError, MemoryError) as error:
        if os.environ.get("DEBUG") == "1":
            raise
        return fail(explain(error))


def _parser() -> argparse.ArgumentParser:
    # Here, so that an early Ctrl-C is caught.
    modules = {name: importlib.import_module(f"froog.cli.{name}") for name in _COMMANDS}
    parser = argparse.ArgumentParser(prog="froog", description="Train and run neural networks.")
    parser.add_argument("--version", action="version", version=f"froog {froog.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser
