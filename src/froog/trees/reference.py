"""The hot loops in NumPy, for machines without a C compiler. The C code gives the same results."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np

from froog.trees.layout import BINS, COUNT, MISSING, NODE, NOISE, PULL, WEIGHT, Rules

_MASK = 2**64 - 1


def to_bins(values: np.ndarray, edges: np.ndarray, bins: np.ndarray, threads: int) -> None:
    for feature, column in enumerate(values.T):
        bins[:, feature] = np.where(np.isnan(column), MISSING, np.searchsorted(edges[feature], column))


def _members(sets: np.ndarray) -> np.ndarray:
    return np.unpackbits(sets, axis=-1, bitorder="little").astype(bool)


def walk(
    values: np.ndarray,
    forks: np.ndarray,
    left_sets: np.ndarray | None,
    leaves: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    threads: int,
) -> None:
    """Add each row's leaves to `sums`. Trees with narrower leaves than `sums` take its columns in turn."""
    width = leaves.shape[1]
    for tree, start in enumerate(starts):
        at, moving = np.full(len(values), start), np.arange(len(values))
        while (moving := moving[forks["left"][at[moving]] > 0]).size:
            fork = forks[at[moving]]
            value = values[moving, fork["feature"]]
            right = np.where(np.isnan(value), fork["missing_left"] == 0, value > fork["threshold"])
            if left_sets is not None and (by_set := np.isnan(fork["threshold"])).any():
                bins = np.where((value >= 0) & (value < MISSING), value, MISSING)[by_set].astype(int)
                right[by_set] = ~_members(left_sets[at[moving][by_set]])[np.arange(len(bins)), bins]
            at[moving] = start + fork["left"] + right
        column = tree * width % sums.shape[1]
        sums[:, column : column + width] += leaves[at]


def _splitmix(state: int) -> Iterator[int]:
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) & _MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & _MASK
        yield z ^ z >> 31


class Grower:
    """Grows trees on `bins`, of (rows, features), that maximise the sum of pull² / weight over the leaves."""

    def __init__(
        self,
        bins: np.ndarray,
        by_column: np.ndarray,
        is_categorical: np.ndarray,
        labels: np.ndarray | None,
        outputs: int,
        threads: int,
    ) -> None:
        self.bins, self.by_column, self.labels, self.outputs = bins, by_column, labels, outputs
        self.is_categorical = is_categorical

    def grow(
        self, stats: np.ndarray, rows: np.ndarray, order: np.ndarray, rules: Rules, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and their sums. `rows` is sorted by node, and the features in `order` are shuffled."""
        self.stats, self.order, self.rules, self.random = stats, order, rules, _splitmix(seed)
        nodes = np.zeros(2 * min(rules.max_leaves, len(rows)) - 1, NODE)
        nodes[0]["end"] = len(rows)
        totals = [self._sums(rows, np.zeros((len(rows), 1), int), 1)[0]]
        waiting: list[tuple[float, int]] = []

        def offer(number: int) -> None:
            node = nodes[number]
            if self._find_split(node, rows[node["begin"] : node["end"]], totals[number]):
                heapq.heappush(waiting, (-node["gain"] if rules.best_first else 0, -number))

        offer(0)
        while waiting and len(totals) < len(nodes):
            parent = nodes[-heapq.heappop(waiting)[1]]
            begin, end, left = parent["begin"], parent["end"], len(totals)
            own = rows[begin:end]
            column = self.by_column[parent["feature"], own]
            right = np.where(column == MISSING, not parent["missing_left"], column > parent["bin"])
            if self.is_categorical[parent["feature"]]:
                right = ~_members(parent["left_set"])[column]
            totals.extend(self._sums(own, right[:, None], 2))
            own[:] = np.concatenate([own[~right], own[right]])
            middle = end - right.sum()
            parent["left"], children = left, nodes[left : left + 2]
            children["begin"], children["end"] = (begin, middle), (middle, end)
            children["depth"] = parent["depth"] + 1
            for child in sorted((left, left + 1), key=lambda number: totals[number][COUNT]):
                offer(child)
        return nodes[: len(totals)], np.array(totals)

    def _sums(self, rows: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
        """The sums in `size` cells, where each row goes into all those in its line of `cells`."""
        pull, weight = (np.repeat(column, cells.shape[1]) for column in self.stats[rows].T)
        pulled = cells if self.labels is None else cells * self.outputs + self.labels[rows, None]
        return np.column_stack(
            [
                np.bincount(cells.ravel(), weight, size),
                np.bincount(cells.ravel(), None, size),
                np.bincount(pulled.ravel(), pull, size * self.outputs).reshape(size, -1),
            ]
        )

    def _score(self, sums: np.ndarray) -> np.ndarray:
        """What a leaf with these sums is worth. A running sum adds in the same order as C."""
        with np.errstate(all="ignore"):
            return np.cumsum(sums[..., PULL:] ** 2, axis=-1)[..., -1] / (sums[..., WEIGHT] + self.rules.l2)

    def _find_split(self, node: np.void, rows: np.ndarray, total: np.ndarray) -> bool:
        rules, order, classes = self.rules, self.order, self.labels is not None
        pure = classes and (total[PULL:] == total[WEIGHT]).any()
        if pure or len(rows) < rules.min_split or node["depth"] >= rules.max_depth:
            return False
        # If none of the drawn features can be cut, draw more.
        for first in range(0, len(order), rules.max_features):
            drawn = range(first, min(first + rules.max_features, len(order)))
            for i in drawn if rules.max_features < len(order) else ():
                other = i + next(self.random) % (len(order) - i)
                order[i], order[other] = order[other], order[i]
            if (best := self._best_cut(node, rows, total, order[drawn.start : drawn.stop])) > -np.inf:
                node["gain"] = best - self._score(total)
                # Mixed classes are split even for no gain: the next split may have some, as in XOR.
                return bool(classes or node["gain"] > NOISE * best)
        return False

    def _best_cut(self, node: np.void, rows: np.ndarray, total: np.ndarray, features: np.ndarray) -> float:
        places = self.bins[rows[:, None], features] + BINS * np.arange(len(features))
        cells = self._sums(rows, places, len(features) * BINS).reshape(len(features), BINS, -1)
        best = -np.inf
        for feature, histogram in zip(features, cells):
            search = self._best_set if self.is_categorical[feature] else self._best_threshold
            score, split = search(histogram, total)
            if score > best:
                best = score
                for name, value in {"feature": feature, **split}.items():
                    node[name] = value
        return best

    def _scores(self, left: np.ndarray, total: np.ndarray) -> np.ndarray:
        """What each cut is worth, given the sums on its left."""
        sides = np.stack([left, total - left])
        allowed = (sides[..., COUNT] >= self.rules.min_leaf) & (sides[..., WEIGHT] > self.rules.min_weight)
        return np.where(allowed, self._score(sides), -np.inf).sum(axis=0)

    def _best_threshold(self, cells: np.ndarray, total: np.ndarray) -> tuple[float, dict[str, Any]]:
        bins, missing = np.flatnonzero(cells[:, COUNT]), cells[MISSING]
        below = np.cumsum(cells[bins], axis=0)
        scores = self._scores(np.stack([below, below + missing], axis=1), total)  # (cut, missing go left)
        cut, missing_left = divmod(int(scores.argmax()), 2)
        if scores[cut, missing_left] == -np.inf:
            return -np.inf, {}
        # The cut lies midway to the next bin in use. NaN, if unseen here, follows the majority.
        return scores[cut, missing_left], {
            "bin": MISSING - 1 if bins[cut + 1] == MISSING else (bins[cut] + bins[cut + 1]) // 2,
            "missing_left": missing_left if missing[COUNT] else 2 * below[cut, COUNT] > total[COUNT],
        }

    def _best_set(self, cells: np.ndarray, total: np.ndarray) -> tuple[float, dict[str, Any]]:
        """In the order of their means, the best way to part categories in two is a cut (Fisher, 1958).

        With several classes, the order of each is tried. Categories unseen here follow the majority.
        """
        bins, best, split = np.flatnonzero(cells[:, COUNT]), -np.inf, {}
        is_known = (cells[bins, COUNT] >= self.rules.min_category) & (cells[bins, WEIGHT] > 0)
        for output in range(PULL + (self.outputs == 2), PULL + self.outputs):
            sums = np.where(is_known[:, None], cells[bins], total)
            means = sums[:, output] / np.maximum(sums[:, WEIGHT], 1)
            order = np.argsort(means, kind="stable")
            below = np.cumsum(cells[bins[order]], axis=0)
            scores = np.where(np.diff(means[order], append=-np.inf) > 0, self._scores(below, total), -np.inf)
            if scores[cut := scores.argmax()] > best:
                goes_left = np.full(BINS, 2 * below[cut, COUNT] > total[COUNT])
                goes_left[bins[order]] = np.arange(len(bins)) <= cut
                best, split = scores[cut], {"left_set": np.packbits(goes_left, bitorder="little")}
        return best, split
