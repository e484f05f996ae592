"""Random forests, and gradient boosting on any differentiable loss, with scikit-learn's conventions."""

from __future__ import annotations

import os
from typing import Any

from froog.trees import storage
from froog.trees.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from froog.trees.forest import RandomForestClassifier, RandomForestRegressor

__all__ = [
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]

_MODELS = (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


def load(path: str | os.PathLike[str]) -> Any:
    """The model that `model.save(path)` wrote. Nothing in the file is run; a damaged one raises a ValueError.

    >>> import tempfile
    >>> forest = froog.trees.RandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forest.save(f"{folder}/forest.safetensors")
    ...     froog.trees.load(f"{folder}/forest.safetensors").predict([[1]]).tolist()
    ['yes']
    """
    return storage.read(path, {kind.__name__: kind for kind in _MODELS})
