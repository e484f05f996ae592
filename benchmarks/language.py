"""Time language models: decoding 64 tokens greedily after a prompt of 16, and reading a prompt of 512.

Each library has a process of its own. They warm up, and then take turns. Their logits are checked
against the first one's.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import machine, random_decoders

_MOST_ERROR = 0.15  # of the logits, relative; rounding tokens to bytes or to bfloat16 gives up to half of it


def start(model: str, runner: str, folder: Path, threads: int) -> subprocess.Popen[str]:
    library, _, device = runner.partition(":")
    if not model.endswith(".gguf") and library != "torch" and device in ("", "cpu", "flash"):
        path = folder / f"{model}.gguf"
        if not path.exists():
            size, mixture = model.split("-")
            random_decoders.write_gguf(path, random_decoders.SIZES[size], mixture)
        model = str(path)
    line = [sys.executable, "-m", "benchmarks.language_runners", library, device or "cpu", model]
    settings = {**os.environ, **machine.thread_limits(threads)}
    return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings)


def answer(worker: subprocess.Popen[str]) -> list | None:
    line = worker.stdout.readline() if worker.stdout else ""
    return json.loads(line) if line else None


def bytes_per_token(model: str) -> int:
    """Of the weights. An embedding that is not also the head is hardly read."""
    if model.endswith(".gguf"):
        return Path(model).stat().st_size
    size, mixture = model.split("-")
    config = random_decoders.SIZES[size]
    read = [*random_decoders.matrices(config, mixture)][0 if config.tied else 1 :]
    return sum(map(random_decoders.nbytes, read))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="GGUF files, or random ones: 1b-Q4_0, 8b-bfloat16")
    parser.add_argument("--runners", nargs="+", default=["froog", "llama.cpp", "llama.cpp:flash"],
                        help="library[:device], such as froog:cuda or torch:cuda")  # fmt: skip
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(machine.cores()))
    parser.add_argument("--folder", type=Path, help="keeps the random GGUF files for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workers, started = {}, {}
        for name in itertools.product(options.models, options.runners):
            # One at a time: pools of threads that spin while they wait would starve each other.
            workers[name] = start(*name, options.folder or Path(scratch), options.threads)
            if found := answer(workers[name]):
                started[name] = found
    rounds: dict[tuple[str, str], list] = {name: [] for name in started}
    for _ in range(options.rounds):
        for name in started:
            print(file=workers[name].stdin, flush=True)
            rounds[name].append(answer(workers[name]))
    for worker in workers.values():
        worker.communicate()

    expected: dict[str, np.ndarray] = {}
    for model, runner in workers:
        title = f"{Path(model).name} {runner}"
        if None in rounds.get((model, runner), [None]):
            print(f"{title}: failed")
            continue
        hardware, logits = started[model, runner]
        first = expected.setdefault(model, np.array(logits))
        error = np.linalg.norm(logits - first) / np.linalg.norm(first - first.mean())
        decoding, prompt = zip(*rounds[model, runner])
        verdict = "" if error < _MOST_ERROR else "WRONG RESULT, "
        print(
            f"{title}: {verdict}decoding {spread(decoding)} tokens/s, "
            f"{statistics.median(decoding) * bytes_per_token(model) / 1e9:.1f} GB/s; "
            f"prompt {spread(prompt)}; error {error:.3f}; {hardware}"
        )


def spread(speeds: tuple[float, ...]) -> str:
    return f"{statistics.median(speeds):.1f} ({min(speeds):.1f} to {max(speeds):.1f})"


if __name__ == "__main__":
    main()
