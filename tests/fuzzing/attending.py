"""Random attention at odd sizes, with every option: a device against the CPU in float64.

`python -m fuzzing.attending DEVICE FIRST LAST` checks those seeds.
"""

import random
import sys
from dataclasses import dataclass

import numpy as np

import froog
from froog.nn import functional as F

TOLERANCES = {"float64": 1e-11, "float32": 3e-5, "float16": 4e-3, "bfloat16": 3e-2}


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    width: int
    dtype: str = "float32"
    mask: tuple | None = None  # its shape
    hides_by: float | None = None  # what the mask adds to hidden scores, unless it is boolean
    causal: bool = False
    window: int | None = None
    offsets: tuple | None = None
    lengths: tuple | None = None
    dropout: float = 0.0
    heads_inside: bool = False  # (B, L, H, D) in memory
    seed: int = 0

    def arrays(self):
        """Queries, keys, values and the result's gradient; then the options."""
        rng = np.random.default_rng(self.seed)
        sizes = [(self.heads, self.queries), (self.key_heads, self.keys)]
        shapes = zip([sizes[0], sizes[1], sizes[1], sizes[0]], [self.depth] * 2 + [self.width] * 2)
        q, k, v, g = (rng.standard_normal((self.batch, *middle, last)) for middle, last in shapes)
        options = {"query_offset": self.offsets, "key_length": self.lengths}
        options = {name: np.array(value) for name, value in options.items() if value}
        for example, length in enumerate(self.lengths or ()):
            k[example, :, max(length, 0) :] = v[example, :, max(length, 0) :] = np.nan
        if self.mask:
            # Squares that are hidden, speckled or untouched, and some rows that see nothing.
            side = rng.choice([50, 128])
            kinds = rng.choice([0, 0.6, 1, 1], (*self.mask[:2], 9, 30))
            chance = kinds[:, :, np.arange(self.mask[2]) // side][..., np.arange(self.mask[3]) // side]
            seen = (rng.random(self.mask) < chance) & (np.arange(self.mask[2]) % 131 != 5)[:, None]
            bias = np.where(seen, rng.standard_normal(self.mask) * (chance < 1), self.hides_by or 0)
            options["attn_mask"] = bias.astype(np.float32) if self.hides_by else seen
        order = (0, 2, 1, 3) if self.heads_inside else (0, 1, 2, 3)
        return [
            x.transpose(order).astype(getattr(froog, self.dtype), order="C") for x in (q, k, v, g)
        ], options

    def both(self, arrays, options):
        def attend(*xs):
            xs = [x.swapaxes(1, 2) if self.heads_inside else x for x in xs]
            rules = {"is_causal": self.causal, "window": self.window, "dropout_p": self.dropout}
            mixed = F.scaled_dot_product_attention(*xs, enable_gqa=True, **rules, **options)
            return mixed.swapaxes(1, 2) if self.heads_inside else mixed

        mixed, pull = froog.vjp(attend, *arrays[:3])
        return mixed, *pull(arrays[3])


def draw(seed, dtypes=("float32", "float32", "float16", "bfloat16"), widths=(1, 7, 16, 24, 64, 83, 136)):
    rng = random.Random(seed)
    pick = rng.choice
    batch, key_heads, depth = pick([1, 2, 3]), pick([1, 2]), pick(widths)
    heads, queries, keys = (
        key_heads * pick([1, 1, 2, 3]),
        pick([1, 3, 33, 128, 201]),
        pick([32, 97, 256, 333]),
    )
    mask = (*(pick([1, size]) for size in (batch, heads, queries)), pick([1, keys, keys, keys]))

    def each(low):
        return pick([None, tuple(rng.randint(low, keys + 2) for _ in range(batch))])

    return Case(
        batch, heads, key_heads, queries, keys, depth, pick([depth, pick(widths)]), pick(dtypes),
        pick([None, mask, mask]), pick([None, None, -np.inf, -1e30]), rng.random() < 0.5,
        pick([None, None, 1, 20, 150]), each(-3), each(-1), pick([0, 0, 0.3]), rng.random() < 0.5, seed,
    )  # fmt: skip


def check(case, device, mode):
    """Returns the function that `mode` made."""
    (arrays, options), function, results = case.arrays(), mode(case.both), []
    for run, place, dtype in (function, device, arrays[0].dtype), (case.both, "cpu", np.float64):
        froog.seed(case.seed)
        tensors = [froog.asarray(x.astype(dtype), device=place) for x in arrays]
        results.append(run(tensors, {name: froog.asarray(x, device=place) for name, x in options.items()}))
    for name, found, wanted in zip(["mixed", "q", "k", "v"], *results, strict=True):
        found, wanted = found.numpy().astype(np.float64), wanted.numpy()
        error = abs(found - wanted).max() / max(1, abs(wanted).max())
        assert error < TOLERANCES[case.dtype], f"{name} is off by {error:.2g} in {case}"
    return function


if __name__ == "__main__":
    device, first, last = sys.argv[1:]
    for seed in range(int(first), int(last)):
        check(draw(seed), device, froog.jit if seed % 3 else lambda function: function)
    print(f"seeds {first} to {last} agree on {device}")
