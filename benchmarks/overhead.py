"""What froog adds to NumPy: for a small eager operation with its graph, and for the import."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys

import numpy as np

import froog
from benchmarks.timing import in_turns


def import_seconds(module: str) -> float:
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    a, b = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
    x, y, jitted = froog.Tensor(a), froog.Tensor(b), froog.jit(lambda x, y: x + y)
    pairs = {
        "x + y": (lambda: x + y, lambda: a + b),
        "x * 2": (lambda: x * 2, lambda: a * 2),
        "x @ y": (lambda: x @ y, lambda: a @ b),
        "exp(x)": (lambda: froog.exp(x), lambda: np.exp(a)),
        "x.sum(axis=0)": (lambda: x.sum(axis=0), lambda: a.sum(axis=0)),
        "x.reshape(64)": (lambda: x.reshape(64), lambda: a.reshape(64)),
        "x[1]": (lambda: x[1], lambda: a[1]),
        "jitted x + y": (lambda: jitted(x, y), lambda: a + b),
    }
    print(f"{'8×8, float32':<16}{'froog µs':>10}{'NumPy µs':>10}{'added µs':>10}")
    for name, pair in pairs.items():
        np.testing.assert_allclose(pair[0]().numpy(), pair[1](), rtol=1e-5, atol=1e-5)
        ours, numpys = (seconds * 1e6 for seconds in in_turns(pair, rounds, 0.02))
        print(f"{name:<16}{ours:>10.2f}{numpys:>10.2f}{ours - numpys:>10.2f}")

    import_seconds("froog")  # writes the byte code
    imports = [(import_seconds("froog"), import_seconds("numpy")) for _ in range(rounds)]
    ours, numpys = map(statistics.median, zip(*imports))
    print(f"import froog {ours * 1e3:.0f} ms, import numpy {numpys * 1e3:.0f} ms: {ours / numpys:.2f}×")


if __name__ == "__main__":
    main()
