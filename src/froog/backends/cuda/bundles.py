"""Many cellwise kernels in one launch: all of an optimizer's updates, or the casts of all weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from froog.backends.gpu import skeletons
from froog.backends.gpu.bundles import is_cellwise, joins
from froog.backends.gpu.launch import Launch, Target
from froog.compiler.memory import lifetimes
from froog.compiler.plan import Kernel, Plan, Storage

_EXTRA_BYTES = 1 << 20
_MOST_WORDS = 4000  # of 8 bytes; a kernel's arguments may take 32,764 bytes
_OTHER_WORDS = 5  # for each launch, beside its buffers and sizes: see `dialect.kernel`
_MOST_BODIES = 24  # one thread compiles them all


def hoist(plan: Plan) -> Plan:
    """Run first, and so together, the cellwise kernels that only prepare inputs, as long as that hardly
    raises the peak of memory. In training a weight's cast does not, since the backward pass needs it."""
    inputs, outputs = ({view.storage for view in views} for views in (plan.inputs, plan.outputs))
    writers = Counter(storage for step in plan.steps for storage in step.writes())
    in_use = np.zeros(len(plan.steps), np.int64)  # bytes of the arena, during each step
    for storage, (birth, death) in lifetimes(plan.steps).items():
        if storage in writers and storage not in outputs:
            in_use[birth : death + 1] += storage.nbytes
    limit, first = in_use.max(initial=0) + _EXTRA_BYTES, set()
    moved: set[Storage] = set()
    for time, step in enumerate(plan.steps):
        if is_cellwise(step) and step.kind == "map" and inputs.issuperset(step.reads()):
            nbytes = sum(x.nbytes for x in step.writes() if x not in moved)
            is_alone = all((writers[x] == 1 or x in joins(step)) and x not in outputs for x in step.writes())
            if is_alone and in_use[:time].max(initial=0) + nbytes <= limit:
                in_use[:time] += nbytes
                first.add(step)
                moved.update(step.writes())
    return replace(plan, steps=sorted(plan.steps, key=lambda step: step not in first))


def launches(run: Sequence[Kernel], target: Target, generic: bool) -> Iterator[list[Launch]]:
    """As many at a time as one kernel can take. Those that differ only in their sizes share one body."""
    made = [launch for kernel in run for launch in skeletons.launches(kernel, target, generic=True)]
    users = Counter(launch.body for launch in made)
    part: list[Launch] = []
    words = 0
    for kernel, launch in zip(run, made, strict=True):
        if not generic and users[launch.body] == 1:
            (launch,) = skeletons.launches(kernel, target)
        needed = len(launch.buffers) + len(launch.sizes) + _OTHER_WORDS
        if words + needed > _MOST_WORDS or len({x.body for x in (*part, launch)}) > _MOST_BODIES:
            yield part
            part, words = [], 0
        part.append(launch)
        words += needed
    yield part
