"""The weights that every library starts from, drawn by PyTorch."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from benchmarks import twins
from benchmarks.workloads import Workload


def random_model(workload: Workload) -> torch.nn.Module:
    torch.manual_seed(0)
    model = twins.build(workload)
    with torch.no_grad():
        if workload.task == "infer" and workload.model != "encoder":
            _calibrate(model, torch.randn(4, *workload.shape[1:]))
        if workload.task == "generate":
            model.wpe.weight.mul_(20)  # or else an untrained model repeats one token, which checks little
    return model


def _calibrate(model: torch.nn.Module, images: torch.Tensor) -> None:
    """Give batch norm real statistics. Without them the signal dies out, and any result would pass."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.5, 1.0)
            layer.bias.uniform_(0.0, 1.0)
    model(images)
    model.eval()


def write_weights(workload: Workload, folder: Path) -> None:
    state = {} if workload.task == "matmul" else random_model(workload).state_dict()
    np.savez(folder / "weights.npz", **{name: value.numpy() for name, value in state.items()})


def write_onnx(workload: Workload, path: Path) -> None:
    example = tuple(map(torch.from_numpy, workload.inputs()[0]))
    torch.onnx.export(random_model(workload), example, path, input_names=["x"], dynamo=False)
