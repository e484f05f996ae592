"""Whatever a trace reads is guarded, and whatever it changes is repeated or named in a warning."""

import collections
import cProfile
import dataclasses
import functools
import itertools
import math
import os
import subprocess
import sys
import textwrap
import types

import numpy as np
import pytest
from fuzzing import pythons

import froog
from froog import Tensor, nn, optim

pytestmark = pytest.mark.filterwarnings("error:jit")
ONE = froog.ones(1)


def both_ways(program):
    return program(lambda function: function), program(froog.jit)


@pytest.mark.parametrize("first", [0, 100, 200])
def test_random_python_agrees_or_speaks(first):
    with pythons.compiling_each_graph_once():
        outcomes = collections.Counter(map(pythons.outcome, range(first, first + 100)))
    assert outcomes["agreed"] > 75


@pytest.mark.parametrize("seed", [1144, 1187, 1344, 1488, 11001, 11617, 17920, 19385, 23627])
def test_random_python_that_once_failed(seed):
    assert pythons.outcome(seed) in ("agreed", "agreed, eagerly", "warned")


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_hand_written_adam_counts_its_steps_in_two_programs(is_argument):
    def program(wrap):
        w, kept = nn.Parameter([1.0, 2.0]), {"step": 0, "mean": froog.zeros(2)}
        closed_over = None if is_argument else kept

        @wrap
        def step(given):
            state = given or closed_over
            (w * w).sum().backward()
            state["step"] += 1
            state["mean"] = 0.9 * state["mean"] + 0.1 * w.grad
            w.assign(w - 0.1 * state["mean"] / (1 - 0.9 ** state["step"]))

        for _ in range(20):
            step(kept if is_argument else None)
        assert wrap is not froog.jit or step._programs.traces == 2
        return [*w.tolist(), kept["step"]]

    np.testing.assert_allclose(*both_ways(program), rtol=1e-4)


def test_state_that_no_program_can_follow_runs_eagerly_after_one_warning():
    state = {"step": 0}

    @froog.jit
    def step(x):
        state["step"] += 1
        return x * Tensor([math.sqrt(state["step"]), 0])

    line = step.__wrapped__.__code__.co_firstlineno + 2
    with pytest.warns(UserWarning, match=rf"state at .*test_jit_guards\.py:{line}.*runs eagerly") as heard:
        found = [step(ONE).tolist()[0] ** 2 for _ in range(15)]
    assert len(heard) == 1 and found == pytest.approx(range(1, 16))


def test_what_cannot_be_repeated_is_named_once_with_its_line():
    numbers, big, log = itertools.count(1), np.zeros(100_000), []

    @froog.jit
    def step(x):
        scale = next(numbers)
        big[7] += 1
        log.append("called")
        return x * scale

    with pytest.warns(UserWarning) as heard:
        step(ONE), step(ONE)
    (text,) = [str(x.message) for x in heard]
    for offset, words in enumerate(["takes from the iterator", "writes into", "appends to log"], 2):
        assert f"test_jit_guards.py:{step.__wrapped__.__code__.co_firstlineno + offset} {words}" in text


def test_the_environment_an_import_and_a_cached_object_are_guarded(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("SCALE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SCALE", "3")
    settings = functools.cache(lambda: types.SimpleNamespace(scale=5))
    settings()

    @froog.jit
    def scaled(x):
        import late_settings

        return x * late_settings.SCALE * int(os.getenv("SCALE")) * settings().scale

    assert [scaled(ONE).item() for _ in range(2)] == [30, 30]
    sys.modules["late_settings"].SCALE = 1
    assert scaled(ONE).item() == 15
    monkeypatch.setenv("SCALE", "1")
    assert scaled(ONE).item() == 5
    settings().scale = 1
    assert scaled(ONE).item() == 1


def test_a_reordered_module_dict_is_seen():
    layers = nn.ModuleDict({"a": nn.ReLU(), "b": nn.Sigmoid()})
    run = froog.jit(lambda x: functools.reduce(lambda y, layer: layer(y), layers.values(), x))
    assert run(-ONE).item() == 0.5
    first = layers["a"]
    del layers["a"]
    layers["a"] = first
    assert run(-ONE).item() == pytest.approx(0.2689414)


def test_of_a_large_vocabulary_only_what_is_looked_up_is_guarded():
    class Tagger(nn.Module):
        def __init__(self):
            self.vocabulary, self.words = {str(i): i for i in range(50_000)}, [*map(str, range(50_000))]

        def forward(self, x):
            return x * self.vocabulary["7"] + len(self.vocabulary)

    model = froog.jit(Tagger())
    assert model(ONE).item() == 50_007 and type(model.vocabulary) is dict
    guards = model._jitted._programs.last.guards
    assert len(guards.counted_probes) + len(guards.items) < 30
    model.vocabulary["7"] = 1
    assert model(ONE).item() == 50_001


def test_a_new_dataclass_at_each_call_needs_no_new_program():
    @dataclasses.dataclass
    class Batch:
        x: Tensor
        scale: int

    scaled = froog.jit(lambda batch: Batch(batch.x * batch.scale, 0))
    assert [scaled(Batch(ONE * i, 2)).x.item() for i in range(12)] == list(range(0, 24, 2))


def test_seeds_and_initialisers_act_at_each_call():
    def program(wrap):
        froog.seed(0)
        w = froog.zeros(3)
        fill = wrap(lambda std: nn.init.normal_(w, std=std) * 1)
        seeded = wrap(lambda: froog.seed(1) or froog.random.uniform(3))
        return [x.tolist() for x in (fill(1.0), fill(1.0), fill(9.0), seeded(), seeded(), fill(1.0))]

    np.testing.assert_allclose(*both_ways(program), rtol=1e-6)


def test_numpy_arguments_keep_their_precision_until_they_meet_a_tensor():
    def program(wrap):
        w = Tensor([2.0])
        centred, kept = wrap(lambda x: (x - x.mean()) * w), wrap(lambda x: Tensor(x) * w)
        arrays = [np.array([1, 3], np.float32), np.array([1e9 + 1, 1e9 + 3])]
        return [(y.dtype, y.tolist()) for x in arrays for y in (centred(x), kept(x))]

    eager, jitted = both_ways(program)
    assert eager == jitted


def test_arrays_of_bfloat16_and_of_text_are_arguments_too():
    scaled = froog.jit(lambda x, words: ONE * x * len(words[0]))
    array, words = np.ones(1, froog.bfloat16), np.array(["ab"])
    assert scaled(array, words).item() == 2
    array[:], words[:] = 3, "a"
    assert scaled(array, words).item() == 3


def test_an_update_of_a_numpy_argument_reaches_the_array():
    array, bump = np.zeros(2, np.float32), froog.jit(lambda x: x.__iadd__(1))
    bump(array), bump(array)
    assert array.tolist() == [2, 2]


def test_arithmetic_on_a_float_argument_grows_linearly():
    def grown(x, t):
        for _ in range(2000):
            t = t + 0.001 * t
        return x * t

    jitted = froog.jit(grown)
    assert [jitted(ONE, t).item() for t in (0.5, 2.0)] == [grown(ONE, t).item() for t in (0.5, 2.0)]


def test_guards_work_beside_a_debugger_and_a_profiler():
    box, calls = types.SimpleNamespace(scale=2), []
    read = lambda: box.scale  # noqa: E731
    scaled, before = froog.jit(lambda x: x * read()), sys.gettrace()
    sys.settrace(lambda frame, *_: calls.append(frame.f_code))
    try:
        with cProfile.Profile():
            scaled(ONE)
    finally:
        sys.settrace(before)
    box.scale = 3
    assert scaled(ONE).item() == 3 and read.__code__ in calls


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_another_threads_trace_can_jit():
    script = """
        import os, signal, threading, froog
        w, inside, go, parent = froog.ones(1), threading.Event(), threading.Event(), os.getpid()
        @froog.jit
        def step():
            w.assign(w + 1)
            if os.getpid() == parent:
                inside.set(), go.wait()
        (thread := threading.Thread(target=step)).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(100)
            step()
            os._exit(int(w.item()))
        status = os.waitpid(child, 0)[1]
        go.set(), thread.join()
        print(os.waitstatus_to_exitcode(status), w.item())
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert done.stdout == "2 2.0\n", done.stderr


def test_off_runs_eagerly(monkeypatch):
    monkeypatch.setenv("FROOG_JIT", "off")
    assert froog.jit(lambda x: x.item())(ONE) == 1
    monkeypatch.setenv("FROOG_JIT", "of")
    with pytest.raises(ValueError, match="on, off or check"):
        froog.jit(abs)(ONE)


def test_check_takes_each_step_once(monkeypatch):
    def program(wrap):
        froog.seed(0)
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 1))
        opt, state = optim.Adam(model.parameters(), lr=0.01), {"calls": 0}
        schedule = optim.ExponentialLR(opt, 0.5)

        @wrap
        def step(x):
            (loss := (model(x) ** 2).mean()).backward()
            opt.step(), schedule.step()
            state["calls"] += 1
            return loss

        return [step(froog.random.normal((8, 2))).item() for _ in range(4)] + [opt.lr, state["calls"]]

    monkeypatch.setenv("FROOG_JIT", "check")
    np.testing.assert_allclose(*both_ways(program), rtol=1e-4)


def test_check_finds_what_no_guard_can_see(monkeypatch, tmp_path):
    monkeypatch.setenv("FROOG_JIT", "check")
    (path := tmp_path / "scale").write_text("2")
    w = froog.ones(1)
    returned = froog.jit(lambda x: x * int(path.read_text()))
    stored = froog.jit(lambda: w.assign(ONE * int(path.read_text())) is None)
    returned(ONE), stored()
    path.write_text("3")
    with pytest.raises(froog.TraceError, match=r"its result: at \[0\] it is 2.0, not 3.0"):
        returned(ONE)
    with pytest.raises(froog.TraceError, match="that it updates"):
        stored()
