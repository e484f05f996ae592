"""Time OpenCL and WebGPU beside tinygrad's OpenCL back end and cuBLAS, one process for each.

All warm up at once, and then take turns. Results are checked against froog on the CPU, or against NumPy.
Each argument is workload:library:device, such as matmul:froog:opencl, matmul:torch:cuda or b0:tinygrad:CL.
"""

from __future__ import annotations

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SIDE, ROUNDS, SECONDS_TO_START = 4096, 2, 300
# The step, how to fetch its result, how to wait for the device, and the hardware's name.
Prepared = tuple[Callable[[], Any], Callable[[Any], np.ndarray], Callable[[], None], str]


def inputs(workload: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    if workload == "convnet":
        return [rng.standard_normal((128, 1, 28, 28), np.float32), rng.integers(10, size=128)]
    shapes = [(1, 3, 224, 224)] if workload == "b0" else [(SIDE, SIDE)] * 2
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def froog_model(workload: str) -> Any:
    import froog

    froog.random.seed(0)
    np.random.seed(0)
    if workload == "convnet":
        return froog.models.ConvNet()
    model = froog.models.EfficientNet("b0").eval()
    for name, value in model.state_dict().items():
        if name.endswith("running_var"):  # or an untrained network's signal dies out
            value.assign(value * 0.2)
    model.classifier.bias.assign(model.classifier.bias.detach() * 0)
    return model


def with_froog(workload: str, device: str) -> Prepared:
    import froog
    from froog.core import devices
    from froog.nn import functional as F

    batch = [froog.Tensor(x, device=device, requires_grad=False) for x in inputs(workload)]
    if workload == "matmul":
        function = lambda a, b: a @ b  # noqa: E731
    elif workload == "b0":
        function = froog.no_grad()(froog_model(workload).to(device))
    else:
        model = froog_model(workload).to(device)
        optimizer = froog.optim.Adam(model.parameters(), lr=1e-4)

        def function(x: Any, y: Any) -> Any:
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

    step = froog.jit(function, frozen=workload == "b0")
    backend = devices.get(device)
    return lambda: step(*batch), lambda result: result.numpy(), backend.synchronize, backend.description


def with_torch(workload: str, device: str) -> Prepared:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = (torch.from_numpy(x).to(device) for x in inputs(workload))
    return (
        lambda: a @ b,
        lambda result: result.cpu().numpy(),
        torch.cuda.synchronize,
        torch.cuda.get_device_name(),
    )


def with_tinygrad(workload: str, device: str) -> Prepared:
    os.environ["DEV"] = device
    from tinygrad import Context, Device, Tensor, TinyJit, nn

    def place(x: np.ndarray) -> Any:
        return Tensor(x.astype(np.int32) if x.dtype.kind == "i" else x).contiguous().realize()

    w = {name: place(x.numpy()) for name, x in froog_model(workload).state_dict().items() if x.shape}
    batch = list(map(place, inputs(workload)))

    def conv(x: Any, name: str, norm: str = "", stride: int = 1, same: bool = True) -> Any:
        weight = w[f"{name}.weight"]
        groups, padding = x.shape[1] // weight.shape[1], weight.shape[2] // 2 * same
        x = x.conv2d(weight, w.get(f"{name}.bias"), groups=groups, stride=stride, padding=padding)
        if not norm:
            return x
        scale, shift, mean, variance = (
            w[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        return x.batchnorm(scale, shift, mean, (variance + 1e-5).rsqrt())

    def b0(x: Any) -> Any:
        from froog.models.efficientnet import STAGES

        x = conv(x, "conv_stem", "bn1", 2).silu()
        for stage, (expansion, _, stride, _, blocks) in enumerate(STAGES):
            for block in range(blocks):
                at, wide = f"blocks.{stage}.{block}.", expansion > 1
                y = conv(x, at + "conv_pw", at + "bn1").silu() if wide else x
                y = conv(y, at + "conv_dw", f"{at}bn{1 + wide}", 1 if block else stride).silu()
                gate = conv(y.mean((2, 3), keepdim=True), at + "se.conv_reduce").silu()
                y = y * conv(gate, at + "se.conv_expand").sigmoid()
                y = conv(y, at + ("conv_pwl" if wide else "conv_pw"), f"{at}bn{2 + wide}")
                x = x + y if block else y
        x = conv(x, "conv_head", "bn2").silu().mean((2, 3))
        return x.linear(w["classifier.weight"].T, w["classifier.bias"]).realize()

    def convnet(x: Any, y: Any) -> Any:
        with Context(TRAINING=1):
            optimizer.zero_grad()
            for name in ("conv1", "conv2"):
                x = conv(x, name, same=False).relu().max_pool2d()
            loss = x.flatten(1).linear(w["fc.weight"].T, w["fc.bias"]).sparse_categorical_crossentropy(y)
            return loss.backward().realize(*optimizer.schedule_step())

    if workload == "convnet":
        optimizer = nn.optim.Adam(list(w.values()), lr=1e-4)
    step = TinyJit(b0 if workload == "b0" else convnet)
    opened = Device[Device.DEFAULT]  # of the first OpenCL platform, even if that one is a CPU's
    hardware = getattr(opened, "device_name", device)
    return lambda: step(*batch), lambda result: result.numpy(), opened.synchronize, hardware


def work(workload: str, library: str, device: str, result: str) -> None:
    step, fetch, wait, hardware = globals()[f"with_{library}"](workload, device)
    start = time.perf_counter()
    found = [fetch(step()).copy() for _ in range(3)]
    np.save(result, np.ravel(found) - found[0] if workload == "convnet" else found[-1][:64])
    print(json.dumps([time.perf_counter() - start, hardware]), flush=True)

    def burst(steps: int) -> tuple[float, float]:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        host = time.perf_counter()
        wait()
        return (time.perf_counter() - start) / steps, (host - start) / steps

    for _ in sys.stdin:
        steps = max(1, min(200, round(0.04 / burst(2)[0])))
        print(json.dumps(sorted(burst(steps) for _ in range(3))[1]), flush=True)


def main(names: list[str]) -> None:
    """Each name is workload:library:device."""
    folder, workers = Path(tempfile.mkdtemp()), {}
    references = [
        f"{workload}:froog:cpu" for workload in ("convnet", "b0") if any(workload in x for x in names)
    ]
    for name in references + names:
        command = [sys.executable, "-m", "benchmarks.portable", "work", *name.split(":"), str(folder / name)]
        workers[name] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )

    a, b = inputs("matmul")
    product = a[:64].astype(float) @ b
    end = time.time() + SECONDS_TO_START
    first = {}
    for name, worker in workers.items():
        if select.select([worker.stdout], [], [], max(end - time.time(), 0))[0] and (
            line := worker.stdout.readline()
        ):
            first[name] = json.loads(line)
        else:
            print(name, "did not start", flush=True)
            worker.kill()
    rounds: dict[str, list[Any]] = {name: [] for name in names if name in first}
    for _ in range(ROUNDS):
        for name in list(rounds):
            print(file=workers[name].stdin, flush=True)
            if line := workers[name].stdout.readline():
                rounds[name].append(json.loads(line))
            else:
                del rounds[name]
    for name, times in rounds.items():
        workload = name.split(":")[0]
        expected = product if workload == "matmul" else np.load(folder / f"{workload}:froog:cpu.npy")
        error = np.linalg.norm(np.load(folder / f"{name}.npy") - expected) / np.linalg.norm(expected)
        seconds, hardware = first[name]
        total, host = ([1e3 * each[i] for each in times] for i in (0, 1))
        print(
            f"{name:26} {statistics.median(total):8.3f} ms ({min(total):.3f} to {max(total):.3f}), "
            f"host {statistics.median(host):.3f}, first three calls {seconds:.1f} s, error {error:.1e}, "
            f"on {hardware}",
            flush=True,
        )
    for name, worker in workers.items():
        if name in rounds:
            worker.communicate()
        else:
            worker.kill()


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1] == "work" else main(sys.argv[1:])
