from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, nn

from benchmarks.runners import Runner
from benchmarks.workloads import LEARNING_RATE


class MLP:
    def __init__(self) -> None:
        self.fc1, self.fc2 = nn.Linear(784, 128), nn.Linear(128, 10)

    def __call__(self, x: Tensor) -> Tensor:
        return self.fc2(self.fc1(x.flatten(1)).relu())


class ConvNet:
    def __init__(self) -> None:
        self.conv1, self.conv2, self.fc = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3), nn.Linear(1600, 10)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.conv1(x).relu().max_pool2d()
        return self.fc(self.conv2(x).relu().max_pool2d().flatten(1))


class Tinygrad(Runner):
    def build(self) -> Callable[..., Any]:
        self.version = f"{version('tinygrad')} on {Device.DEFAULT}"
        model = {"mlp": MLP, "convnet": ConvNet}[self.workload.model]()
        state = {name: self.place(value) for name, value in self.weights().items()}
        nn.state.load_state_dict(model, state, verbose=False)
        optimizer = nn.optim.Adam(nn.state.get_parameters(model), lr=LEARNING_RATE)

        @TinyJit
        def step(x: Tensor, y: Tensor) -> Tensor:
            with Context(TRAINING=1):
                optimizer.zero_grad()
                loss = model(x).sparse_categorical_crossentropy(y).backward()
                return loss.realize(*optimizer.schedule_step())

        return step

    def place(self, array: np.ndarray) -> Any:
        return Tensor(array.astype(np.int32) if array.dtype.kind == "i" else array).contiguous().realize()

    def fetch(self, result: Any) -> np.ndarray:
        return result.numpy().copy()

    def wait(self, result: Any) -> None:
        Device[Device.DEFAULT].synchronize()
