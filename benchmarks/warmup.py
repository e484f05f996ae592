"""What comes before and beside speed, on the CPU: the first call, the compiler's growth, and memory."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.runners import peak_resident_bytes, runner_type
from benchmarks.workloads import workloads


def in_new_process(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    code = f"import json, sys, benchmarks.warmup as w; print(json.dumps(w.{function.__name__}"
    code += "(*json.loads(sys.argv[1]))))"
    command = [sys.executable, "-c", code, json.dumps(arguments)]
    return json.loads(subprocess.check_output(command, cwd=machine.ROOT, env={**os.environ, **environment}))


def first_call_of_b0() -> float:
    import froog

    model, image = froog.models.EfficientNet("b0").eval(), froog.random.normal((1, 3, 224, 224))
    start = time.perf_counter()
    with froog.no_grad():
        froog.jit(model, frozen=True)(image).numpy()
    return time.perf_counter() - start


def first_call(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (in_new_process(first_call_of_b0, FROOG_CACHE=cache) for _ in range(2))
    print(f"B0's first call: {cold:.2f} s from a cold cache, {warm:.2f} s from a warm one")


def compile_gpt(layers: int) -> tuple[int, float, float]:
    """The nodes in a training step, and the seconds for tracing it and for the passes."""
    import numpy as np

    import froog
    from benchmarks.runners.with_froog import training_step
    from froog.compiler.pipeline import compile_graph
    from froog.core import devices
    from froog.jitting.arguments import Arguments
    from froog.jitting.calls import Programs

    model = froog.models.GPT2(vocabulary=64, context=32, width=64, layers=layers, heads=4)
    programs = Programs(training_step(model, froog.optim.Adam(model.parameters())), frozen=False)
    batch = froog.Tensor(np.zeros((4, 32), np.int64)), froog.Tensor(np.zeros(128, np.int64))
    backend, start = devices.get("cpu"), time.perf_counter()
    graph = programs.trace(Arguments(batch, {})).graph
    nodes, traced = len(graph.nodes), time.perf_counter()
    compile_graph(graph, backend)
    return nodes, traced - start, time.perf_counter() - traced


def depth(options: argparse.Namespace) -> None:
    compile_gpt(1)  # imports what the first call needs
    for layers in (options.layers, 10 * options.layers):
        nodes, tracing, passes = compile_gpt(layers)
        print(
            f"GPT step, {layers:>3} layers, {nodes:>6} nodes: tracing {tracing:.2f} s, "
            f"passes {passes:.2f} s, "
            f"{(tracing + passes) / nodes * 1e6:.0f} µs a node"
        )


def write_weights(name: str, folder: str) -> None:
    from benchmarks import reference

    reference.write_weights(workloads("cpu")[name], Path(folder))


def peak_of_steps(library: str, name: str, batch: int, folder: str) -> tuple[int, int]:
    """The process's peak with only the library loaded, and after three steps."""
    workload = workloads("cpu")[name]
    workload = replace(workload, shape=(batch, *workload.shape[1:]), batches=1)
    runner = runner_type(library)(workload, "cpu", len(machine.cores()), Path(folder))
    before, step = peak_resident_bytes(), runner.build()
    inputs = [runner.place(array) for array in workload.inputs()[0]]
    for _ in range(3):
        runner.fetch(step(*inputs))
    return before, peak_resident_bytes()


def memory(options: argparse.Namespace) -> None:
    print(f"{options.workload}: peak MB of the process (and above that after the import)")
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_weights, options.workload, folder)
        for batch in options.batches:
            print(f"  batch {batch:>4}:", end="")
            for library in ("froog", "torch"):
                before, after = in_new_process(peak_of_steps, library, options.workload, batch, folder)
                print(f"  {library} {after / 1e6:>6.0f} ({(after - before) / 1e6:>5.0f})", end="")
            print(flush=True)


def main() -> None:
    # Memory comes before depth, since a child's peak starts from its parent's size.
    parts = {"first-call": first_call, "memory": memory, "depth": depth}
    trainings = [name for name, each in workloads("cpu").items() if each.task == "train"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.warmup", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--layers", type=int, default=4, help="of the shallow GPT")
    parser.add_argument("--workload", choices=trainings, default="resnet18-train", help="for memory")
    parser.add_argument("--batches", nargs="+", type=int, default=[8, 16, 32], help="for memory")
    options = parser.parse_args()
    for name, part in parts.items():
        if name in options.only:
            part(options)


if __name__ == "__main__":
    main()
