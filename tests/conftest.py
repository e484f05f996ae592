"""Fixtures that run a test on each device, and both eagerly and jitted.

FROOG_TEST_DEVICES=cpu,cuda names the devices to test, and makes a missing one an error. Drivers that only
emulate a GPU compile slowly, and are tested only when it names them.
"""

import os
import signal

import numpy as np
import pytest

import froog
from froog.backends.webgpu import limits
from froog.core import devices

# Idle threads of PyTorch spin, which starves the other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A shell's background job ignores Ctrl-C, and the tests of it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ.setdefault("FROOG_VERIFY", "1")  # check the graph after each of the compiler's passes

# wgpu then refuses any kernel of any test that a Mac would refuse.
limits.CEILINGS["max-storage-buffers-per-shader-stage"] = limits.FEWEST_BINDINGS


def _devices():
    if asked := os.environ.get("FROOG_TEST_DEVICES"):
        return [devices.resolve(name) for name in asked.split(",")]
    present = []
    for kind in devices.MODULES:
        try:
            if kind == "cpu" or devices.get(kind).is_accelerator:
                present.append(kind)
        except devices.DeviceError:
            continue
    return present


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", _devices())


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator: `mode(fn)` is `fn` itself, or `fn` jitted."""
    return froog.jit if request.param == "jit" else lambda fn: fn


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)
