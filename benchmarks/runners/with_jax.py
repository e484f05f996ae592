from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from benchmarks.runners import Runner
from benchmarks.workloads import LEARNING_RATE

Weights = dict[str, Array]

# Like the others: float32 products, and TensorFloat-32 only in convolutions on a GPU.
matmul = functools.partial(jnp.matmul, precision="highest")


def linear(weights: Weights, name: str, x: Array) -> Array:
    return matmul(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]


def mlp(weights: Weights, x: Array) -> Array:
    return linear(weights, "fc2", jax.nn.relu(linear(weights, "fc1", x.reshape(len(x), -1))))


def convnet(weights: Weights, x: Array) -> Array:
    layout, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
    for name in ("conv1", "conv2"):
        x = jax.lax.conv_general_dilated(x, weights[f"{name}.weight"], (1, 1), "VALID", None, None, layout)
        x = jax.nn.relu(x + weights[f"{name}.bias"])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    return linear(weights, "fc", x.reshape(len(x), -1))


def channels_last(name: str, weight: np.ndarray) -> np.ndarray:
    if name == "fc.weight":
        return weight.reshape(10, 64, 5, 5).transpose(2, 3, 1, 0).reshape(-1, 10)
    return weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T


class Jax(Runner):
    version = jax.__version__

    def build(self) -> Callable[..., Any]:
        if self.workload.task == "matmul":
            return jax.jit(matmul)
        model = {"mlp": mlp, "convnet": convnet}[self.workload.model]

        def cross_entropy(weights: Weights, x: Array, y: Array) -> Array:
            return -jnp.take_along_axis(jax.nn.log_softmax(model(weights, x)), y[:, None], axis=1).mean()

        @functools.partial(jax.jit, donate_argnums=0)
        def update(state: Any, x: Array, y: Array) -> tuple[Any, Array]:
            weights, means, squares, count = state
            loss, gradients = jax.value_and_grad(cross_entropy)(weights, x, y)
            count = count + 1
            means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
            squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
            rate, scale = LEARNING_RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
            weights = jax.tree.map(
                lambda w, m, v: w - rate * m / (jnp.sqrt(v * scale) + 1e-8), weights, means, squares
            )
            return (weights, means, squares, count), loss

        weights = {name: jnp.array(channels_last(name, value)) for name, value in self.weights().items()}
        means, squares = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        state = weights, means, squares, jnp.zeros((), jnp.float32)

        def step(x: Array, y: Array) -> Array:
            nonlocal state
            state, loss = update(state, x, y)
            return loss

        return step

    def place(self, array: np.ndarray) -> Any:
        return jnp.array(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array)

    def wait(self, result: Any) -> None:
        result.block_until_ready()

    def peak_bytes(self) -> int | None:
        statistics = jax.devices()[0].memory_stats()
        return statistics["peak_bytes_in_use"] if statistics else super().peak_bytes()
