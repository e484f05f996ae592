"""Check random programs against NumPy and PyTorch, and print each failure at its smallest."""

import argparse
import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from fuzzing import checks, jobs


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzzing", description=__doc__)
    parser.add_argument("--seeds", default="0:1000", metavar="A:B", help="from A up to B (default 0:1000)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="processes (default 1)")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument(
        "--eager", type=int, default=10, metavar="N", help="run one in N eagerly too; 0 for none"
    )
    parser.add_argument("--buffers", type=int, help="let a kernel use only so many, as on a small GPU")
    parser.add_argument("--no-pytorch", action="store_true")
    parser.add_argument("--sanitize", action="store_true", help="with gcc's AddressSanitizer and UBSan")
    parser.add_argument("--aarch64", action="store_true", help="cross-compiled, under qemu")
    return parser.parse_args()


def _again_with_sanitizers():
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    flags = os.environ.get("FROOG_CFLAGS", "") + " -fsanitize=address,undefined -fno-sanitize-recover=all"
    settings = {"CC": "gcc", "FROOG_CFLAGS": flags, "LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.call([sys.executable, "-m", "fuzzing", *sys.argv[1:]], env=os.environ | settings)


def main():
    options = _arguments()
    if options.sanitize and "ASAN_OPTIONS" not in os.environ:
        return _again_with_sanitizers()
    if options.sanitize and options.jobs == 1:
        os.environ.pop("LD_PRELOAD", None)  # it would slow the compiler
    first, last = map(int, options.seeds.split(":"))
    batches = [range(start, min(start + checks.BATCH, last)) for start in range(first, last, checks.BATCH)]
    job = functools.partial(jobs.check, options, time.time() + options.seconds)
    runs, failed = Counter(), 0
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        os.environ.setdefault("FROOG_CACHE", cache)  # these kernels will never be needed again
        for failures, counts in (map if options.jobs == 1 else pool.map)(job, batches):
            runs, failed = runs + counts, failed + len(failures)
            for failure in failures:
                print(failure, end="\n\n", flush=True)
    done = runs["jit"] + runs["frozen"] + runs["generic"]
    print(f"{done} programs from seed {first} on {options.device}, {failed} failures; runs: {dict(runs)}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
