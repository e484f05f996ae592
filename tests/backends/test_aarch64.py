"""The CPU's kernels as an ARM processor runs them: 16-byte vectors, and four of them across a tile."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fuzzing import aarch64
from support import missing

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the emulation is set up for x86 Linux"
)

KERNEL_TESTS = """
import sys, pytest
from fuzzing import aarch64
from froog.core import dtypes
from froog.backends.cpu import native
aarch64.emulate()
assert native.tile_shape(dtypes.float32) == (4, 4)
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", "backends/test_cpu.py", "-k", sys.argv[1]]))
"""


def python(*arguments):
    for tool in (aarch64.COMPILER, aarch64.EMULATOR):
        if not shutil.which(tool):
            missing(f"{tool} is not installed")
    settings = os.environ | {"FROOG_THREADS": "2", "FROOG_CFLAGS": ""}
    line = [sys.executable, *arguments]
    done = subprocess.run(line, cwd=Path(__file__).parents[1], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_products_and_functions():
    chosen = "(convolutions or matrix_products and jit) and (1] or 5] or 1-) or accurate or halves"
    assert " passed" in python("-c", KERNEL_TESTS, chosen)


def test_random_programs():
    found = python("-m", "fuzzing", "--aarch64", "--seeds", "200:230", "--eager", "0", "--no-pytorch")
    assert found.startswith("30 programs")
