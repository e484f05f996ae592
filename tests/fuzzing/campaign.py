"""Try seeded damage on readers, each attempt under a cap on memory and time."""

import random
import resource
import signal
import traceback
import warnings
from collections import Counter
from pathlib import Path

_MOST_BYTES, _MOST_SECONDS = 1 << 30, 3


class _TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise _TooSlow


def run(attempts, count, *firsts):
    """Each of `attempts` takes a random generator, and returns "loaded" or "refused". They take turns."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, _too_slow)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + _MOST_BYTES, resource.RLIM_INFINITY))
    tally = Counter()
    for seed in (first + number for first in firsts or [0] for number in range(count)):
        name, attempt = list(attempts.items())[seed % len(attempts)]
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        try:
            tally[attempt(random.Random(seed))] += 1
        except (Exception, _TooSlow) as error:
            story = "".join(traceback.format_exception(error, limit=-2, chain=False))
            print(f"seed {seed}, {name}: {story}", flush=True)
            tally["failed"] += 1
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    print(dict(tally))
    return int(tally["failed"] > 0)
