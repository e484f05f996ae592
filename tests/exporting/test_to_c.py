"""Exported C builds without warnings, for any processor, and gives froog's results."""

import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from export_support import assert_same, built, check_c, compile_c, eager, looping
from support import missing

import froog
from froog import models, nn
from froog.nn import functional as F

ON_X86 = platform.machine() in ("x86_64", "AMD64")


def normal(*shape, dtype=np.float32):
    return np.random.randn(*shape).astype(dtype)


class Mixture(nn.Module):
    """Needs every library of hand-written kernels."""

    def __init__(self):
        self.images = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.Conv2d(16, 20, 3), nn.Conv2d(20, 20, 3, groups=20)
        )
        self.encoder = nn.TransformerEncoderLayer(20, 2, 24, batch_first=True)
        self.wide = nn.quantize(nn.Linear(64, 1040))

    def forward(self, x):
        y = self.encoder(self.images(x).flatten(2).mT)[0].T
        return y, self.wide(y).mean(1), y[0].argsort(), y.astype("float16") > 0


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    froog.seed(0)
    model, x, source = Mixture().eval(), normal(1, 3, 25, 25), tmp_path_factory.mktemp("c") / "net.c"
    froog.export(model, (x,), source)
    return source, x, eager(froog.jit(model), x)


@pytest.mark.parametrize(
    ("compiler", "flags"), [("gcc", "-O2 -std=c11 -march=native" if ON_X86 else "-O2"), ("clang", "-O1")]
)
def test_compilers(compiler, flags, mixture):
    source, x, wanted = mixture
    found = [np.empty(y.shape, y.dtype) for y in wanted]
    assert built(source, *flags.split(), compiler=compiler)(x, *found) == 0
    assert_same(found, wanted, 1e-3)


def test_aarch64(mixture):
    source, x, wanted = mixture
    if not shutil.which("qemu-aarch64"):
        missing("qemu-aarch64 is not installed")
    (main := source.with_name("main.c")).write_text("""
        #include <stdio.h>
        #include "net.h"
        float x[NET_INPUT0_SIZE], y[NET_OUTPUT0_SIZE], means[NET_OUTPUT1_SIZE];
        int64_t order[NET_OUTPUT2_SIZE];
        bool signs[NET_OUTPUT3_SIZE];
        int main(void) {
          if (!fread(x, sizeof x, 1, stdin) || net(x, y, means, order, signs)) return 1;
          return !fwrite(y, sizeof y, 1, stdout) || !fwrite(means, sizeof means, 1, stdout);
        }
    """)
    compile_c("-O1", "-static", main, source, "-o", main.with_suffix(""), compiler="aarch64-linux-gnu-gcc")
    output = subprocess.run(
        ["qemu-aarch64", main.with_suffix("")], input=x.tobytes(), capture_output=True
    ).stdout
    assert_same([np.frombuffer(output, np.float32)], [np.append(wanted[0], wanted[1])], 1e-3)


def test_it_needs_only_libm_and_shares_no_names(tmp_path):
    froog.export(models.ConvNet(), (normal(1, 1, 28, 28),), tmp_path / "conv.c")  # as a kernel is called
    compile_c("-O0", "-c", tmp_path / "conv.c", "-o", tmp_path / "conv.o")
    symbols = subprocess.run(["nm", "-g", tmp_path / "conv.o"], capture_output=True, text=True).stdout
    assert re.findall(r" [A-TV-Z] (\w+)", symbols) == ["conv"]
    assert not re.search("alloc|pthread|free", symbols)


def test_threads_if_asked_for(tmp_path):
    model, x = nn.Sequential(nn.Linear(300, 400), nn.GELU()), normal(200, 300)
    run, wanted = check_c(model, [x], tmp_path, "-O1", "-pthread", "-std=c11", threads=3), eager(model, x)
    results = [np.empty_like(wanted[0]) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda y: run(x, y), results))
    assert_same(results, wanted * 4)


def test_loops_and_branches(tmp_path):
    check_c(looping, [normal(6, 3)], tmp_path)


def test_types_and_results_that_need_no_work(tmp_path):
    weight = nn.Parameter([1.0, 2.0])

    def work(a, b, c, unused):
        return a, a, weight, weight * 2, a[:0], b // 3, b.T, c & (a > 0), a.astype("bfloat16"), froog.ones(2)

    check_c(
        work, [normal(3, dtype=float), np.int8([[-128, 7], [1, 2]]), np.array([True]), normal(1)], tmp_path
    )


def test_complex_arrays_are_pairs(tmp_path):
    turn = froog.Tensor(np.complex64([1j, 2 - 1j]))
    check_c(lambda z: ((z * turn).exp(), abs(z)), [normal(3, 4).view(np.complex64)], tmp_path)


def test_a_bad_index_or_pointer_gives_an_error_code(tmp_path):
    table = nn.Embedding(5, 3)
    run, y = check_c(lambda i: F.relu(table(i)), [np.array([4, 0])], tmp_path), np.empty((2, 3), np.float32)
    assert [run(np.array([0, i]), y) for i in (5, -1, 2**40, 1)] == [1, 1, 1, 0]
    assert run(None, y) == 2


def test_names_stay_text(tmp_path):
    odd = "*/\n#error ??/\\"
    froog.export(lambda x: {odd: x[odd] + 1}, ({odd: normal(2)},), tmp_path / '2 "nets".c')
    assert "int net_2__nets_(const float *input0, float *output0);" in (tmp_path / '2 "nets".h').read_text()
    compile_c("-fsyntax-only", tmp_path / '2 "nets".c', tmp_path / '2 "nets".h')
    for name in "int", "main", "exp", "Job":
        with pytest.raises(ValueError, match="already means something in C"):
            froog.export(froog.exp, (normal(2),), tmp_path / f"{name}.c")
