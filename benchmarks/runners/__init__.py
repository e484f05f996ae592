"""One runner for each library. Each is imported only in its own process."""

from __future__ import annotations

import importlib
import resource
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import CHECKED_STEPS, Workload

RUNNERS = {
    "froog": "with_froog.Jitted",
    "froog-eager": "with_froog.Eager",
    "froog-c": "with_froog.ExportedC",
    "torch": "with_torch.Eager",
    "torch-compile": "with_torch.Compiled",
    "transformers": "with_torch.Transformers",
    "jax": "with_jax.Jax",
    "tinygrad": "with_tinygrad.Tinygrad",
    "onnxruntime": "with_onnxruntime.OnnxRuntime",
    "numpy": "with_numpy.NumPy",
}


@dataclass
class Runner(ABC):
    workload: Workload
    device: str
    threads: int
    folder: Path  # holds weights.npz

    version = ""

    @abstractmethod
    def build(self) -> Callable[..., Any]:
        """The function to time. It takes one batch, and gives the loss, the logits or the tokens."""

    def place(self, array: np.ndarray) -> Any:
        return array

    def fetch(self, result: Any) -> np.ndarray:
        return np.array(result)

    def wait(self, result: Any) -> None:  # noqa: B027
        """Until the device has finished the step that gave `result`."""

    def warmed_up(self) -> None:  # noqa: B027
        """Compiling and tuning are over."""

    def peak_bytes(self) -> int | None:
        """Of the device. On the CPU that is the whole process, with the library itself."""
        return peak_resident_bytes() if self.device == "cpu" else None

    def hardware(self) -> str:
        """The name of the GPU, if the library knows it."""
        return ""

    def explain(self) -> None:  # noqa: B027
        """Print the kernels of the last step."""

    def weights(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / "weights.npz") as file:
            return dict(file)

    def outcome(self, first: np.ndarray, step: Callable[..., Any], batch: list[Any]) -> np.ndarray:
        """What is compared with PyTorch: the first result, or in training the first few losses."""
        if self.workload.task != "train":
            return first
        losses = [first, *(self.fetch(step(*batch)) for _ in range(CHECKED_STEPS - 1))]
        return np.array([loss.item() for loss in losses])


def runner_type(name: str) -> type[Runner]:
    module, kind = RUNNERS[name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
