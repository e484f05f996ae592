"""The layers of a network have the same kernels on other memory, so the text of each is written only once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from froog.backends.cpu.native import Launch
from froog.compiler.plan import Kernel, outline

_MOST = 256


def remembered(write: Callable[..., list[Launch]]) -> Callable[..., list[Launch]]:
    known: dict[Any, list[tuple[Launch, list[int]]]] = {}  # with each buffer's number in the outline

    @functools.wraps(write)
    def launches(kernel: Kernel, *options: Any) -> list[Launch]:
        form, storages = outline(kernel)
        slots, numbers = [x.slot for x in storages], {x: number for number, x in enumerate(storages)}
        key = form, options, *(slot is not None and slots.index(slot) + 1 for slot in slots)  # of twins
        if (found := known.get(key)) is None:
            if len(known) >= _MOST:
                known.clear()
            made = write(kernel, *options)
            found = known[key] = [
                (replace(x, buffers=[]), [numbers[y] for y, _ in x.buffers if y]) for x in made
            ]
        return [replace(launch, buffers=[(storages[i], 0) for i in order]) for launch, order in found]

    return launches
