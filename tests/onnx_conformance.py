"""ONNX's own node tests. `python tests/onnx_conformance.py [--jit] [PATTERN]` runs them all, with a tally."""

import collections
import importlib
import pkgutil
import re
import sys
import warnings

import numpy as np
from support import need

import froog

onnx = need("onnx")

from onnx.backend.test.case import node  # noqa: E402

from froog.onnx import Model  # noqa: E402
from froog.onnx.values import ELEMENT_TYPES  # noqa: E402


def has_our_types(case):
    ends = [*case.model.graph.input, *case.model.graph.output]
    return all(end.type.tensor_type.elem_type in ELEMENT_TYPES for end in ends)


def cases(skipped=()):
    """ONNX makes them when their modules are imported, which takes long for some."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        for module in pkgutil.iter_modules(node.__path__):
            if module.name not in skipped:
                importlib.import_module(f"{node.__name__}.{module.name}")
    return list(node._NodeTestCases)


def is_random(case):
    """ONNX's expected numbers are just one draw."""
    return "bernoulli" in case.name


def _arrays(value):
    if isinstance(value, list):
        return [_arrays(each) for each in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _compare(got, want, case):
    if isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want):
            _compare(*pair, case)
    elif want is None:
        assert got is None
    else:
        got, want = got.numpy(), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), (
            got.shape,
            got.dtype,
            want.shape,
            want.dtype,
        )
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:  # the expected values were rounded at every step: allow a few of the last bits, too
            eps = 4 * float(froog.finfo(want.dtype).eps) if want.dtype.itemsize == 2 else 0
            atol = 1e-6 if "dft_inverse" in case.name else case.atol  # it expects 2e-7 for an exact 0
            np.testing.assert_allclose(got.astype(float), want.astype(float), max(case.rtol, eps), atol)


def check(case, mode=lambda model: model):
    """Raises NotImplementedError for a refusal, and AssertionError for a wrong result."""
    model = Model(case.model)
    for inputs, wanted in case.data_sets:
        results = mode(model)(*_arrays(list(inputs)))
        _compare(list(results) if len(wanted) > 1 else [results], _arrays(list(wanted)), case)


def tally(chosen, mode=lambda model: model):
    """The names of the cases, by their outcome, each with its message."""
    outcomes = collections.defaultdict(dict)
    for case in chosen:
        try:
            check(case, mode)
            outcomes["passed"][case.name] = ""
        except Exception as error:
            refused = isinstance(error, (NotImplementedError, froog.TraceError))
            outcomes["refused" if refused else "wrong"][case.name] = " ".join(repr(error).split())[:300]
    return outcomes


if __name__ == "__main__":
    pattern = next((word for word in sys.argv[1:] if word != "--jit"), "")
    chosen = [case for case in cases() if has_our_types(case) and not is_random(case)]
    chosen = [case for case in chosen if re.search(pattern, case.name)]
    outcomes = tally(chosen, *[froog.jit] * ("--jit" in sys.argv))
    for outcome in "refused", "wrong":
        for name, message in outcomes[outcome].items():
            print(f"{outcome}: {name}: {message}")
    print({outcome: len(names) for outcome, names in outcomes.items()}, "of", len(chosen))
    sys.exit(bool(outcomes["wrong"]))
