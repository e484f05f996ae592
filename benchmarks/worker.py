"""The process of one library. It answers each line of JSON on its input with one on its output."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runners import Runner, runner_type
from benchmarks.workloads import workloads

_BURST_SECONDS = 0.1  # of steps between two waits for the device


class Worker:
    def __init__(self, runner: Runner, name: str) -> None:
        self.runner, self.name = runner, name

    def write_weights(self) -> None:
        from benchmarks import reference

        reference.write_weights(self.runner.workload, self.runner.folder)

    def write_onnx(self) -> None:
        from benchmarks import reference

        reference.write_onnx(self.runner.workload, self.runner.folder / "model.onnx")

    def prepare(self) -> dict[str, Any]:
        """Make the first calls, and save what they gave."""
        runner = self.runner
        self.step = runner.build()
        batches = [[runner.place(array) for array in batch] for batch in runner.workload.inputs()]
        self.batches = itertools.cycle(batches)
        start = time.perf_counter()
        first = runner.fetch(self.step(*batches[0]))
        first_call = time.perf_counter() - start
        np.save(runner.folder / f"{self.name}.npy", runner.outcome(first, self.step, batches[0]))
        for _ in range(3):  # some libraries record their graphs only at the second or third call
            if self.burst(1) > 1:
                break
        runner.warmed_up()
        return {"first_call": first_call, "version": runner.version, "hardware": runner.hardware()}

    def burst(self, steps: int) -> float:
        """Seconds for each of so many steps."""
        step, start = self.step, time.perf_counter()
        for batch in itertools.islice(self.batches, steps):
            result = step(*batch)
        self.runner.wait(result)
        return (time.perf_counter() - start) / steps

    def measure(self, seconds: float) -> dict[str, Any]:
        """One round. Its first burst only wakes the threads, unless that took all the time."""
        end = time.perf_counter() + seconds
        times = [self.burst(1)]
        while time.perf_counter() < end:
            times.append(self.burst(max(1, round(min(_BURST_SECONDS, seconds) / times[-1]))))
        return {"seconds": statistics.median(times[1:] or times), "peak_bytes": self.runner.peak_bytes()}

    def explain(self) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as text:
            self.runner.explain()
        return text.getvalue()


def main(name: str, library: str, workload: str, device: str, cpus: str, threads: str, folder: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print goes to the log
    if cpus:
        os.sched_setaffinity(0, map(int, cpus.split(",")))
    runner = runner_type(library)(workloads(device)[workload], device, int(threads), Path(folder))
    worker = Worker(runner, name)
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, request)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
