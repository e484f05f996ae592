"""A Gaussian process and a Fourier layer beside PyTorch, on the CPU. Ratios are of speed: above 1 is faster.

Results are checked against PyTorch's first. The libraries then take turns in one process.
"""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks import machine, science_workloads, timing

CONTESTS = {  # the workload, and its sizes
    "gp": ("gp", ()),
    "gp-float64": ("gp", (1000, 4, 64)),
    "gp-by-lu": ("gp", (1000, 4, 32, 1)),
    "fourier": ("fourier", ()),
    "fourier-1d": ("fourier", (20, 64, 1, 1024, 16)),
}


def contest(name: str, options: argparse.Namespace) -> None:
    workload, sizes = CONTESTS[name]
    runs = [getattr(science_workloads, workload)(x, *(options.sizes or sizes)) for x in ("froog", "torch")]
    found, expected = ([run() for _ in range(3)][-1] for run in runs)
    if not (error := np.linalg.norm(found - expected) / np.linalg.norm(expected)) < 1e-3:
        raise SystemExit(f"{name}: froog differs from PyTorch by {error:.2g}")
    ours, theirs = timing.in_turns(runs, options.rounds, options.seconds, pause=0.1)
    print(f"{name:<12} {ours * 1e3:>9.1f} {theirs * 1e3:>11.1f} {theirs / ours:>6.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.science", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CONTESTS), default=list(CONTESTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[], help="see science_workloads.py")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each library in each round")
    options = parser.parse_args()
    print(f"{'':<12} {'froog ms':>9} {'PyTorch ms':>11} {'ratio':>7}")
    for name in options.only:
        contest(name, options)
    print(machine.processor())


if __name__ == "__main__":
    main()
