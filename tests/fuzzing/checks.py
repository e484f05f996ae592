"""Run programs in each way, compare what they give, and shrink those that disagree."""

import traceback
import warnings
from collections import Counter
from unittest import mock

import numpy as np

import froog
from froog.backends import cpu, family
from froog.core import devices, dispatch, dtypes
from fuzzing.generator import FLOATS, INTEGERS, generate
from fuzzing.oracles import OPERATIONS, Reference, Shaken, tensor
from fuzzing.program import shrunk

BATCH = 10  # programs that share one jitted function, and so one run of the C compiler
_CALLS = 3
_SHAKES = 60


def results(programs, device="cpu", wrapper=lambda function: function):
    """For each program, all that it returns and leaves behind in a few calls, by name."""
    states = [
        {name: tensor(p.inputs[name].array(0), device, True) for name in p.names(True)} for p in programs
    ]
    functions = [p.function({**OPERATIONS, **state}) for p, state in zip(programs, states)]
    together = wrapper(lambda arguments: [function(*given) for function, given in zip(functions, arguments)])
    found = [{} for _ in programs]
    for call in range(_CALLS):
        passed = [
            {name: tensor(p.inputs[name].array(call), device, False) for name in p.names(False)}
            for p in programs
        ]
        returned = together([list(given.values()) for given in passed])
        for program, state, given, outputs, seen in zip(programs, states, passed, returned, found):
            # Results are read only at the end, so that a later call that overwrites one is caught.
            seen |= {f"call {call}, result {name}": x for name, x in zip(program.outputs, outputs)}
            # State is copied instead, since only memory that nobody else holds is updated in place.
            seen |= {f"call {call}, {name}": np.array(x.numpy()) for name, x in (state | given).items()}
            seen |= {
                f"call {call}, {name}.grad": np.array(x.grad.numpy())
                for name, x in state.items()
                if x.grad is not None
            }
            for name in list(state)[:1] if call == 1 else ():
                state[name].assign(program.inputs[name].array(7))
    return [
        {name: x.numpy() if isinstance(x, froog.Tensor) else x for name, x in seen.items()} for seen in found
    ]


def _on_numpy(program, mode):
    with dispatch.using(mode=mode):
        return results([program])[0]


def _eagerly(programs, device):
    with (
        mock.patch.object(dispatch, "_SMALL", -1),
        mock.patch.object(cpu, "_LARGE", 0),
    ):  # kernels at any size
        return results(programs, device)


def _with_generic_kernels(programs, device):
    with mock.patch.object(family, "_OWN_SIZES", 0):
        return results(programs, device, froog.jit)


def _in_pytorch(programs, device):
    from fuzzing import pytorch

    return [pytorch.first_call(program) for program in programs]


WAYS = {
    "jit": lambda programs, device: results(programs, device, froog.jit),
    "frozen": lambda programs, device: results(programs, device, froog.jit(frozen=True)),
    "generic": _with_generic_kernels,
    "eager": _eagerly,
    "pytorch": _in_pytorch,
}


def _distance(a, b):
    if not dtypes.is_float(a.dtype):
        return np.where(a == b, 0, np.maximum(1, np.abs(a.astype(np.float64) - b)))
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.where(
        (a == b) | np.isnan(a) & np.isnan(b), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    )


def disagreement(program, found, way):
    """How `found` differs from NumPy's results by more than rounding explains; None if it does not."""
    expected, errors = _on_numpy(program, Reference()), {}
    if way != "pytorch" and expected.keys() != found.keys():
        return f"only one side has {sorted(expected.keys() ^ found.keys())}"
    for name, value in found.items():
        wanted = expected.get(name, np.zeros_like(value))
        if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
            return f"{name} is {value.dtype}{value.shape}, not {wanted.dtype}{wanted.shape}"
        if value.tobytes() != wanted.tobytes():
            errors[name] = _distance(value, wanted)
            if way == "pytorch":  # its gradients use other formulas, which meet 0 * inf in other places
                slack = 1e-9 * (1 + np.abs(wanted)) if dtypes.is_float(value.dtype) else 0
                undefined = name.endswith("grad") & ~(np.isfinite(value) & np.isfinite(wanted))
                errors[name] = np.where(undefined | (errors[name] <= slack), 0, errors[name])
    for shake in range(_SHAKES):
        if not (errors := {name: error for name, error in errors.items() if error.any()}):
            return None
        shaken = _on_numpy(program, Shaken(shake))
        for name, error in errors.items():
            if name in expected:
                spread = _distance(shaken[name], expected[name])
                if spread.any() and expected[name].dtype == np.float32:  # any cell may round the other way
                    spread = np.fmax(spread, np.spacing(np.abs(expected[name])) / 4)
                errors[name] = np.where(error <= 4 * spread, 0, error)
    for name, error in errors.items():
        if error.any():
            cell = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
            wanted = expected[name][cell] if name in expected else None
            count = np.count_nonzero(error)
            return f"{name}{list(cell)} is {found[name][cell]}, not {wanted} ({count} cells differ)"
    return None


def _complaints(programs, way, device):
    try:
        found = WAYS[way](programs, device)
    except Exception:
        return [traceback.format_exc(limit=-3)] * len(programs)
    return [disagreement(program, one, way) for program, one in zip(programs, found)]


def _failures(programs, way, device):
    for program, together in zip(programs, _complaints(programs, way, device)):
        if together and (alone := _complaints([program], way, device)[0]):

            def fails(smaller, alone=alone):
                complaint = _complaints([smaller], way, device)[0] or ""
                return complaint and complaint.startswith("Traceback") == alone.startswith("Traceback")

            small = shrunk(program, fails)
            yield f"seed {program.seed}, {way}: {_complaints([small], way, device)[0]}\n{small}"
            if together.startswith("Traceback"):
                others = [other for other in programs if other is not program]
                yield from _failures(others, way, device)
                return
        elif together and (program is programs[-1] or not together.startswith("Traceback")):
            yield f"seed {program.seed}, {way}, only in its batch: {together}\n{program}"


def _types(device):
    def works(name):
        try:
            devices.get(device).allocate(1, dtypes.as_dtype(name))
        except devices.DeviceError:
            return False
        return True

    return frozenset(filter(works, FLOATS + INTEGERS))


def check(seeds, device="cpu", eager_share=10, pytorch=True):
    """Check the programs of `seeds` as one batch. Returns the failures as text, and the runs of each way."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        programs = [generate(seed, _types(device)) for seed in seeds]
        chosen = {
            ("jit", "jit", "frozen", "jit", "generic", "frozen")[seeds[0] // BATCH % 6]: programs,
            "eager": [p for p in programs if eager_share and p.seed % eager_share == 0],
            "pytorch": [p for p in programs if pytorch and p.plain],
        }
        failures = [text for way, some in chosen.items() if some for text in _failures(some, way, device)]
    return failures, Counter({way: len(some) for way, some in chosen.items()})
