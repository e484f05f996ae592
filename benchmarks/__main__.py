"""Time froog beside its peers: one process for each, in alternating rounds, from the same weights.

Results are checked against PyTorch first. Spread is the range of the rounds over their median. Ratios are
of speed, so above 1 is faster. Peak memory is the whole process's on the CPU, and the device's on a GPU.
"""

from __future__ import annotations

import argparse
import json
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import machine, report
from benchmarks.contest import Contest
from benchmarks.runners import RUNNERS
from benchmarks.workloads import Workload, workloads


def parse() -> tuple[list[Workload], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(workloads('cpu'))}; matmul for all five"
    )
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add(
        "--peers", nargs="*", choices=list(RUNNERS), default=list(RUNNERS), help="beside froog (default: all)"
    )
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1.0, help="for each library in each round")
    add("--threads", type=int, default=len(machine.cores()), help="(default: the physical cores)")
    add("--json", type=Path, metavar="FILE", help="write all figures here, after each workload")
    add("--explain", action="store_true", help="print froog's kernels")
    add("--cold", action="store_true", help="give every library an empty cache of compiled kernels")
    add("--limit", type=float, default=300, help="seconds that a library may take to start, or for a round")
    add(
        "--start",
        choices=["serial", "workload", "all"],
        help="which processes warm up at once: none (default on the CPU), those of one workload, or all "
        "(default on a GPU). Starting together saves time, but slows the first calls.",
    )
    options = parser.parse_args()
    options.start = options.start or ("serial" if options.device == "cpu" else "all")
    if min(options.rounds, options.seconds, options.threads, options.limit) <= 0:
        parser.error("--rounds, --seconds, --threads and --limit must be above 0")
    known = workloads(options.device)
    chosen = {} if options.workloads else {name: each for name, each in known.items() if each.by_default}
    for name in options.workloads:
        found = {
            each.name: each for each in known.values() if name == each.name or name == each.task == "matmul"
        }
        if not found:
            parser.error(f"unknown workload {name!r}; there are {', '.join(known)}")
        chosen.update(found)
    return list(chosen.values()), options


def prepared(contests: list[Contest], all_at_once: bool) -> Iterator[Contest]:
    if all_at_once:
        list(ThreadPoolExecutor(len(contests)).map(Contest.prepare, contests))
    for contest in contests:
        if not all_at_once:
            contest.prepare()
        yield contest


def main() -> int:
    chosen, options = parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the workers are ended too
    record: dict[str, Any] = {
        "version": 1,
        "command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "device": options.device,
        "hardware": f"{machine.processor()}, {options.threads} threads",
        "workloads": {},
    }
    with tempfile.TemporaryDirectory(prefix="froog-benchmarks-") as folder:
        contests = [Contest(workload, Path(folder, workload.name), options) for workload in chosen]
        try:
            for contest in prepared(contests, options.start == "all"):
                contest.measure()
                print(report.table(contest.workload, contest.results), flush=True)
                for name in ("froog", "froog-eager"):
                    print(contest.results.get(name, {}).get("log", ""), end="")
                print(contest.explain() if options.explain else "", flush=True)
                contest.close()
                record["workloads"][contest.workload.name] = contest.results
                for result in contest.results.values():
                    record["hardware"] = result.pop("hardware", "") or record["hardware"]
                if options.json:
                    options.json.write_text(json.dumps(record, indent=1) + "\n")
        finally:
            for contest in contests:
                contest.close()
    print(f"{record['hardware']}. Ratios are of speed: above 1 is faster.")
    return int(any("froog" not in contest.running() for contest in contests))


if __name__ == "__main__":
    sys.exit(main())
