"""Models as safetensors files. The C code trusts a tree, so everything is checked on the way in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import froog
from froog.support import saved
from froog.trees.builder import Trees
from froog.trees.layout import BINS, FORK, MISSING

_FORMAT = "froog.trees"
_VERSION = 2  # version 1 had no categories
_FIELDS = {"threshold": np.float64, "feature": np.int32, "left": np.int32, "missing_left": np.int32}
_RECORDS = ("n_iter_", "do_early_stopping_", "train_score_", "validation_score_", "oob_score_")


def write(model: Any, path: str | os.PathLike[str]) -> None:
    own = next(kind for kind in type(model).__mro__ if kind.__module__.startswith(_FORMAT))
    params = {name: getattr(model, name, default) for name, default in own._defaults().items()}  # type: ignore[attr-defined]
    if callable(params.get("loss")):
        params["loss"] = "custom"  # a file holds no code, and predictions need none
    if isinstance(params["random_state"], (np.random.Generator, np.random.RandomState)):
        params["random_state"] = None
    params["categorical_features"] = np.asarray(params["categorical_features"]).tolist()
    trees = model._trees
    state: dict[str, Any] = {
        "format": _FORMAT,
        "version": _VERSION,
        "model": own.__name__,
        "params": params,
        "trees": {name: trees.forks[name] for name in _FIELDS}
        | {"values": trees.values, "starts": trees.starts},
        "baseline": model._baseline,
        "logarithmic": getattr(model, "_logarithmic", False),
        "importances": model.feature_importances_,
        "records": {name: getattr(model, name) for name in _RECORDS if hasattr(model, name)},
    }
    if model._categories:
        state["categories"] = [model._categories.get(place) for place in range(model.n_features_in_)]
        state["trees"]["left_sets"] = trees.left_sets
    if hasattr(model, "feature_names_in_"):
        state["feature_names"] = model.feature_names_in_.tolist()
    if hasattr(model, "classes_"):
        classes = model.classes_
        if classes.dtype.kind in "mM":
            raise TypeError("save: cannot store dates or durations as labels; fit on strings or numbers")
        state["classes"] = classes if classes.dtype.kind in "biuf" else classes.tolist()
        state["classes_are_objects"] = classes.dtype == object
    froog.save(state, path)


def read(path: str | os.PathLike[str], kinds: Mapping[str, Any]) -> Any:
    state = froog.load(path)
    try:
        if not (
            isinstance(state, dict) and isinstance(state.get("format"), str) and state["format"] == _FORMAT
        ):
            raise ValueError("it holds no tree model; read it with froog.load")
        saved.check_version(state, "version", _VERSION)
        return _model(state, kinds[state["model"]])
    except ValueError as error:
        raise ValueError(f"trees.load: cannot read {os.fspath(path)}: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"trees.load: cannot read {os.fspath(path)}: it is damaged ({error!r})") from None


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise ValueError(f"it is damaged: {otherwise}")


def _array(state: dict[str, Any], name: str, dtype: Any, ndim: int = 1) -> np.ndarray:
    array = saved.array(state, name, dtype, ndim)
    _require(array.size, f"{name!r} is empty")
    return np.require(array, dtype, ["C", "A"])


def _model(state: dict[str, Any], kind: Any) -> Any:
    model = kind(**state["params"])
    model._threads()  # the one parameter that predicting uses
    vars(model).update({name: state["records"][name] for name in _RECORDS if name in state["records"]})
    model.feature_importances_ = _array(state, "importances", np.float64)
    model.n_features_in_ = len(model.feature_importances_)
    if "feature_names" in state:
        model.feature_names_in_ = np.array(state["feature_names"], object)
        _require(model.feature_names_in_.shape == (model.n_features_in_,), "names and features do not match")
    model._categories = {i: known for i, known in enumerate(state.get("categories", ())) if known is not None}
    for place, known in model._categories.items():
        is_sound = isinstance(known, list) and len(set(known)) == len(known) <= MISSING
        _require(is_sound and place < model.n_features_in_, "its categories are wrong")
    outputs, boosted = 1, hasattr(model, "loss")
    if model._estimator_type == "classifier":
        model.classes_ = np.array(state["classes"], object if state["classes_are_objects"] else None)
        _require(model.classes_.ndim == 1 and len(model.classes_) > boosted, "it lacks classes")
        outputs = 1 if boosted and len(model.classes_) == 2 else len(model.classes_)
    model._baseline, model._logarithmic = _array(state, "baseline", np.float64), bool(state["logarithmic"])
    _require(len(model._baseline) == outputs and np.isfinite(model._baseline).all(), "its baseline is wrong")
    model._trees = _trees(
        state["trees"], model.n_features_in_, 1 if boosted else outputs, [*model._categories]
    )
    return model


def _trees(state: dict[str, Any], features: int, width: int, categorical: list[int]) -> Trees:
    values, starts = _array(state, "values", np.float64, 2), _array(state, "starts", np.int64)
    _require(values.shape[1] == width and np.isfinite(values).all(), "its leaves are wrong")
    forks = np.zeros(len(values), FORK)
    for name, dtype in _FIELDS.items():
        field = _array(state, name, dtype)
        _require(len(field) == len(forks), f"{name!r} does not have one entry for each node")
        forks[name] = field
    sizes = np.diff(starts, append=len(forks))
    _require(starts[0] == 0 and starts.min() == 0 and sizes.min() > 0, "a tree starts outside the nodes")
    # Children come after their parent, which also rules out cycles.
    place, left = np.arange(len(forks)) - np.repeat(starts, sizes), forks["left"]
    inside = (left > place) & (left < np.repeat(sizes, sizes) - 1)
    _require((inside | (left == 0)).all(), "a node points outside its tree, or back up it")
    _require(
        0 <= forks["feature"].min() <= forks["feature"].max() < features, "a node points outside the features"
    )
    by_set = (left > 0) & np.isin(forks["feature"], categorical)
    _require((np.isnan(forks["threshold"]) == by_set).all(), "a threshold is NaN, or a category has one")
    sets = _array(state, "left_sets", np.uint8, 2) if categorical else None
    _require(sets is None or sets.shape == (len(forks), BINS // 8), "its sets of categories are wrong")
    return Trees(forks, values, starts, sets)
