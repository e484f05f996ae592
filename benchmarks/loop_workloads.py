"""Programs that are mostly a loop. Each function builds one in a library, as a function without arguments."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

Run = Callable[[], np.ndarray]


def _library(name: str) -> SimpleNamespace:
    """froog's loops are spelled like JAX's, so one text serves both."""
    if name == "jax":
        import jax

        return SimpleNamespace(np=jax.numpy, lax=jax.lax, jit=jax.jit, grad=jax.grad)
    import froog

    return SimpleNamespace(np=froog, lax=froog, jit=froog.jit, grad=froog.grad)


def _normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def ode(library: str, batch: int = 16, width: int = 64, steps: int = 1000) -> Run:
    """The gradient, by the weights, of RK4 steps through a network with two hidden layers."""
    lib, dt = _library(library), 1 / steps
    start, *drawn = _normal((batch, 2), (2, width), (width,), (width, width), (width,), (width, 2))
    start, weights = lib.np.asarray(start), [lib.np.asarray(w / np.float32(len(w) ** 0.5)) for w in drawn]

    def loss(weights: Any, start: Any) -> Any:
        def slope(y: Any) -> Any:
            w1, b1, w2, b2, w3 = weights
            return lib.np.tanh(lib.np.tanh(y @ w1 + b1) @ w2 + b2) @ w3

        def step(y: Any, _: Any) -> Any:
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

        return lib.np.mean(lib.lax.scan(step, start, None, steps)[1] ** 2)

    gradient = lib.jit(lib.grad(loss))
    return lambda: np.concatenate([np.asarray(g).ravel() for g in gradient(weights, start)])


def hmc(library: str, rows: int = 1000, width: int = 25, samples: int = 1000, leaps: int = 10) -> Run:
    """A chain of Hamiltonian Monte Carlo for logistic regression. Both libraries get the same draws."""
    lib, size = _library(library), 0.005
    x, noise, momenta, chance = _normal((rows, width), (rows,), (samples, width), (samples,))
    y = (x[:, 0] - x[:, 1] + noise > 0).astype(np.float32)
    x, y, momenta, slack = (lib.np.asarray(each) for each in (x, y, momenta, np.abs(chance)))

    def chain(x: Any, y: Any, momenta: Any, slack: Any) -> Any:
        def energy(q: Any) -> Any:
            logits = x @ q
            return lib.np.sum(lib.np.log1p(lib.np.exp(logits)) - y * logits, 0) + lib.np.sum(q * q, 0) / 2

        def leap(_: Any, state: Any) -> Any:
            q, p = state
            q = q + size / 2 * p
            p = p - size * lib.grad(energy)(q)
            return q + size / 2 * p, p

        def sample(q: Any, draws: Any) -> Any:
            p, slack = draws
            new, after = lib.lax.fori_loop(0, leaps, leap, (q, p))
            rise = energy(new) - energy(q) + lib.np.sum(after * after - p * p, 0) / 2
            q = lib.np.where(rise < slack, new, q)
            return q, q

        return lib.np.mean(lib.lax.scan(sample, lib.np.zeros(width), (momenta, slack))[1], 0)

    compiled = lib.jit(chain)
    return lambda: np.asarray(compiled(x, y, momenta, slack))


def rollout(library: str, pendulums: int = 64, steps: int = 100_000) -> Run:
    """Damped pendulums: a body of a few elementwise operations."""
    lib = _library(library)
    start = lib.np.asarray(_normal((pendulums,))[0])

    def step(_: Any, state: Any) -> Any:
        angle, speed = state
        speed = speed - 1e-4 * (lib.np.sin(angle) + 0.1 * speed)
        return angle + 1e-4 * speed, speed

    compiled = lib.jit(lambda angle: lib.lax.fori_loop(0, steps, step, (angle, angle * 0))[0])
    return lambda: np.asarray(compiled(start))


def lstm(library: str, steps: int = 200, batch: int = 32, inputs: int = 64, width: int = 128) -> Run:
    """Forward and backward through one layer."""
    shapes = {"weight_ih_l0": (4 * width, inputs), "weight_hh_l0": (4 * width, width)}
    shapes |= {"bias_ih_l0": (4 * width,), "bias_hh_l0": (4 * width,)}
    x, *weights = _normal((steps, batch, inputs), *shapes.values())
    lib: Any = __import__(library.partition("-")[0])
    layer = lib.nn.LSTM(inputs, width)
    layer.load_state_dict({name: lib.asarray(w / np.float32(16)) for name, w in zip(shapes, weights)})
    sequence = lib.asarray(x)

    def step(x: Any) -> Any:
        layer.weight_hh_l0.grad = None
        (layer(x)[0] ** 2).mean().backward()
        return layer.weight_hh_l0.grad

    run = lib.jit(step) if library == "froog" else step
    return lambda: run(sequence).numpy()


def download_minilm() -> None:
    """Later processes find the paths in their environment, so that ONNX Runtime's need not import froog."""
    from froog.models.hub import hub_file

    hub_file("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    os.environ["MINILM_WORDS"] = str(hub_file("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json"))
    os.environ["MINILM_ONNX"] = str(hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def embedding(library: str, count: int = 300, batch: int = 16, most_words: int = 80) -> Run:
    """The real all-MiniLM-L6-v2 on sentences of random words, in batches of about one length each."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(os.environ["MINILM_WORDS"])
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    rng, words = np.random.default_rng(0), ["a", "green", "frog", "sat", "on", "the", "log", "and", "sang"]
    sentences = [" ".join(rng.choice(words, size)) for size in np.sort(rng.integers(3, most_words, count))]
    model = _minilm_in_froog() if library == "froog" else _minilm_in_onnxruntime()

    def run() -> np.ndarray:
        batches = (tokenizer.encode_batch(sentences[i : i + batch]) for i in range(0, count, batch))
        return np.concatenate([model(np.array([x.ids for x in encoded])) for encoded in batches])

    return run


def _minilm_in_froog() -> Callable[[np.ndarray], np.ndarray]:
    import froog
    from examples.sentence_embeddings import MiniLM

    model = froog.no_grad()(froog.jit(MiniLM(), frozen=True))
    return lambda tokens: model(tokens).numpy()


def _minilm_in_onnxruntime() -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(os.environ["MINILM_ONNX"])

    def pooled(tokens: np.ndarray) -> np.ndarray:
        mask = (tokens != 0).astype(np.int64)
        x = session.run(None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens * 0})[0]
        total = np.einsum("btc,bt->bc", x, mask.astype(np.float32))
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return pooled
