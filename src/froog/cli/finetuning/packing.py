"""Laying examples end to end in strips of a few sizes, so that little is padded and little compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from froog.cli.finetuning.examples import Example

Batch = Sequence[Example]

IGNORED = -100  # a target that cross_entropy leaves out
_ROUND = 32  # sizes are multiples of this
_SAMPLED_BATCHES = 32
# Costs, in tokens: of reading the weights once more, and of compiling for one more size.
_STRIP_COST, _SIZE_COST = 32, 2000


@dataclass
class Strip:
    size: int
    used: int = 0
    examples: list[Example] = field(default_factory=list)


class Packer:
    """Chooses sizes for all the `batches` that will come. The usual strip holds at most `most` tokens."""

    def __init__(self, batches: Sequence[Batch], most: int) -> None:
        sample = batches[:: -(-len(batches) // _SAMPLED_BATCHES)]

        def cost(usual: int) -> float:
            sizes = [strip.size for batch in sample for strip in _strips(batch, usual)]
            work = (sum(sizes) + _STRIP_COST * len(sizes)) * len(batches) / len(sample)
            return work + _SIZE_COST * len(set(sizes))

        self.usual = min(range(_ROUND, most + 1, _ROUND), key=cost)
        self.targets: dict[int, int] = {}  # for each size. Only they get logits
        for batch in batches:
            for strip in _strips(batch, self.usual):
                count = sum(example.counted.size for example in strip.examples)
                self.targets[strip.size] = max(self.targets.get(strip.size, 0), count + -count % _ROUND)

    def arrays(self, batch: Batch) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each strip: tokens, positions and examples (3, size); places that count and targets (2, n)."""
        found = []
        for strip in _strips(batch, self.usual):
            tokens, wanted = (
                np.zeros((3, strip.size), np.int64),
                np.zeros((2, self.targets[strip.size]), np.int64),
            )
            wanted[1], start, count = IGNORED, 0, 0
            for number, (ids, counted) in enumerate(strip.examples, 1):
                end = start + len(ids) - 1
                tokens[:2, start:end], tokens[2, start:end] = (ids[:-1], np.arange(end - start)), number
                wanted[:, count : count + counted.size] = start + counted, ids[counted + 1]
                start, count = end, count + counted.size
            found.append((tokens, wanted))
        return found


def _strips(batch: Batch, usual: int) -> list[Strip]:
    """The longest example first, each into the first strip with room. A long one doubles its strip's size."""
    strips: list[Strip] = []
    for example in sorted(batch, key=lambda each: -each.length):
        strip = next((each for each in strips if each.used + example.length <= each.size), None)
        if strip is None:
            strips.append(strip := Strip(usual << ((example.length - 1) // usual).bit_length()))
        strip.examples.append(example)
        strip.used += example.length
    return strips
