"""Weak scaling on the CPU: ResNet-18's training step on single-threaded ranks, beside PyTorch's DDP on gloo.

All jobs start together from the same weights, and are then timed one at a time, in alternating rounds.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.workloads import LEARNING_RATE, workloads

WORKLOAD = workloads("cpu")["resnet18-train"]
Rank = tuple[Callable[[], float], Callable[[], Any]]  # its step, which gives the loss, and a barrier


def batch_of(rank: int, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    rng, shape = np.random.default_rng(rank), (options.batch, 3, options.side, options.side)
    return rng.standard_normal(shape, np.float32), rng.integers(1000, size=options.batch)


def froog_rank(rank: int, ranks: int, folder: Path, options: argparse.Namespace) -> Rank:
    import froog
    from benchmarks.runners.with_froog import training_step

    with froog.nn.init._skipped():
        model = froog.models.ResNet(18)
    model.load_state_dict(dict(np.load(folder / "weights.npz")))
    optimizer = froog.distributed.DataParallel(froog.optim.Adam(model.parameters(), LEARNING_RATE), model)
    step = froog.jit(training_step(model, optimizer))
    x, y = (froog.Tensor(array, requires_grad=False) for array in batch_of(rank, options))
    return lambda: step(x, y).item(), froog.distributed.barrier


def torch_rank(rank: int, ranks: int, folder: Path, options: argparse.Namespace) -> Rank:
    import torch

    from benchmarks import twins

    store = (folder / f"meeting-{ranks}").as_uri()
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    model: Any = twins.ResNet(18)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in np.load(folder / "weights.npz").items()})
    model = torch.nn.parallel.DistributedDataParallel(
        model.to(memory_format=torch.channels_last), broadcast_buffers=False, gradient_as_bucket_view=True
    )
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    x, y = map(torch.from_numpy, batch_of(rank, options))
    x = x.to(memory_format=torch.channels_last)

    def step() -> float:
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, torch.distributed.barrier


LIBRARIES = {"froog": froog_rank, "torch": torch_rank}


def serve(options: argparse.Namespace) -> None:
    """One rank. The first prints two losses, and then the seconds of a step for each line on its input."""
    library, ranks, folder = options.serve
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK", 0))
    step, barrier = LIBRARIES[library](rank, int(ranks), Path(folder), options)
    answer: Any = [step(), step()]
    while True:
        barrier()
        if rank == 0:
            print(json.dumps(answer), flush=True)
            if not sys.stdin.readline():
                os._exit(1)  # which makes the launcher end the others
        barrier()
        start = time.perf_counter()
        step()
        barrier()
        answer = time.perf_counter() - start


def launch(library: str, ranks: int, folder: str, options: argparse.Namespace) -> subprocess.Popen[str]:
    command = [options.mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.scaling"]
    command += [f"--batch={options.batch}", f"--side={options.side}", "--serve", library, str(ranks), folder]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": loopback, **os.environ, **machine.thread_limits(1)}
    environment["PYTHONWARNINGS"] = "ignore::FutureWarning"  # or every rank would repeat them
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, cwd=machine.ROOT)


def ask(job: Any, for_a_step: bool) -> Any:
    """None if the job has failed. It has said why on stderr."""
    with contextlib.suppress(BrokenPipeError):
        if for_a_step:
            print(file=job.stdin, flush=True)
        return next((json.loads(line) for line in job.stdout if line[0] in "[0123456789"), None)
    return None


def measure(jobs: dict[tuple[str, int], Any], end: float, rounds: int) -> dict[tuple[str, int], list[float]]:
    losses = {key: ask(job, for_a_step=False) for key, job in jobs.items()}
    for (_, ranks), found in losses.items():
        expected = losses["torch", ranks]
        if found and expected and not WORKLOAD.error(np.array(found), np.array(expected)) < 0.02:
            raise SystemExit(f"with {ranks} ranks the losses are {found}, but PyTorch's are {expected}")
    times: dict[tuple[str, int], list[float]] = {key: [] for key in jobs if losses[key]}
    for number in range(rounds):
        start = time.monotonic()
        for key in list(times)[:: -1 if number % 2 else 1]:
            times[key] += filter(None, [ask(jobs[key], for_a_step=True)])
        if 2 * time.monotonic() - start > end:
            break
    return {key: found for key, found in times.items() if found}


def report(times: dict[tuple[str, int], list[float]], options: argparse.Namespace) -> None:
    print(f"ResNet-18, {options.batch} images of {options.side}×{options.side} for each rank")
    print(f"{machine.processor()}, {len(machine.cores())} physical cores")
    print(f"{'ranks':>5} {'':<6}{'step ms':>9}{'spread':>8}{'steps':>7}{'images/s':>10}{'efficiency':>12}")
    for ranks in options.ranks:
        for library in LIBRARIES:
            if not (found := times.get((library, ranks))):
                print(f"{ranks:>5} {library:<6} FAILED")
                continue
            median, alone = statistics.median(found), times.get((library, 1))
            efficiency = f"{statistics.median(alone) / median:.0%}" if alone else "-"
            print(
                f"{ranks:>5} {library:<6}{median * 1e3:>9.0f}{(max(found) - min(found)) / median:>8.0%}"
                f"{len(found):>7}{ranks * options.batch / median:>10.1f}{efficiency:>12}"
            )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2, 4, 8])
    parser.add_argument("--batch", type=int, default=16, help="for each rank")
    parser.add_argument("--side", type=int, default=224, help="of the images")
    parser.add_argument("--rounds", type=int, default=5, help="at most")
    parser.add_argument("--seconds", type=float, default=55, help="no further round is to end after this")
    parser.add_argument("--limit", type=float, default=300, help="seconds after which all jobs are ended")
    parser.add_argument("--mpiexec", default=shutil.which("mpiexec"))
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    end = time.monotonic() + options.seconds
    if options.serve:
        serve(options)
    if not options.mpiexec:
        parser.error("there is no mpiexec on the PATH; `pip install mpich` brings one")
    from benchmarks import reference

    with tempfile.TemporaryDirectory(prefix="froog-scaling-") as folder:
        reference.write_weights(WORKLOAD, Path(folder))
        jobs = {(name, n): launch(name, n, folder, options) for n in options.ranks for name in LIBRARIES}
        watchdog = threading.Timer(options.limit, lambda: [job.terminate() for job in jobs.values()])
        watchdog.start()
        try:
            times = measure(jobs, end, options.rounds)
        finally:
            watchdog.cancel()
            for job in jobs.values():
                job.terminate()
            for job in jobs.values():
                job.wait()
    report(times, options)
    return int(len(times) < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
