import json
import os
import subprocess
import sys
from pathlib import Path

from support import need

# Stands in for a peer whose results are wrong.
WRONG_JAX = """
import numpy
__version__ = "0"
Array = object
class Result(numpy.ndarray):
    def block_until_ready(self): pass
def jit(function):
    return lambda a, b: (a @ b * 1.01).view(Result)
"""


def test_a_missing_peer_and_a_wrong_one_are_reported_and_the_rest_go_on(tmp_path):
    need("torch")
    (tmp_path / "jax.py").write_text(WRONG_JAX)
    (tmp_path / "tinygrad.py").write_text("raise ModuleNotFoundError('no tinygrad here')")
    options = ["--peers", "jax", "tinygrad", "--rounds=2", "--seconds=0.01", "--threads=1"]
    subprocess.run(
        [sys.executable, "-m", "benchmarks", "mlp", "matmul-tall", *options, "--json", tmp_path / "out.json"],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        check=True,
    )
    found = json.loads((tmp_path / "out.json").read_text())["workloads"]
    assert "no tinygrad here" in found["mlp"]["tinygrad"]["failure"]
    assert "wrong result" in found["matmul-tall"]["jax"]["failure"]
    for results in found.values():
        assert len(results["froog"]["rounds"]) == 2 and results["froog"]["error"] < 1e-3


def test_the_science_workloads_agree_with_pytorch():
    need("torch")
    command = [sys.executable, "-m", "benchmarks.science", "--only=gp", "--sizes=100", "--rounds=1"]
    assert "×" in subprocess.check_output(command, cwd=Path(__file__).parents[1], encoding="utf-8")
