"""One batch of seeds, as a job that another process can import."""

import time
from collections import Counter

from froog.core import devices
from fuzzing import aarch64, checks, sanitized


def check(options, deadline, seeds):
    if time.time() > deadline:
        return [], Counter()
    if options.sanitize:
        sanitized.separate_storages()
    if options.buffers:
        devices.get(options.device).most_buffers = options.buffers
    if options.aarch64:
        aarch64.emulate()
    return checks.check(seeds, options.device, options.eager, not options.no_pytorch)
