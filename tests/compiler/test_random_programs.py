"""Random programs give the same results jitted, in eager kernels, on NumPy and in PyTorch."""

import numpy as np
import pytest
from fuzzing import checks, looping, sanitized
from fuzzing.generator import generate
from fuzzing.program import shrunk
from support import need

import froog
from froog import Tensor
from froog.backends import cpu
from froog.compiler import formulas

need("torch")


@pytest.mark.parametrize("first", range(0, 200, checks.BATCH))
def test_random_programs(device, first):
    if device != "cpu" and first >= 50:
        pytest.skip("a driver compiles each kernel on its own, which is slow; use `python -m fuzzing`")
    failures, _ = checks.check(range(first, first + checks.BATCH), device, eager_share=20)
    assert not failures, "\n\n".join(failures)


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_and_branches_equal_their_unrolled_form(device, seed):
    if device != "cpu" and (seed >= 2 or "float64" not in checks._types(device)):
        pytest.skip("use `python -m fuzzing.looping`")
    assert looping.disagreement(seed, device) is None


def test_programs_run_with_an_allocation_for_each_storage(monkeypatch):
    """As they do for `python -m fuzzing --sanitize`."""
    for owner, name in (cpu, "aligned_bytes"), (cpu.program, "aligned_bytes"), (cpu, "CpuProgram"):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    sanitized.separate_storages()
    failures, runs = checks.check(range(10), eager_share=0, pytorch=False)
    assert not failures and runs["jit"] == 10


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(formulas._SPELLED_OUT, "minimum", formulas._SPELLED_OUT["maximum"])
    programs = map(generate, range(1000))
    seed = next(p.seed for p in programs if "P.minimum(" in str(p.lines[-1:]) and len(p.lines) > 4)
    failures, _ = checks.check([seed], eager_share=0, pytorch=False)
    assert len(failures) == 1 and "P.minimum(" in failures[0]
    small = shrunk(generate(seed), lambda program: "P.minimum(" in program.source())
    assert len(small.lines) == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_an_integer_power_wraps_around(device, dtype):
    base, exponent = (np.array(x, dtype) for x in ([2, 3, 5, 7, 1], [64, 100, 127, 65, 99]))
    found = froog.jit(lambda a, b: [a**b, a**70])(
        Tensor(base, device=device), Tensor(exponent, device=device)
    )
    assert [x.tolist() for x in found] == [(base**exponent).tolist(), (base**70).tolist()]


def test_a_value_that_is_stored_for_a_later_user_is_ready_for_an_earlier_one(device):
    def program(a, b):
        row = a @ b
        return row @ froog.concat([row, row], axis=-1).reshape((4, 33, 2))

    a, b = (Tensor(np.random.randint(3, size=(4, 1, n)), dtype="float16", device=device) for n in (1, 33))
    assert froog.jit(program)(a, b).tolist() == program(a, b).tolist()
