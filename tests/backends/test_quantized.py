"""The kernels for quantised matrices and for few tokens, against NumPy on the `gguf` package's values."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzzing import aarch64
from quantized_support import KINDS, random_weight, relative_error
from support import missing

import froog
from froog import nn
from froog.backends.cpu import toolchain
from froog.core import devices
from froog.nn import functional as F


def seen_by(device, x):
    """The CPU rounds each block of 32 inputs to bytes."""
    if device != "cpu":
        return x.astype(np.float64)
    blocks = x.reshape(-1, 32)
    peak = np.abs(blocks).max(1, keepdims=True)
    return (np.rint(blocks * (np.float32(127) / peak)) * peak.astype(np.float64) / 127).reshape(x.shape)


def normal(*shape):
    return np.random.randn(*shape).astype(np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(kind, device):
    weight, values = random_weight(kind, 105, 768)
    weight.to(device)
    one, many = normal(1, 768), normal(67, 768)
    run = froog.jit(lambda *xs: [weight.dequantize(), *(F.linear(x, weight) for x in xs)])
    whole, *results = run(*(froog.asarray(x, device=device) for x in (one, many)))
    assert relative_error(whole, values) < 1e-7
    for x, y in zip((one, many), results):
        assert relative_error(y, seen_by(device, x) @ values.T) < 1e-4


@pytest.mark.parametrize("kind", ["Q4_1", "Q5_0", "Q8_0", "Q6_K"])
def test_the_largest_codes_and_inputs_do_not_overflow(kind):
    raw = random_weight(kind, 272, 256)[0]._panels.numpy()
    weight = nn.QuantizedWeight(kind, (272, 256))
    layout = weight._layout
    raw.reshape(-1, layout.span_words, 16)[:, layout.header_words :] = 0xFFFFFFFF
    weight._panels.data[...] = raw
    x = np.repeat(np.float32([[1], [-1]]), 256, 1)
    y = froog.jit(lambda x: F.linear(x, weight))(froog.asarray(x))
    assert relative_error(y, x @ weight.dequantize().numpy().T.astype(np.float64)) < 1e-5


@pytest.mark.parametrize("tokens, dtype, error", [(1, "bfloat16", 1e-2), (6, "float32", 1e-4)])
def test_products_of_one_input_share_a_kernel(tokens, dtype, error, device, capsys):
    weights, values = zip(*(random_weight("Q4_0", rows, 1120, rows) for rows in (112, 64, 80)))
    for weight in weights:
        weight.to(device).to(dtype)
    x = froog.asarray(normal(tokens, 1120), device=device).astype(dtype)
    run = froog.jit(lambda x: [F.linear(x, weight) * 2 for weight in weights])
    for y, matrix in zip(run(x), values):
        assert relative_error(y, 2 * seen_by(device, x.astype("float32").numpy()) @ matrix.T) < error
    run.explain(x)
    assert capsys.readouterr().out.count("quantized_product" if device == "cpu" else "matrix_vector") == 1


@pytest.mark.parametrize("tokens, dtype, error", [(1, "bfloat16", 1e-2), (3, "float32", 1e-5)])
def test_few_tokens_and_float_matrices(tokens, dtype, error, device):
    layers = nn.ModuleList([nn.Linear(1032, rows) for rows in (70, 129, 64)] + [nn.Linear(1032, 1032)])
    layers.to(device).to(dtype)
    x = froog.asarray(normal(tokens, 1032), device=device).astype(dtype)

    def run(x, linear):
        x = linear(layers[3], x) + x
        return [linear(layer, x) for layer in layers[:3]]

    def exact(tensor):
        return tensor.numpy().astype(np.float64)

    found = froog.jit(lambda x: run(x, lambda layer, x: layer(x)))(x)
    for y, expected in zip(
        found, run(exact(x), lambda layer, x: x @ exact(layer.weight).T + exact(layer.bias))
    ):
        assert relative_error(y, expected) < error


@pytest.mark.parametrize("bits, tokens", [(None, 3), (4, 1)])
def test_a_gate(bits, tokens, device, capsys):
    layers = nn.ModuleList([nn.Linear(512, 144, bias=False) for _ in range(2)])
    layers = (nn.quantize(layers, bits) if bits else layers).to(device)
    x = normal(tokens, 512)
    run = froog.jit(lambda x: F.silu(layers[0](x)) * layers[1](x))
    found = run(froog.asarray(x, device=device))
    run.explain()
    assert device == "cpu" or "1 kernels" in capsys.readouterr().out
    x = seen_by(device, x) if bits else x
    gate, up = (x @ (layer.weight[:]).numpy().T for layer in layers)
    assert relative_error(found, gate / (1 + np.exp(-gate)) * up) < 1e-4


def test_epilogue_and_gradient(device, mode):
    weight, values = random_weight("Q4_K", 150, 512)
    weight.to(device)
    x, bias, g = normal(3, 512), normal(150), normal(3, 150)

    @mode
    def run(x, bias, g):
        y, pull = froog.vjp(lambda x: F.linear(x, weight, bias) * 3, x)
        return y, *pull(g)

    y, dx = run(*(froog.asarray(part, device=device) for part in (x, bias, g)))
    assert relative_error(y, (seen_by(device, x) @ values.T + bias) * 3) < 1e-4
    assert relative_error(dx, 3 * g @ values) < 1e-5


def test_zeros_and_nan_stay_with_their_token(device):
    weight = random_weight("Q4_0", 144, 512)[0].to(device)
    x = normal(3, 512)
    x[0], x[1, 70] = 0, np.nan
    y = F.linear(froog.asarray(x, device=device), weight).numpy()
    assert not y[0].any() and np.isnan(y[1]).all() and np.isfinite(y[2]).all()


@pytest.mark.parametrize("name, kind", [("opencl", "Q5_K"), ("webgpu", "Q4_0")])
def test_drivers_that_may_be_emulated(name, kind, capsys):
    """They compile too slowly for all of the above."""
    try:
        devices.get(name)
    except devices.DeviceError as error:
        missing(str(error))
    test_every_kind(kind, name)
    test_a_gate(None, 3, name, capsys)


OTHER_PROCESSOR = """
import sys, pytest
from fuzzing import aarch64
if sys.argv[1] == "arm":
    aarch64.emulate()
chosen = "every_kind and (Q4_K or Q8_0 or Q6_K) or overflow and (Q8_0 or Q6_K)"
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", "backends/test_quantized.py", "-k", chosen]))
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="set up for x86 Linux")
@pytest.mark.parametrize(
    "family, flags",
    [("avx2", "-march=haswell"), ("sse2", "-march=x86-64"), ("arm", ""), ("arm", "-march=armv8.2-a+dotprod")],
)
def test_other_processors(family, flags):
    if family == "arm" and not (shutil.which(aarch64.COMPILER) and shutil.which(aarch64.EMULATOR)):
        missing(f"{aarch64.COMPILER} or {aarch64.EMULATOR} is not installed")
    if family != "arm" and family not in toolchain.processor()[1]:
        pytest.skip(f"this processor has no {family}")
    settings = os.environ | {"FROOG_CFLAGS": flags, "FROOG_TEST_DEVICES": "cpu"}
    line = [sys.executable, "-c", OTHER_PROCESSOR, family]
    done = subprocess.run(line, cwd=Path(__file__).parents[1], env=settings, capture_output=True, text=True)
    assert done.returncode == 0 and "5 passed" in done.stdout, done.stdout + done.stderr
