"""Programs that are mostly factorisations or Fourier transforms, in one text for froog and PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], np.ndarray]


def _library(name: str) -> tuple[Any, Callable[[Any], Any]]:
    """The module, and what makes a step fast in it."""
    module = importlib.import_module(name.partition("-")[0])
    return module, module.jit if name == "froog" else lambda step: step


def gp(library: str, points: int = 1000, inputs: int = 4, bits: int = 32, by_lu: int = 0) -> Run:
    """A Gaussian process's negative log likelihood, and its gradient by length scales, signal and noise."""
    (xp, fast), rng, dtype = _library(library), np.random.default_rng(0), f"float{bits}"
    x = rng.standard_normal((points, inputs)).astype(dtype)
    y = np.sin(x.sum(1, keepdims=True)) + 0.1 * rng.standard_normal((points, 1)).astype(dtype)
    x, y, logs = xp.asarray(x), xp.asarray(y), xp.asarray(np.zeros(inputs + 2, dtype), requires_grad=True)

    def step(x: Any, y: Any) -> Any:
        logs.grad, scaled = None, x / logs[2:].exp()
        squares = (scaled * scaled).sum(1)
        closeness = scaled @ scaled.T - 0.5 * (squares[:, None] + squares)
        covariance = (closeness + logs[0]).exp() + 0.1 * logs[1].exp() * xp.eye(points, dtype=x.dtype)
        if by_lu:
            loss = 0.5 * ((y * xp.linalg.solve(covariance, y)).sum() + xp.linalg.slogdet(covariance)[1])
        else:
            factor = xp.linalg.cholesky(covariance)
            whitened = xp.linalg.solve_triangular(factor, y, upper=False)
            loss = 0.5 * (whitened * whitened).sum() + factor.diagonal().log().sum()
        loss.backward()
        return xp.concat([loss.detach().reshape(1), logs.grad])

    run = fast(step)
    return lambda: run(x, y).numpy()


def fourier(
    library: str, batch: int = 16, channels: int = 32, rows: int = 64, columns: int = 64, modes: int = 12
) -> Run:
    """An Adam step of one layer of a Fourier neural operator (Li and others, 2021). It returns the first
    three losses. With one row, the signal has one axis."""
    (xp, fast), rng = _library(library), np.random.default_rng(0)
    x, y = map(xp.asarray, rng.standard_normal((2, batch, channels, rows, columns), np.float32))
    corners = [np.s_[..., :modes, :modes], np.s_[..., -modes:, :modes]][: min(rows, 2)]
    shape = (len(corners), channels, channels, min(rows, modes), 2 * modes)
    drawn = [
        *rng.standard_normal(shape, np.float32).view(np.complex64),
        rng.standard_normal((channels,) * 2, "f"),
    ]
    *spectral, mixing = weights = [xp.asarray(w / channels, requires_grad=True) for w in drawn]
    optimizer, axes = xp.optim.Adam(weights, lr=0.01), (-2, -1)[-len(corners) :]

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        spectrum = xp.fft.rfftn(x, None, axes)
        filtered = xp.zeros(spectrum.shape, dtype=spectrum.dtype, requires_grad=False)
        for corner, weight in zip(corners, spectral):
            filtered[corner] = xp.einsum("bixy,ioxy->boxy", spectrum[corner], weight)
        out = xp.fft.irfftn(filtered, x.shape[axes[0] :], axes) + xp.nn.functional.conv2d(
            x, mixing[..., None, None]
        )
        loss = xp.mean((xp.nn.functional.gelu(out) - y) ** 2)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step, losses = fast(step), []

    def run() -> np.ndarray:
        losses.append(step(x, y).item())
        return np.diff(losses[:3])

    return run
