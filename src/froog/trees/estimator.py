"""scikit-learn's conventions for estimators, without scikit-learn."""

from __future__ import annotations

import inspect
import math
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from froog.backends.cpu import threads
from froog.trees import categories, checks, storage
from froog.trees.builder import Table, Trees
from froog.trees.layout import MISSING, Rules

Model = TypeVar("Model", bound="Estimator")


class NotFittedError(ValueError, AttributeError):
    """Stands for scikit-learn's error of this name where that is not in use."""


def shares(gains: np.ndarray) -> np.ndarray:
    return gains / (gains.sum() or 1)


class Estimator:
    """Parameters are stored as they are given, and checked by `fit`. What it learns ends in an underscore."""

    max_depth: int | None
    max_leaf_nodes: int | None
    max_features: int | float | str | None
    min_samples_leaf: int | float
    max_bins: int
    n_jobs: int | None
    random_state: Any
    verbose: int
    categorical_features: Any = "from_dtype"

    n_features_in_: int
    feature_importances_: np.ndarray
    _rounds_features_up = False  # scikit-learn rounds a share down in forests, and up in boosting
    _categories: categories.Categories = {}
    _trees: Trees
    _baseline: np.ndarray  # (outputs,), to which the trees' leaves are added

    def _keep(self, arguments: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name.

        >>> froog.trees.RandomForestRegressor().get_params()["n_estimators"]
        100
        """
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self: Model, **params: Any) -> Model:
        """Change some of the constructor's arguments, for the next `fit`.

        >>> froog.trees.RandomForestRegressor().set_params(max_depth=3)
        RandomForestRegressor(max_depth=3)
        """
        if unknown := sorted(params.keys() - self._defaults().keys()):
            raise ValueError(
                f"{self._at('set_params')} {unknown[0]!r} is not one of {list(self._defaults())}"
            )
        self._keep(params)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as a safetensors file, for `froog.trees.load`, which has an example."""
        self._require_fit("save")
        storage.write(self, path)

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # only scikit-learn calls this

        classifier = isinstance(self, Classifier)
        return utils.Tags(
            estimator_type="classifier" if classifier else "regressor",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags() if classifier else None,
            regressor_tags=None if classifier else utils.RegressorTags(),
            input_tags=utils.InputTags(allow_nan=True),
        )

    def _at(self, method: str) -> str:
        return f"{type(self).__name__}.{method}:"

    def _require_fit(self, method: str) -> None:
        if not hasattr(self, "_trees"):
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"{self._at(method)} the model is not fitted yet; call fit first")

    # Fitting

    def _fit(self: Model, X: Any, y: Any, sample_weight: Any, **more: Any) -> Model:
        # On a copy, so that an error or Ctrl-C leaves an earlier fit whole.
        draft, at = object.__new__(type(self)), self._at("fit")
        vars(draft).update({name: value for name, value in vars(self).items() if not name.endswith("_")})
        draft._categories = categories.find(X, self.categorical_features, at)
        x = categories.encoded(X, draft._categories, f"{at} X")
        draft.n_features_in_ = x.shape[1]
        if (names := checks.column_names(X)) is not None:
            vars(draft)["feature_names_in_"] = names
        target, weight = draft._encode(y, checks.weights(sample_weight, len(x), f"{at} sample_weight"))
        if np.asarray(y).ndim == 2:
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected; give y.ravel()",
                getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning),
                stacklevel=3,
            )
        draft._train(x, target, weight, checks.generator(f"{at} random_state", self.random_state), **more)
        self.__dict__ = vars(draft)
        return self

    def _encode(self, y: Any, weight: np.ndarray, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
        """The targets as numbers, and the rows' final weights."""
        raise NotImplementedError

    def _train(
        self, x: np.ndarray, target: np.ndarray, weight: np.ndarray, random: np.random.Generator, **more: Any
    ) -> None:
        raise NotImplementedError

    def _whole(self, name: str, low: int, high: float = math.inf) -> int:
        return checks.whole(f"{self._at('fit')} {name}", getattr(self, name), low, high)

    def _rules(self, rows: int, min_samples_split: int | float = 2) -> Rules:
        at, features = self._at("fit"), self.n_features_in_
        named = {None: features, "sqrt": math.isqrt(features), "log2": max(1, int(math.log2(features)))}
        if self.max_features in tuple(named):
            drawn = named[self.max_features]
        else:
            name = f"{at} max_features, if not 'sqrt' or 'log2',"
            drawn = checks.portion(
                name, self.max_features, features, high=features, up=self._rounds_features_up
            )
        min_leaf = checks.portion(f"{at} min_samples_leaf", self.min_samples_leaf, rows)
        return Rules(
            max_leaves=rows if self.max_leaf_nodes is None else self._whole("max_leaf_nodes", 2),
            max_depth=rows if self.max_depth is None else self._whole("max_depth", 1),
            max_features=drawn,
            min_split=max(
                checks.portion(f"{at} min_samples_split", min_samples_split, rows, 2), 2 * min_leaf
            ),
            min_leaf=min_leaf,
            best_first=self.max_leaf_nodes is not None,
        )

    def _table(
        self, x: np.ndarray, rows: np.ndarray, weight: np.ndarray, random: np.random.Generator
    ) -> Table:
        bins = self._whole("max_bins", 2, MISSING)
        return Table(x, rows, weight, bins, self._categories, random, self._threads())

    def _threads(self) -> int:
        if self.n_jobs is None:
            return threads.count()
        if not checks.is_whole(self.n_jobs) or not self.n_jobs:
            raise ValueError(
                f"{type(self).__name__}: n_jobs is None or a whole number but 0, not {self.n_jobs!r}"
            )
        return max(
            1, min(threads.count(), self.n_jobs if self.n_jobs > 0 else threads.count() + 1 + self.n_jobs)
        )

    def _progress(self, steps: Iterable[Any], total: int, unit: str) -> Iterable[Any]:
        if not self.verbose:
            return steps
        from tqdm import tqdm

        return tqdm(steps, type(self).__name__, total, unit=unit)

    # Predicting

    def _like_training(self, X: Any, name: str) -> np.ndarray:
        names, known = checks.column_names(X), getattr(self, "feature_names_in_", None)
        if names is not None and known is not None and len(names) == len(known) and (names != known).any():
            first = (names != known).argmax()
            raise ValueError(
                f"{name} has the column {names[first]!r} where fit had {known[first]!r}; "
                f"pass X[model.feature_names_in_]"
            )
        x = categories.encoded(X, self._categories, name)
        if x.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{name} has {x.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input; pass the columns that it was fitted on"
            )
        return x

    def _raw(self, X: Any, method: str) -> np.ndarray:
        """The baseline plus the leaves: (rows, outputs)."""
        self._require_fit(method)
        x = self._like_training(X, f"{self._at(method)} X")
        sums = np.tile(self._baseline, (len(x), 1))
        self._trees.add_to(sums, x, self._threads())
        return sums


class Classifier(Estimator):
    _estimator_type = "classifier"  # for scikit-learn before 1.6

    class_weight: Mapping[Any, float] | str | None
    classes_: np.ndarray

    def _encode(self, y: Any, weight: np.ndarray, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
        at = self._at("fit")
        classes, codes = np.unique(checks.labels(y, len(weight), f"{at} {name}"), return_inverse=True)
        if not hasattr(self, "classes_"):
            self.classes_, self._class_weights = classes, self._weigh(classes, np.bincount(codes, weight))
        known = {label: code for code, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in classes.tolist() if label not in known]:
            raise ValueError(f"{at} {name} has the label {unknown[0]!r}, which y lacks; drop those rows")
        codes = np.array([known[label] for label in classes.tolist()], np.int64)[codes]
        return codes, checks.weights(weight * self._class_weights[codes], len(codes), f"{at} class_weight")

    def _weigh(self, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
        name, asked = f"{self._at('fit')} class_weight", self.class_weight or {}
        if asked == "balanced":
            return totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
        if not isinstance(asked, Mapping):
            raise ValueError(f"{name} must be None, 'balanced' or a dict from label to weight, not {asked!r}")
        labels = classes.tolist()
        # A fold of the data may lack a class; but an unused key beside an unweighted class is a slip.
        if (unknown := asked.keys() - labels) and labels - asked.keys():
            raise ValueError(f"{name} names {unknown.pop()!r}, which is not among the labels {labels[:20]}")
        return np.array([checks.number(name, asked.get(label, 1)) for label in labels])

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities, of shape (rows, classes), in the order of `classes_`.

        >>> forest = froog.trees.RandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
        >>> forest.predict_proba([[1]]).tolist()
        [[0.0, 1.0]]
        """
        return self._probabilities(self._raw(X, "predict_proba"))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label for each row of `X`: shape (rows,).

        >>> forest = froog.trees.RandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
        >>> forest.predict([[1]]).tolist()
        ['yes']
        """
        likeliest = self._probabilities(self._raw(X, "predict")).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right.

        >>> forest = froog.trees.RandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
        >>> forest.score([[0], [1]], ["no", "no"])
        0.5
        """
        predicted, at = self.predict(X), self._at("score")
        right = predicted == checks.labels(y, len(predicted), f"{at} y")
        return float(
            np.average(right, weights=checks.weights(sample_weight, len(right), f"{at} sample_weight"))
        )


def r_squared(predicted: np.ndarray, target: np.ndarray, weight: np.ndarray) -> float:
    error, spread = (
        np.sum(weight * (target - x) ** 2) for x in (predicted, np.average(target, weights=weight))
    )
    return float(1 - error / spread if spread else not error)


class Regressor(Estimator):
    _estimator_type = "regressor"

    def _encode(self, y: Any, weight: np.ndarray, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
        return checks.targets(y, len(weight), f"{self._at('fit')} {name}"), weight

    def predict(self, X: Any) -> np.ndarray:
        """The estimate for each row of `X`: shape (rows,).

        >>> forest = froog.trees.RandomForestRegressor(1, bootstrap=False).fit([[0], [1]], [2, 4])
        >>> forest.predict([[1]]).tolist()
        [4.0]
        """
        raw = self._raw(X, "predict")[:, 0]
        return np.exp(raw) if getattr(self, "_logarithmic", False) else raw

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: 1 for perfect predictions, and 0 for those no better than the mean of `y`.

        >>> forest = froog.trees.RandomForestRegressor(1, bootstrap=False).fit([[0], [1]], [2, 4])
        >>> forest.score([[0], [1]], [2, 4])
        1.0
        """
        predicted, at = self.predict(X), self._at("score")
        weight = checks.weights(sample_weight, len(predicted), f"{at} sample_weight")
        return r_squared(predicted, checks.targets(y, len(predicted), f"{at} y"), weight)
