"""Starting a worker, asking it things within a time limit, and ending it."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks import machine

# NVIDIA's compilers keep a cache of their own, in CUDA_CACHE_PATH.
_CACHES = ("FROOG_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")


class Failure(Exception):
    """A library is missing, crashed, took too long, or gave another result than PyTorch."""


class Process:
    def __init__(self, name: str, library: str, workload: str, folder: Path, options: Namespace) -> None:
        self.log, self.limit = folder / f"{name}.log", options.limit
        pinned = options.device == "cpu" and hasattr(os, "sched_setaffinity")  # JAX heeds no other limit
        cpus = ",".join(map(str, machine.cores()[: options.threads])) if pinned else ""
        arguments = [name, library, workload, options.device, cpus, str(options.threads), str(folder)]
        with self.log.open("w") as log:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=machine.ROOT,
                env=_environment(folder / f"{name}-cache", options),
                start_new_session=True,  # so that its compilers can be ended with it
            )

    def ask(self, *request: Any) -> Any:
        assert self.child.stdin and self.child.stdout
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(json.dumps(request).encode() + b"\n")
        if not select.select([self.child.stdout], [], [], self.limit)[0]:
            raise Failure(f"no answer within {self.limit:g} s (see --limit)")
        if line := self.child.stdout.readline():
            return json.loads(line)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        lines = self.output().splitlines()
        errors = [line for line in lines if "Error" in line and not line.startswith(" ")]
        raise Failure(errors[-1] if errors else f"its process ended with status {self.child.returncode}")

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def close(self) -> None:
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


def _environment(cache: Path, options: Namespace) -> dict[str, str]:
    has_opencl = any(Path("/etc/OpenCL/vendors").glob("pocl*"))  # faster than tinygrad's own CPU back end
    defaults = {
        "DEV": "CUDA" if options.device == "cuda" else "CL" if has_opencl else "CPU",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    settings = {**machine.thread_limits(options.threads), "JAX_PLATFORMS": options.device}
    if options.cold:
        cache.mkdir(mode=0o700)
        for name in _CACHES:
            settings[name] = str(cache / name)
    return {**defaults, **os.environ, **settings}
