from __future__ import annotations

import ctypes
import functools
import operator
import os
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np

import froog
from benchmarks.runners import Runner
from benchmarks.transformer_models import MODELS
from benchmarks.workloads import LEARNING_RATE, NEW_TOKENS, Workload
from froog import Tensor, models, nn, optim
from froog.core import devices
from froog.nn import functional as F


def build_model(workload: Workload) -> nn.Module:
    if workload.model in MODELS:
        return MODELS[workload.model](**workload.options)
    if workload.model == "gpt":
        return models.GPT2(**workload.options)
    if workload.model.startswith("resnet"):
        return models.ResNet(int(workload.model.removeprefix("resnet")))
    return {"mlp": models.MLP, "convnet": models.ConvNet, "b0": models.EfficientNet}[workload.model]()


def training_step(model: nn.Module, optimizer: Any, bfloat16: bool = False) -> Callable[..., Tensor]:
    def step(x: Tensor, y: Tensor) -> Tensor:
        with froog.autocast(froog.bfloat16 if bfloat16 else None):
            logits = model(x)
            loss = F.cross_entropy(logits.reshape((-1, logits.shape[-1])), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


class Eager(Runner):
    version = froog.__version__

    def model(self) -> nn.Module:
        if self.workload.from_onnx:
            return froog.onnx.load(self.folder / "model.onnx")
        with nn.init._skipped():
            model = build_model(self.workload)
        model.load_state_dict(self.weights())
        return model

    def build(self) -> Callable[..., Any]:
        if self.workload.task == "matmul":
            return operator.matmul
        model = self.model()
        model.to(self.device).train(self.workload.task == "train")
        if self.workload.task == "train":
            optimizer = optim.Adam(model.parameters(), lr=LEARNING_RATE)
            return training_step(model, optimizer, self.workload.bfloat16)
        if self.workload.task == "generate":
            return lambda prompt: list(models.generate(model, prompt, NEW_TOKENS, temperature=0))

        if self.workload.bfloat16:
            model.to(froog.bfloat16)

        def infer(x: Tensor) -> Tensor:
            with froog.no_grad():
                return model(x)

        return infer

    def place(self, array: np.ndarray) -> Any:
        if self.workload.task == "generate":
            return array.tolist()
        return Tensor(array, device=self.device, requires_grad=False)

    def fetch(self, result: Any) -> np.ndarray:
        return np.array(result.numpy(), np.float32) if isinstance(result, Tensor) else np.array(result)

    def wait(self, result: Any) -> None:
        devices.get(self.device).synchronize()

    def peak_bytes(self) -> int | None:
        return getattr(devices.get(self.device), "peak_bytes", super().peak_bytes)()


class Jitted(Eager):
    def build(self) -> Callable[..., Any]:
        self.step = super().build()
        if self.workload.task != "generate":  # which compiles by itself
            self.step = froog.jit(self.step, frozen=self.workload.task == "infer")
        return self.step

    def explain(self) -> None:
        if self.workload.task != "generate":
            self.step.explain(*map(self.place, self.workload.inputs()[0]))


class ExportedC(Eager):
    """The model as a C file. Its first call includes the build."""

    def build(self) -> Callable[..., Any]:
        model, source, library = self.model().eval(), self.folder / "net.c", self.folder / "net.so"
        example = self.place(self.workload.inputs()[0][0])
        result = np.empty(model(example).shape, np.float32)
        froog.export(model, (example,), source, threads=self.threads)
        flags = ["-O2", "-march=native", "-pthread", "-shared", "-fPIC"]

        @functools.cache
        def function() -> Any:
            subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library, "-lm"], check=True)
            return ctypes.CDLL(str(library)).net

        def infer(x: Tensor) -> np.ndarray:
            function()(ctypes.c_void_p(x.numpy().ctypes.data), ctypes.c_void_p(result.ctypes.data))
            return result

        return infer
