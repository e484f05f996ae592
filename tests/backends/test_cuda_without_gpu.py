"""The parts of the CUDA back end that any machine can check."""

import ctypes
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from support import need

import froog
from froog.backends import cuda
from froog.backends.gpu import bundles
from froog.compiler.plan import Storage, View
from froog.core.devices import DeviceError

need("cuda.bindings")

from froog.backends.cuda import blas, operations  # noqa: E402

SLOWEST = "(tensor_cores or quantized_matrix or long_rows or grouped_heads or cut_into_patches)"


@pytest.mark.parametrize(
    "chosen", [f"not {SLOWEST}", pytest.param(SLOWEST, marks=pytest.mark.thorough)], ids=["most", "slowest"]
)
def test_kernels_compile_for_gpus_and_run_on_an_emulated_one(chosen):
    tests = Path(__file__).parents[1]
    path = os.pathsep.join(filter(None, [str(tests), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "cuda_emulator", tests / "backends/test_cuda.py"]
    # To save time, only one case of the tests that take longest here.
    command += [
        "-k",
        f"{chosen} and not (packed_inputs and eager or colours and not 65 or each_type and not bfloat16)",
    ]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def test_a_missing_driver_is_named(monkeypatch):
    def refuse(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", refuse)
    with pytest.raises(DeviceError, match="no NVIDIA driver.*`cuda` extra"):
        cuda.open_device("cuda", 0)


def test_missing_bindings_are_named(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(DeviceError, match="bindings are missing.*`cuda` extra"):
        cuda.open_device("cuda", 0)


def test_kernels_share_a_launch_exactly_until_their_memory_conflicts():
    draw = random.Random(0)

    def storage():
        slot = draw.choice([None, None, draw.randrange(12)])
        return Storage(4, froog.uint8, slot, draw.randrange(60) if slot is None else 0)

    def overlap(a, b):
        return a.slot == b.slot and abs(a.offset - b.offset) < 4

    def conflict(one, other):
        pairs = (one, other), (other, one)
        return any(overlap(a, b) for x, y in pairs for a in x.writes() for b in y.reads() + y.writes())

    steps = [operations.copying(View(storage(), (4,), (1,)), storage()) for _ in range(1000)]
    runs = bundles.independent_runs(steps)
    assert [step for run in runs for step in run] == steps
    for run in runs:
        assert not any(conflict(step, earlier) for at, step in enumerate(run) for earlier in run[:at])
    for run, (following, *_) in zip(runs, runs[1:]):
        assert any(conflict(following, step) for step in run)


@pytest.mark.parametrize(
    ("shape", "strides", "wanted"),
    [
        ((3, 5), (8, 1), (5, 3, 8, False, 1, 0)),
        ((3, 5), (1, 3), (3, 5, 3, True, 1, 0)),
        ((2, 4, 3, 5), (60, 15, 5, 1), (5, 3, 5, False, 8, 15)),
        ((4, 3, 5), (0, 5, 1), (5, 3, 5, False, 4, 0)),
        ((2, 4, 3, 5), (0, 15, 5, 1), None),
        ((3, 5), (0, 1), None),
        ((3, 5), (-5, 1), None),
        ((3, 5), (10, 2), None),
    ],
)
def test_which_strides_cublas_takes(shape, strides, wanted):
    assert blas.as_matrix(shape, strides) == wanted
