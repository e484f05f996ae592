"""Loops beside JAX and PyTorch, and sentences of many lengths beside ONNX Runtime, on the CPU.

Each library runs in processes of its own, in alternating rounds, and its results are checked against the
peer's. froog's first round starts from an empty kernel cache. Ratios are of speed: above 1 is faster.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import loop_workloads, machine
from benchmarks.runners import peak_resident_bytes

LIBRARIES = {  # the last is the peer
    "ode": ("froog", "jax"),
    "hmc": ("froog", "jax"),
    "rollout": ("froog", "jax"),
    "lstm": ("froog", "froog-eager", "torch"),
    "embedding": ("froog", "onnxruntime"),
}
WHOLE_PROCESS = {"embedding"}  # timed from the start of Python to its end


def work(name: str, library: str, sizes: list[int], seconds: float) -> None:
    run, times = getattr(loop_workloads, name)(library, *sizes), []
    while not times or name not in WHOLE_PROCESS and (len(times) < 3 or sum(times[1:]) < seconds):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    sample = result.ravel()[:: max(1, result.size // 1000)].tolist()
    print(json.dumps({"times": times, "sample": sample, "peak": peak_resident_bytes()}))


def in_process(name: str, library: str, options: argparse.Namespace, cache: str) -> dict[str, Any]:
    code = f"from benchmarks.loops import work; work{name, library, options.sizes, options.seconds}"
    settings = {**machine.thread_limits(len(machine.cores())), "FROOG_CACHE": cache, "JAX_PLATFORMS": "cpu"}
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=machine.ROOT, env=os.environ | settings
    )
    found = json.loads(output.splitlines()[-1])
    if name in WHOLE_PROCESS:
        found["times"] = [time.perf_counter() - start] * 2
    return found


def contest(name: str, options: argparse.Namespace) -> None:
    rounds: dict[str, list[dict[str, Any]]] = {library: [] for library in LIBRARIES[name]}
    with tempfile.TemporaryDirectory() as caches:
        for _ in range(1 + options.rounds):
            for library, found in rounds.items():
                found.append(in_process(name, library, options, str(Path(caches, library))))
    medians = {
        x: statistics.median(t for one in found[1:] for t in one["times"][1:]) for x, found in rounds.items()
    }
    peer = LIBRARIES[name][-1]
    expected = np.array(rounds[peer][0]["sample"])
    for library, (cold, *warm) in rounds.items():
        if (error := np.linalg.norm(cold["sample"] - expected) / np.linalg.norm(expected)) > 1e-2:
            raise SystemExit(f"{name}: {library} differs from {peer} by {error:.2g}")
        seconds, first = medians[library], statistics.median(one["times"][0] for one in warm)
        print(
            f"{name:<10} {library:<12} {seconds * 1e3:>9.1f} {medians[peer] / seconds:>6.2f}× "
            f"{cold['times'][0]:>14.2f} {first:>8.2f} {warm[-1]['peak'] / 1e6:>8.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(LIBRARIES), default=list(LIBRARIES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[], help="see loop_workloads.py")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each library in each round")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if "embedding" in options.only:
        loop_workloads.download_minilm()
    print(f"{'':<23} {'ms':>9} {'ratio':>7} {'first s: cold':>14} {'warm':>8} {'peak MB':>8}")
    for name in options.only:
        contest(name, options)
    print(machine.processor())


if __name__ == "__main__":
    main()
