"""One workload on all its libraries: start them, check them against PyTorch, and time them in turns."""

from __future__ import annotations

import contextlib
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import Failure, Process
from benchmarks.workloads import Workload


class Contest:
    def __init__(self, workload: Workload, folder: Path, options: Namespace) -> None:
        self.workload, self.folder, self.options = workload, folder, options
        names = [name for name in workload.runners if name == "froog" or name in options.peers]
        self.results: dict[str, dict[str, Any]] = {name: {} for name in names}
        # The process that draws the weights is not timed, since that would add to its peak memory.
        self.oracle = "transformers" if workload.task == "generate" else "torch"
        self.processes: dict[str, Process] = {}
        folder.mkdir()

    def start(self, name: str) -> Process:
        if name not in self.processes:
            library = self.oracle if name == "reference" else name
            self.processes[name] = Process(name, library, self.workload.name, self.folder, self.options)
        return self.processes[name]

    def running(self) -> list[str]:
        return [name for name, result in self.results.items() if "failure" not in result]

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """If a library fails, note why and go on without it."""
        try:
            yield
        except Failure as failure:
            self.results[name] = {"failure": str(failure), "log": self.processes[name].output()[-4000:]}
            self.processes[name].close()

    def prepare(self) -> None:
        together = self.options.start != "serial"
        reference = self.start("reference")
        if together:
            for name in self.results:
                self.start(name)
        try:
            reference.ask("write_weights")
            if self.workload.from_onnx:
                reference.ask("write_onnx")
            with ThreadPoolExecutor(len(self.results) if together else 1) as pool:
                list(pool.map(self.warm_up, self.results))
            expected = self.oracle if self.oracle in self.running() else "reference"
            if expected == "reference":
                self.start("reference").ask("prepare")
        except Failure as failure:
            log = self.processes["reference"].output()[-4000:]
            for name in self.running():
                self.results[name] = {"failure": f"PyTorch gave no reference: {failure}", "log": log}
            return
        finally:
            self.processes["reference"].close()
        for name in self.running():
            with self.attempt(name):
                self.check(name, np.load(self.folder / f"{expected}.npy"))

    def warm_up(self, name: str) -> None:
        with self.attempt(name):
            process = self.start(name)
            if name == "onnxruntime" and not self.workload.from_onnx:
                self.export()
            self.results[name] = {**process.ask("prepare"), "rounds": []}

    def export(self) -> None:
        try:
            self.processes["reference"].ask("write_onnx")
        except Failure:
            self.processes.pop("reference").close()
            self.start("reference")
            raise

    def check(self, name: str, expected: np.ndarray) -> None:
        found = np.load(self.folder / f"{name}.npy")
        error = self.results[name]["error"] = self.workload.error(found, expected)
        tolerance = self.workload.tolerance(self.options.device)
        if not error <= tolerance:
            raise Failure(
                f"wrong result: error {error:.2g}, above {tolerance:g}; "
                f"it begins {found.ravel()[:3]}, and PyTorch's {expected.ravel()[:3]}"
            )

    def measure(self) -> None:
        for number in range(self.options.rounds):
            for name in self.running()[:: -1 if number % 2 else 1]:
                time.sleep(0.25 if self.options.device == "cpu" else 0.02)  # idle threads fall asleep
                with self.attempt(name):
                    answer, result = (
                        self.processes[name].ask("measure", self.options.seconds),
                        self.results[name],
                    )
                    result["rounds"].append(answer["seconds"])
                    result.update(median=statistics.median(result["rounds"]), peak_bytes=answer["peak_bytes"])

    def explain(self) -> str:
        try:
            return self.processes["froog"].ask("explain") if "froog" in self.running() else ""
        except Failure:
            return self.processes["froog"].output()

    def close(self) -> None:
        for process in list(self.processes.values()):
            process.close()
