"""What the C code and the NumPy code exchange."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

BINS = 256
MISSING = BINS - 1  # the bin of NaN
WEIGHT, COUNT, PULL = range(3)  # the sums over a set of rows; there is one PULL for each output
NOISE = 4e-15  # a gain that is a smaller share of its score than this is rounding

# In both, the children of a node are `left` and `left + 1`, and a leaf has `left` at zero.
# A node of a growing tree holds `rows[begin:end]`, and sends the bins up to `bin` to the left.
# For a categorical feature it sends those in `left_set`, which has a bit for each bin, from the lowest on.
NODE = np.dtype(
    [("gain", "f8")]
    + [(name, "i4") for name in ("feature", "bin", "missing_left", "left", "begin", "end", "depth", "slot")]
    + [("left_set", "u1", BINS // 8)]
)
# A node of a finished tree sends the values up to `threshold` to the left. With NaN, it goes by its set.
FORK = np.dtype([("threshold", "f8"), ("feature", "i4"), ("left", "i4"), ("missing_left", "i4")], align=True)


@dataclass(frozen=True)
class Rules:
    """The limits on a tree's growth."""

    max_leaves: int
    max_depth: int
    max_features: int  # drawn anew for each node
    min_split: int  # rows in a node that is split
    min_leaf: int  # rows in a leaf
    best_first: bool  # split the node with the largest gain next, rather than the newest
    min_weight: float = 0.0  # a leaf has more than this
    l2: float = 0.0
    min_category: int = 1  # rows; a category with fewer in a node counts as average there
