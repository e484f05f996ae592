"""Things that a traced function may do and that no replay could repeat. They must not pass in silence."""

import pickle
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core.dispatch import TraceError
from froog.core.tensor import Tensor
from froog.jitting.guards import Survey
from froog.support import nesting


def checked_call(function: Callable[..., Any], args: Any, kwargs: Any, survey: Survey) -> Any:
    sources = list(survey.generators), survey.mentions("random")  # the survey grows during the call
    given, chance = nesting.flatten((args, kwargs))[0], _state_of_chance(*sources)
    result = function(*args, **kwargs)
    known = set(map(id, given))
    if any(isinstance(x, Tensor) and id(x) not in known for x in nesting.flatten((args, kwargs))[0]):
        raise TraceError(
            "jit: the function puts a tensor into a list or dict that it was passed, where the caller would "
            "not find it. Return the tensor, or update the one that is there with assign()."
        )
    if chance != _state_of_chance(*sources):
        warnings.warn(
            "jit: the function drew random numbers from NumPy or Python while it was traced, and every call "
            "will use those same numbers. Draw with froog.random, or outside the function.",
            stacklevel=2,
        )
    return result


def _state_of_chance(generators: list[Any], named: bool) -> list[bytes]:
    # Where the code cannot have used the global generators, a change in them is another thread's doing.
    shared = [random.getstate(), np.random.get_state()] if named else []
    return [pickle.dumps(shared), *map(pickle.dumps, generators)]
