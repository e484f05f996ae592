"""Press Ctrl-C at a chosen moment of a call, so that a test need not hope for a timer to hit it.

Python delivers a signal when a function starts or resumes, after a call into C, and when a loop turns.
A profiler sees the first two.
"""

import gc
import signal
import sys


def _watch(function, notice):
    def profile(frame, event, _):
        if event in ("call", "c_return") and frame.f_code is not _watch.__code__:
            notice(frame)

    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # finalizers would come at other moments in each run
    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.set_threshold(*thresholds)


def _place(frame):
    """Three frames deep, since contextlib puts two between a block and its generator."""
    frames = frame, frame.f_back, frame.f_back.f_back
    return tuple((x.f_code.co_filename, x.f_code.co_name, x.f_lasti) for x in frames)


def places_in(function):
    """Where a call of `function` can be interrupted."""
    places = {}
    _watch(function, lambda frame: places.setdefault(_place(frame)))
    return list(places)


def interrupt(function, place):
    """Call `function`, with Ctrl-C when it first gets to `place`. Returns the exception, if one came out."""

    def notice(frame):
        if _place(frame) == place:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    try:
        _watch(function, notice)
    except KeyboardInterrupt as interruption:
        return interruption
    return None
