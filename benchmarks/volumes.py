"""Training steps of 3-D convnets beside PyTorch, on the CPU. Ratios are of speed: above 1 is faster.

Both start from the same weights, and their first losses must agree. They then take turns in one process.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import froog
from benchmarks import machine, timing


def classifier(nn: Any) -> list[Any]:
    layers = []
    for inputs, outputs in (1, 16), (16, 32), (32, 64):
        layers += [
            nn.Conv3d(inputs, outputs, 3, padding=1),
            nn.BatchNorm3d(outputs),
            nn.ReLU(),
            nn.MaxPool3d(2),
        ]
    return [*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 10)]


def video(nn: Any) -> list[Any]:
    layers = [nn.Conv3d(3, 32, 3, (1, 2, 2), 1), nn.ReLU(), nn.Conv3d(32, 64, 3, padding=1), nn.ReLU()]
    layers += [nn.AvgPool3d(2), nn.Conv3d(64, 64, 3, 2, 1), nn.ReLU()]
    return [*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 10)]


def segmenter(nn: Any) -> list[Any]:
    def block(convolution: Any) -> list[Any]:
        return [convolution, nn.InstanceNorm3d(convolution.out_channels), nn.LeakyReLU()]

    down = [*block(nn.Conv3d(2, 12, 3, padding=1)), *block(nn.Conv3d(12, 24, 3, 2, 1))]
    up = [*block(nn.ConvTranspose3d(24, 12, 2, 2)), *block(nn.Conv3d(12, 12, 3, padding=1))]
    return [*down, *up, nn.Conv3d(12, 10, 1)]


NETWORKS = {  # the layers, and the shapes of the input and of the labels
    "classifier": (classifier, (8, 1, 32, 32, 32), (8,)),
    "video": (video, (4, 3, 8, 56, 56), (4,)),
    "segmenter": (segmenter, (2, 2, 24, 40, 40), (2, 24, 40, 40)),
}


def trainer(library: Any, model: Any, batch: tuple[np.ndarray, np.ndarray]) -> Callable[[], float]:
    optimizer, tensors = library.optim.Adam(model.parameters()), [*map(library.asarray, batch)]

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    run = froog.jit(step) if library is froog else step
    return lambda: run(*tensors).item()


def contest(name: str, options: argparse.Namespace) -> None:
    (layers, shape, label_shape), rng = NETWORKS[name], np.random.default_rng(0)
    batch = rng.standard_normal(shape, np.float32), rng.integers(10, size=label_shape)
    model, twin = (library.nn.Sequential(*layers(library.nn)) for library in (froog, torch))
    model.load_state_dict(twin.state_dict())
    runs = [trainer(froog, model, batch), trainer(torch, twin, batch)]
    found, expected = (np.array([run() for _ in range(3)]) for run in runs)
    if not np.abs(found - expected).max() < 0.02 * np.ptp(expected):
        raise SystemExit(f"{name}: froog's losses are {found}, but PyTorch's are {expected}")
    ours, theirs = timing.in_turns(runs, options.rounds, options.seconds, pause=0.1)
    print(f"{name:<12} {ours * 1e3:>9.1f} {theirs * 1e3:>11.1f} {theirs / ours:>6.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.volumes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each library in each round")
    options = parser.parse_args()
    print(f"{'':<12} {'froog ms':>9} {'PyTorch ms':>11} {'ratio':>7}")
    for name in options.only:
        contest(name, options)
    print(machine.processor())


if __name__ == "__main__":
    main()
