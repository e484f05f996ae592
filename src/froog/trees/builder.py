"""The histogram tree builder that forests and boosting share.

Each row has a pull and a weight, and a leaf's value is the ratio of their sums. With a gradient and a
curvature that is Newton's step; with weight × target it is the mean; with one pull for each class it is the
shares of the classes, and the gain is Gini's.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from froog.backends.cpu import Cpu
from froog.core import devices
from froog.trees import reference
from froog.trees.layout import BINS, FORK, MISSING, PULL, WEIGHT, Rules

_SAMPLE = 200_000  # rows that decide the edges of the bins
_BETWEEN_CODES = np.arange(MISSING - 1) + 0.5  # each category has a bin of its own
_CHUNK = 2**21  # values that are turned to float64 at a time


def _loops() -> Any:
    if not cast(Cpu, devices.get("cpu")).can_compile():
        return reference
    from froog.trees import compiled

    return compiled


def _chunks(x: np.ndarray, rows: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray]]:
    step = max(1, _CHUNK // x.shape[1])
    for start in range(0, len(x if rows is None else rows), step):
        part = slice(start, start + step)
        yield part, np.require(x[part if rows is None else rows[part]], np.float64, ["C", "A"])


def _edges(column: np.ndarray, weight: np.ndarray | None, most: int) -> np.ndarray:
    """Where to cut a column into at most `most` bins of about equal weight."""
    order = None if weight is None else np.argsort(column, kind="stable")
    ordered = np.sort(column) if order is None else column[order]
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    lasts = np.flatnonzero(ordered[1:] != ordered[:-1])  # of each run of equal values
    if len(lasts) >= most:
        below = np.arange(1, len(ordered) + 1) if weight is None else np.cumsum(weight[order][: len(ordered)])
        chosen = np.searchsorted(below[lasts], below[-1] * np.arange(1, most) / most)
        lasts = lasts[np.unique(np.minimum(chosen, len(lasts) - 1))]
    low, high = ordered[lasts].astype(np.float64), ordered[lasts + 1].astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)  # neighbouring floats and infinities have no middle


class Table:
    """Some `rows` of `x`, with each value replaced by the number of its bin."""

    def __init__(
        self,
        x: np.ndarray,
        rows: np.ndarray,
        weight: np.ndarray,
        max_bins: int,
        categorical: Collection[int],
        random: np.random.Generator,
        threads: int,
    ) -> None:
        sample = np.sort(random.choice(rows, _SAMPLE, replace=False)) if len(rows) > _SAMPLE else rows
        uneven = weight[sample] if np.ptp(weight[sample]) else None
        self.is_categorical = np.isin(range(x.shape[1]), [*categorical])
        self.edges = np.full((x.shape[1], BINS), np.inf)
        for first in range(0, x.shape[1], 8):  # columns that share cache lines are fetched together
            for feature, column in enumerate(x[sample, first : first + 8].T, first):
                edges = _BETWEEN_CODES if feature in categorical else _edges(column, uneven, max_bins)
                self.edges[feature, : len(edges)] = edges
        self.bins = np.empty((len(rows), x.shape[1]), np.uint8)
        self.by_column = np.empty(self.bins.shape[::-1], np.uint8)
        for part, values in _chunks(x, rows):
            _loops().to_bins(values, self.edges, self.bins[part], threads)
            self.by_column[:, part] = self.bins[part].T


@dataclass
class Trees:
    """Trees laid end to end. A node's `left` counts from the start of its own tree."""

    forks: np.ndarray  # (nodes,) of FORK
    values: np.ndarray  # (nodes, width), of which the leaves' are used
    starts: np.ndarray  # (trees,)
    left_sets: np.ndarray | None = None  # (nodes, BINS / 8), if any feature is categorical

    @staticmethod
    def join(trees: Sequence[Trees]) -> Trees:
        """Single trees as one ensemble."""
        starts = np.cumsum([0] + [len(tree.forks) for tree in trees[:-1]], dtype=np.int64)
        forks = np.concatenate([tree.forks for tree in trees], dtype=FORK)
        sets = [tree.left_sets for tree in trees if tree.left_sets is not None]
        return Trees(
            forks,
            np.concatenate([tree.values for tree in trees]),
            starts,
            np.concatenate(sets) if sets else None,
        )

    def add_to(self, sums: np.ndarray, x: np.ndarray, threads: int, rows: np.ndarray | None = None) -> None:
        """Add the leaves that the rows of `x` reach to `sums`, of (rows, outputs)."""
        # NumPy drops a record's padding in some copies, and C counts on it.
        forks = np.require(self.forks, FORK, ["C", "A"])
        for part, values in _chunks(x, rows):
            _loops().walk(values, forks, self.left_sets, self.values, self.starts, sums[part], threads)


@dataclass
class Grown:
    """A new tree, with what only training needs."""

    tree: Trees
    gains: np.ndarray  # (features,)
    nodes: np.ndarray
    rows: np.ndarray

    def leaf_of_rows(self) -> np.ndarray:
        """The node that each row ended in, for a tree that was grown on all rows."""
        leaves = np.flatnonzero(self.nodes["left"] == 0)
        leaves = leaves[np.argsort(self.nodes["begin"][leaves])]
        found = np.empty(len(self.rows), np.intp)
        found[self.rows] = np.repeat(leaves, (self.nodes["end"] - self.nodes["begin"])[leaves])
        return found


def _unit(values: np.ndarray) -> float:
    """The smallest power of two whose multiples add up without rounding, as far as `values` reach."""
    return 2.0 ** max(math.frexp(np.abs(values).sum())[1] - 51, -1000)


class Builder:
    """Grows trees on one table. With `labels`, each row pulls on the output that its label names."""

    def __init__(
        self, table: Table, threads: int, labels: np.ndarray | None = None, outputs: int = 1
    ) -> None:
        self.table = table
        self.grower = _loops().Grower(
            table.bins, table.by_column, table.is_categorical, labels, outputs, threads
        )
        self.stats = np.empty((len(table.bins), 2))

    def build(
        self,
        pull: np.ndarray,
        weight: np.ndarray,
        rows: np.ndarray,
        rules: Rules,
        random: np.random.Generator,
    ) -> Grown:
        # As whole numbers, the sums are exact. So the tree does not depend on the order of adding, on
        # the threads, or on whether a histogram was counted or subtracted.
        pull_unit, weight_unit = _unit(pull), _unit(weight)
        np.rint(pull / pull_unit, out=self.stats[:, 0])
        np.rint(weight / weight_unit, out=self.stats[:, 1])
        rules = dataclasses.replace(
            rules, min_weight=rules.min_weight / weight_unit, l2=rules.l2 / weight_unit
        )
        features, rows = len(self.table.edges), rows.astype(np.int32)
        # Ties go to the first feature, so the trees of a forest each have their own order.
        order = (np.arange(features) if rules.best_first else random.permutation(features)).astype(np.int32)
        nodes, totals = self.grower.grow(self.stats, rows, order, rules, int(random.integers(2**63)))

        inner = nodes["left"] > 0
        forks, splits = np.zeros(len(nodes), FORK), nodes[inner]
        for name in ("feature", "left", "missing_left"):
            forks[name][inner] = splits[name]
        forks["threshold"][inner] = self.table.edges[splits["feature"], splits["bin"]]
        by_set = inner & self.table.is_categorical[forks["feature"]]
        forks["threshold"][by_set] = np.nan
        sets = nodes["left_set"] * by_set[:, None] if self.table.is_categorical.any() else None
        scale = pull_unit / weight_unit
        values = totals[:, PULL:] / np.maximum(totals[:, WEIGHT, None] + rules.l2, 1) * scale
        gains = np.bincount(splits["feature"], np.maximum(splits["gain"], 0), features) * (scale * pull_unit)
        return Grown(Trees(forks, values, np.zeros(1, np.int64), sets), gains, nodes, rows)
