"""Gradient boosting: small trees in a row, each a step downhill on the loss that the earlier ones left."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from froog.trees import checks, losses, steps
from froog.trees.builder import Builder, Trees
from froog.trees.estimator import Classifier, Estimator, Model, Regressor, shares
from froog.trees.layout import Rules
from froog.trees.losses import Loss, Objective

_STOPS_EARLY_ABOVE = 10_000  # rows, for early_stopping="auto"
_LEAST_CURVATURE = 1e-3  # of a leaf, in rows of mean weight
_LEAST_CATEGORY = 10  # rows; fewer say more of chance than of their category
_LONGEST_LOGIT_STEP = 4.0  # in a leaf of one class, the loss would fall for ever


class Descent:
    """The predictions for the training rows, and the trees that improve them."""

    def __init__(
        self, objective: Objective, weight: np.ndarray, starts: list[np.ndarray], limit: float, spread: float
    ) -> None:
        self.objective, self.weight, self.limit = objective, weight, limit
        self.plain_newton = objective.loss in (losses.squared_error, losses.log_loss)
        self.guess = spread  # at the length of the next searched step
        self.rows = np.arange(len(weight), dtype=np.int32)
        self.raw = np.tile(starts[0], (len(weight), 1))
        if not self.plain_newton:
            self._find_baseline(starts)
        self.baseline = self.raw[0].copy()

    def _find_baseline(self, starts: list[np.ndarray]) -> None:
        scores = [score(self.objective, np.tile(start, (len(self.raw), 1)), self.weight) for start in starts]
        self.raw[:] = starts[np.argmax(np.nan_to_num(scores, nan=-np.inf))]
        for column in range(self.raw.shape[1]):
            line = steps.Line(self.objective, self.raw, column, np.zeros_like(self.rows), self.weight, 0)
            self.raw[:, column] += line.lowest(1, self.guess, self.limit, precision=1e-9)

    def advance(
        self, builder: Builder, rules: Rules, rate: float, random: np.random.Generator
    ) -> tuple[list[Trees], np.ndarray]:
        """One more tree for each output, and what each feature gained."""
        gradients, curvatures = self.objective.derivatives(self.raw)
        if not np.isfinite(gradients).all():
            raise ValueError(
                f"{self.objective.at} the loss has a NaN or infinite gradient, at a prediction of "
                f"{self.raw[~np.isfinite(gradients)][0]:.6g}; make it finite there, or lower learning_rate"
            )
        trees, gains = [], []
        # A line search must see the predictions that the gradients were taken at.
        moved = self.raw if self.plain_newton else self.raw.copy()
        for column, (gradient, exact) in enumerate(zip(gradients.T, curvatures.T)):
            curvature = exact if self.plain_newton else steps.usable_curvature(gradient, exact)
            weight = self.weight if curvature is None else self.weight * curvature
            grown = builder.build(-self.weight * gradient, weight, self.rows, rules, random)
            leaf, values = grown.leaf_of_rows(), grown.tree.values[:, 0]
            line = steps.Line(self.objective, self.raw, column, leaf, self.weight, rules.l2)
            if curvature is None:
                values[:] = line.lowest(len(values), self.guess, self.limit, precision=1 / 32)
                self.guess = max(np.median(np.abs(values[grown.nodes["left"] == 0])), self.guess / 32, 1e-200)
            elif not self.plain_newton:
                values[:] = line.shortened(np.where(grown.nodes["left"], 0, values))
            values *= rate
            moved[:, column] += values[leaf]
            trees.append(grown.tree)
            gains.append(grown.gains)
        self.raw = moved
        return trees, np.sum(gains, axis=0)


def score(objective: Objective, raw: np.ndarray, weight: np.ndarray) -> float:
    """The mean loss, negated so that more is better."""
    with np.errstate(all="ignore"):
        return -float(np.average(objective.values(raw), weights=weight))


class Boosting(Estimator):
    loss: str | Loss
    learning_rate: float
    max_iter: int
    l2_regularization: float
    early_stopping: bool | str
    validation_fraction: int | float | None
    n_iter_no_change: int
    tol: float
    _rounds_features_up = True

    def fit(
        self: Model,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Model:
        """Learn from `X`, of (rows, features) with NaN for missing values, and `y`, of (rows,).

        Early stopping watches `X_val` and `y_val` if they are given, and else rows that it sets aside.

        >>> froog.trees.GradientBoostingRegressor(max_iter=5).fit([[0, 1], [1, np.nan]], [2, 4]).n_iter_
        5
        """
        return self._fit(X, y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val)

    def _objective(self, target: np.ndarray, start: np.ndarray) -> Objective:
        raise NotImplementedError

    def _starts(self, target: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
        """Guesses at the best constant prediction. For the default loss, the first is exact."""
        raise NotImplementedError

    def _choose(self, named: Mapping[str, Loss]) -> Loss:
        if callable(self.loss):
            return self.loss
        if self.loss not in tuple(named):
            note = " (a file does not keep a loss function; set it again)" if self.loss == "custom" else ""
            raise ValueError(
                f"{self._at('fit')} loss must be a function or one of {list(named)}, not {self.loss!r}{note}"
            )
        return named[self.loss]

    def _train(
        self, x: np.ndarray, target: np.ndarray, weight: np.ndarray, random: np.random.Generator, **more: Any
    ) -> None:
        at, threads = self._at("fit"), self._threads()
        rounds, patience = self._whole("max_iter", 1), self._whole("n_iter_no_change", 1)
        rate = checks.number(f"{at} learning_rate", self.learning_rate, positive=True)
        tolerance = checks.number(f"{at} tol", self.tol)
        rows, watched = self._set_aside(x, target, weight, random, **more)
        rules = dataclasses.replace(
            self._rules(len(rows)),
            l2=checks.number(f"{at} l2_regularization", self.l2_regularization),
            min_category=_LEAST_CATEGORY,
        )
        builder = Builder(self._table(x, rows, weight, random), threads)
        target, weight = target[rows], weight[rows]
        starts = self._starts(target, weight)
        limit, spread = (
            (_LONGEST_LOGIT_STEP, 1) if isinstance(self, Classifier) else (np.inf, target.std() or 1)
        )
        descent = Descent(self._objective(target, starts[0]), weight, starts, limit, spread)
        if descent.plain_newton:
            rules = dataclasses.replace(rules, min_weight=_LEAST_CURVATURE * weight.mean())
        if watched:
            x_val, target_val, weight_val = watched
            objective_val = self._objective(target_val, starts[0])
            raw_val = np.tile(descent.baseline, (len(x_val), 1))
        train_scores: list[float] = []
        validation_scores: list[float] = []

        def has_stalled() -> bool:
            train_scores.append(score(descent.objective, descent.raw, weight))
            if watched:
                validation_scores.append(score(objective_val, raw_val, weight_val))
            recent = (validation_scores or train_scores)[-patience - 1 :]
            return len(recent) > patience and not max(recent[1:]) > recent[0] + tolerance

        trees, gains = [], np.zeros(x.shape[1])
        if self.do_early_stopping_:
            has_stalled()
        for _ in self._progress(range(rounds), rounds, "round"):
            new, gained = descent.advance(builder, rules, rate, random)
            trees += new
            gains += gained
            if watched:
                Trees.join(new).add_to(raw_val, x_val, threads)
            if self.do_early_stopping_ and has_stalled():
                break
        self._trees, self._baseline = Trees.join(trees), descent.baseline
        self.n_iter_, self.feature_importances_ = len(trees) // len(descent.baseline), shares(gains)
        self.train_score_, self.validation_score_ = np.array(train_scores), np.array(validation_scores)

    def _set_aside(
        self,
        x: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        random: np.random.Generator,
        X_val: Any,
        y_val: Any,
        sample_weight_val: Any,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The rows to train on; and the features, targets and weights to watch, if any."""
        at, rows = self._at("fit"), np.flatnonzero(weight)
        if self.early_stopping not in ("auto", True, False):
            raise ValueError(
                f"{at} early_stopping must be 'auto', True or False, not {self.early_stopping!r}"
            )
        given = any(part is not None for part in (X_val, y_val, sample_weight_val))
        automatic = given or len(rows) > _STOPS_EARLY_ABOVE
        self.do_early_stopping_ = automatic if self.early_stopping == "auto" else bool(self.early_stopping)
        if given:
            if X_val is None or y_val is None or not self.do_early_stopping_:
                raise ValueError(f"{at} X_val and y_val go together, and not with early_stopping=False")
            x_val = self._like_training(X_val, f"{at} X_val")
            weight_val = checks.weights(sample_weight_val, len(x_val), f"{at} sample_weight_val")
            return rows, (x_val, *self._encode(y_val, weight_val, "y_val"))
        if not self.do_early_stopping_ or self.validation_fraction is None:
            return rows, ()

        count = checks.portion(f"{at} validation_fraction", self.validation_fraction, len(rows))
        # Even steps through the rows, sorted by class, take the same share of each. Each keeps its first row.
        groups = target if isinstance(self, Classifier) else np.zeros(len(x), int)
        shuffled = random.permutation(rows)
        shuffled = shuffled[np.argsort(groups[shuffled], kind="stable")]
        spare = shuffled[1:][np.diff(groups[shuffled]) == 0]
        if count > len(spare):
            raise ValueError(
                f"{at} cannot set aside {count} of {len(rows)} rows; lower validation_fraction, "
                f"or pass early_stopping=False"
            )
        held = np.sort(spare[(2 * np.arange(count) + 1) * len(spare) // (2 * count)])
        return np.setdiff1d(rows, held, assume_unique=True), (x[held], target[held], weight[held])


class GradientBoostingClassifier(Boosting, Classifier):
    """Boosted trees for two or more classes, with the parameters of HistGradientBoostingClassifier.

    `loss` is "log_loss" or a froog function of (prediction, target) that gives each row's loss. For two
    classes it gets logits of (rows,) and targets of 0.0 or 1.0; for more, logits of (rows, classes) and
    int64 positions in `classes_`.

    >>> hinge = lambda logit, target: froog.relu(1 - (2 * target - 1) * logit)
    >>> x = np.arange(100)[:, None]
    >>> model = froog.trees.GradientBoostingClassifier(hinge, max_iter=10)
    >>> model.fit(x, ["low"] * 50 + ["high"] * 50).predict([[10], [90]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        loss: str | Loss = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int | float = 20,
        l2_regularization: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    def _starts(self, target: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
        if len(self.classes_) < 2:
            raise ValueError(f"{self._at('fit')} y has only one class; at least two are needed")
        logits = np.log(np.maximum(shares(np.bincount(target, weight, len(self.classes_))), 1e-15))
        return [np.diff(logits) if len(logits) == 2 else logits - logits.mean()]

    def _objective(self, target: np.ndarray, start: np.ndarray) -> Objective:
        target = target.astype(np.float64) if len(start) == 1 else target
        return Objective(self._choose({"log_loss": losses.log_loss}), target, start, self._at("fit"))

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        logits = np.column_stack([np.zeros(len(raw)), raw]) if raw.shape[1] == 1 else raw
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits that the loss sees: (rows,) for two classes, and else (rows, classes).

        >>> model = froog.trees.GradientBoostingClassifier(max_iter=1).fit([[0], [1]], ["no", "yes"])
        >>> model.decision_function([[0]]).shape
        (1,)
        """
        raw = self._raw(X, "decision_function")
        return raw[:, 0] if raw.shape[1] == 1 else raw


class GradientBoostingRegressor(Boosting, Regressor):
    """Boosted trees for a number, with the parameters of HistGradientBoostingRegressor.

    `loss` is "squared_error", "absolute_error", "quantile", "poisson", "gamma", or a froog function of
    (prediction, target), both of (rows,), that gives each row's loss.

    >>> x = np.linspace(0, 3, 1000)
    >>> model = froog.trees.GradientBoostingRegressor(lambda prediction, target: abs(prediction - target))
    >>> model.fit(x[:, None], x**2).predict([[1], [2]]).round(1).tolist()
    [1.0, 4.0]
    """

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int | float = 20,
        l2_regularization: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    quantile: float | None

    def _starts(self, target: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
        mean = np.average(target, weights=weight)
        # A function may take its prediction for the target itself, or for the logarithm of it.
        return [np.array([start]) for start in (mean, np.median(target), np.log(mean) if mean > 0 else 0.0)]

    def _objective(self, target: np.ndarray, start: np.ndarray) -> Objective:
        at = self._at("fit")
        if self.loss == "quantile" and not (
            isinstance(self.quantile, float | np.floating) and 0 < self.quantile < 1
        ):
            raise ValueError(f"{at} loss='quantile' needs a quantile between 0 and 1, not {self.quantile!r}")
        if self.loss == "poisson" and (target.min() < 0 or not target.any()):
            raise ValueError(f"{at} loss='poisson' needs targets of at least 0, and some above")
        if self.loss == "gamma" and target.min() <= 0:
            raise ValueError(f"{at} loss='gamma' needs targets above 0")
        self._logarithmic = self.loss in ("poisson", "gamma")
        named = {
            name: getattr(losses, name) for name in ("squared_error", "absolute_error", "poisson", "gamma")
        }
        named["quantile"] = losses.pinball(float(self.quantile or 0))
        return Objective(self._choose(named), target, start, at)
