"""The hot loops in C, on the CPU back end's thread pool, behind the same names as in reference.py."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_double, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from froog.backends.cpu import native, toolchain
from froog.trees.layout import BINS, NODE, NOISE, PULL, Rules

_MOST_KEPT = 64  # histograms, for subtracting a child's from its parent's
_MOST_KEPT_BYTES = 2**28
_SPLIT_BYTES = 16 + BINS // 8


class _Grower(ctypes.Structure):
    _fields_ = [
        (name, kind)
        for kind, names in (
            (c_void_p, "parallel by_row by_column bin_counts is_categorical stats labels rows spare_rows"),
            (c_void_p, "order queue free_slots nodes splits totals blank slots"),
            (c_int64, "height features row_count outputs width free_count threads"),
            (c_int64, "max_leaves max_depth max_features min_split min_leaf min_category best_first"),
            (c_uint64, "seed"),
            (c_double, "min_weight l2 noise"),
        )
        for name in names.split()
    ]


@functools.cache
def _library() -> Any:
    texts = [(Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("rows.c", "grow.c")]
    # Fused multiply-adds would round differently from NumPy, and so break ties differently.
    library = toolchain.load(toolchain.source("task.h") + "".join(texts), "-ffp-contract=off")
    library.grow.restype = c_int64
    return library


def _parallel() -> c_void_p:
    return ctypes.cast(native.runtime().froog_parallel, c_void_p)


def _over_rows(function: Any, arrays: list[Any], sizes: list[int], threads: int) -> None:
    buffers = (c_void_p * len(arrays))(*(None if array is None else array.ctypes.data for array in arrays))
    function(_parallel(), buffers, (c_int64 * len(sizes))(*sizes), c_int64(len(arrays[0])), c_int64(threads))


def to_bins(values: np.ndarray, edges: np.ndarray, bins: np.ndarray, threads: int) -> None:
    _over_rows(_library().to_bins, [values, edges, bins], [values.shape[1]], threads)


def walk(
    values: np.ndarray,
    forks: np.ndarray,
    left_sets: np.ndarray | None,
    leaves: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    threads: int,
) -> None:
    sizes = [values.shape[1], len(starts), leaves.shape[1], sums.shape[1]]
    _over_rows(_library().walk, [values, forks, leaves, starts, sums, left_sets], sizes, threads)


class Grower:
    """Keeps its histograms from tree to tree, so it serves one caller at a time."""

    def __init__(
        self,
        bins: np.ndarray,
        by_column: np.ndarray,
        is_categorical: np.ndarray,
        labels: np.ndarray | None,
        outputs: int,
        threads: int,
    ) -> None:
        self.library, self.outputs, self.threads = _library(), outputs, threads
        self.width = max(PULL + outputs, 4)  # a single output's cell is padded to a whole vector
        self.arrays = {"by_row": bins, "by_column": by_column, "is_categorical": is_categorical} | (
            {} if labels is None else {"labels": labels}
        )
        # Adding one wraps the bin of missing values round to zero.
        self.arrays["bin_counts"] = np.array([(column + 1).max() for column in by_column], np.uint8)

    def _histograms(self, name: str, count: int) -> None:
        size = count * BINS * self.width
        if name not in self.arrays or len(self.arrays[name]) < size:
            memory = np.zeros(size + 8)
            self.arrays[name] = memory[-memory.ctypes.data % 64 // 8 :]  # no cell across two cache lines

    def grow(
        self, stats: np.ndarray, rows: np.ndarray, order: np.ndarray, rules: Rules, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        height, features = self.arrays["by_row"].shape
        leaves = min(rules.max_leaves, len(rows))
        kept = min(leaves, _MOST_KEPT, _MOST_KEPT_BYTES // (features * BINS * self.width * 8))
        kept *= rules.max_features == features  # a child that draws other features has no use for them
        self._histograms("blank", rules.max_features)
        self._histograms("slots", kept * features)
        arrays = self.arrays | {
            "stats": stats,
            "rows": rows,
            "order": order,
            "spare_rows": np.empty_like(rows),
            "queue": np.empty(leaves, np.int32),
            "free_slots": np.arange(kept, dtype=np.int32),
            "nodes": np.empty(2 * leaves, NODE),
            "totals": np.empty((2 * leaves, self.width)),
            "splits": np.empty((features, _SPLIT_BYTES), np.uint8),
        }
        grower = _Grower(
            parallel=_parallel(),
            height=height,
            features=features,
            row_count=len(rows),
            outputs=self.outputs,
            width=self.width,
            free_count=kept,
            threads=self.threads,
            seed=seed,
            noise=NOISE,
            **{name: array.ctypes.data for name, array in arrays.items()},
            **vars(rules),
        )
        count = self.library.grow(ctypes.byref(grower))
        return arrays["nodes"][:count], arrays["totals"][:count, : PULL + self.outputs]
