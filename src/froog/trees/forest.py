"""Random forests: the mean of deep trees, each grown on its own draw of the rows."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from froog.trees import checks
from froog.trees.builder import Builder, Trees
from froog.trees.estimator import Classifier, Estimator, Model, Regressor, r_squared, shares


class Forest(Estimator):
    n_estimators: int
    min_samples_split: int | float
    bootstrap: bool
    max_samples: int | float | None
    oob_score: bool

    def fit(self: Model, X: Any, y: Any, sample_weight: Any = None) -> Model:
        """Learn from `X`, of (rows, features) with NaN for missing values, and `y`, of (rows,).

        >>> froog.trees.RandomForestRegressor(5).fit([[0, 1], [1, np.nan]], [2, 4]).n_features_in_
        2
        """
        return self._fit(X, y, sample_weight)

    def _train(
        self, x: np.ndarray, target: np.ndarray, weight: np.ndarray, random: np.random.Generator, **more: Any
    ) -> None:
        rows, count, threads = np.flatnonzero(weight), self._whole("n_estimators", 1), self._threads()
        rules, draws = self._rules(len(rows), self.min_samples_split), self._draws(len(rows))
        table = self._table(x, rows, weight, random)
        target, weight = target[rows], weight[rows]
        if isinstance(self, Classifier):
            labels, pull = target.astype(np.int32), np.ones(len(rows))
            self._baseline = np.zeros(len(self.classes_))
        else:
            self._baseline = np.array([np.average(target, weights=weight)])
            labels, pull = None, target - self._baseline
        outputs, workers, own = len(self._baseline), min(threads, count), threading.local()
        uneven = np.ptp(weight) > 0

        def grow(seed: int) -> tuple[Trees, np.ndarray, np.ndarray | None]:
            if not hasattr(own, "builder"):
                own.builder = Builder(table, threads // workers, labels, outputs)
            random = np.random.default_rng(seed)
            if not self.bootstrap:
                times = weight
            elif uneven:  # in a deep tree, a weight has little effect unless it decides which rows are there
                times = random.multinomial(draws, weight / weight.sum())
            else:
                times = np.bincount(random.integers(len(rows), size=draws), minlength=len(rows))
            grown = own.builder.build(pull * times, times, np.flatnonzero(times), rules, random)
            grown.tree.values /= count
            return grown.tree, shares(grown.gains), times == 0 if self.oob_score else None

        # Whole trees are the best work to share out, and the C code runs without Python's lock.
        pool = ThreadPoolExecutor(workers)
        try:
            growing = pool.map(grow, random.integers(2**63, size=count))
            trees, gains, unseen = zip(*self._progress(growing, count, "tree"))
        finally:
            pool.shutdown(cancel_futures=True)
        self._trees, self.feature_importances_ = Trees.join(trees), shares(np.sum(gains, axis=0))
        if self.oob_score:
            self.oob_score_ = self._score_unseen(x, rows, target, weight, trees, unseen)

    def _draws(self, rows: int) -> int:
        at = self._at("fit")
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError(f"{at} oob_score and max_samples need bootstrap=True")
        if self.max_samples is None:
            return rows
        return checks.portion(f"{at} max_samples", self.max_samples, rows, high=rows, up=False)

    def _score_unseen(
        self,
        x: np.ndarray,
        rows: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        trees: tuple[Trees, ...],
        unseen: tuple[np.ndarray, ...],
    ) -> float:
        """The score when each row is predicted by the trees that did not draw it."""
        sums, votes = np.zeros((len(rows), len(self._baseline))), np.zeros(len(rows))
        for tree, left_out in zip(trees, unseen):
            part = sums[left_out]
            tree.add_to(part, x, self._threads(), rows[left_out])
            sums[left_out] = part
            votes += left_out
        if not (judged := votes > 0).any():
            return float("nan")
        raw = self._baseline + sums[judged] * len(trees) / votes[judged, None]
        if isinstance(self, Classifier):
            return float(np.average(raw.argmax(axis=1) == target[judged], weights=weight[judged]))
        return r_squared(raw[:, 0], target[judged], weight[judged])


class RandomForestClassifier(Forest, Classifier):
    """A forest that splits by Gini impurity, and averages the shares of the classes in its leaves.

    `X` is (rows, features) and `y` is (rows,), of numbers or strings. The parameters are those of
    scikit-learn's class of this name, but each feature is first cut into at most `max_bins` bins.

    >>> forest = froog.trees.RandomForestClassifier(random_state=0)
    >>> forest.fit([[0], [1], [8], [9]], ["low", "low", "high", "high"]).predict([[0.5], [10]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = "sqrt",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: bool = False,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        return raw / raw.sum(axis=1, keepdims=True)


class RandomForestRegressor(Forest, Regressor):
    """A forest that splits by squared error, and averages the means in its leaves.

    `X` is (rows, features) and `y` is (rows,). The parameters are those of scikit-learn's class of this
    name, but each feature is first cut into at most `max_bins` bins.

    >>> x = np.linspace(0, 3, 100)
    >>> forest = froog.trees.RandomForestRegressor(random_state=0).fit(x[:, None], x**2)
    >>> forest.predict([[1], [2]]).round(1).tolist()
    [1.0, 4.0]
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
