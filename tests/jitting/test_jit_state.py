"""Python state around a jitted function: each scenario must give the same numbers with and without jit."""

import collections
import copy
import math
import random
import types

import numpy as np
import pytest

import froog
from froog import Tensor, nn, optim

pytestmark = pytest.mark.filterwarnings("error:jit")  # none of these may trace at every call


def pair(value):
    return Tensor([value, value], requires_grad=False)


def two_variables_start_as_one_tensor(jit):
    h = c = pair(1)

    @jit
    def step():
        nonlocal h, c
        h, c = h * 2 + c, c + 1
        return h

    return [step() for _ in range(14)]


def state_starts_as_a_tensor_that_is_also_read(jit):
    start = state = pair(1)

    @jit
    def step():
        nonlocal state
        state = state + start
        return state

    return [step() for _ in range(14)]


def state_is_a_tuple(jit):
    state = pair(1), pair(2)

    @jit
    def step():
        nonlocal state
        h, c = state
        state = h + c, c * 2
        return state[0]

    return [step() for _ in range(14)]


def state_is_passed_along(jit):
    previous, current = pair(0), pair(1)

    @jit
    def step():
        nonlocal previous, current
        previous, current = current, current + previous
        return current

    return [step() for _ in range(14)] + [previous]


def variables_are_swapped(jit):
    a, b = pair(1), pair(2)

    @jit
    def step():
        nonlocal a, b
        a, b = b, a
        return a * 10 + b

    return [step() for _ in range(14)] + [a]


def a_flag_alternates(jit):
    even = True

    @jit
    def step(x):
        nonlocal even
        even = not even
        return x * (2 if even else 3)

    return [step(pair(1)) for _ in range(14)]


def the_mode_is_changed_inside(jit):
    model = nn.Dropout(1.0)

    @jit
    def evaluate(x):
        model.eval()
        return model(x)

    found = []
    for _ in range(3):
        model.train()
        found += [evaluate(pair(1)), model(pair(1))]
    return found


def state_is_reset_inside(jit):
    box = types.SimpleNamespace(total=None)

    @jit
    def take():
        total, box.total = box.total, None
        return total * 2

    found = []
    kept = pair(3)
    for _ in range(3):
        box.total = kept
        found += [take(), pair(box.total is None)]
    return found


def a_modules_list_and_dict_are_edited(jit):
    class Scaled(nn.Module):
        def __init__(self):
            self.scales, self.options, self.layers = [2.0], {"shift": 1.0}, [nn.ReLU()]

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            return x * self.scales[0] + self.options["shift"]

    model, tanh = Scaled(), nn.Tanh()
    run, found = jit(model), []
    for edit in (
        lambda: None,
        lambda: model.scales.__setitem__(0, 5.0),
        lambda: model.options.update(shift=7.0),
        lambda: model.layers.append(tanh),
    ):
        edit()
        found += [run(pair(1)), run(pair(1))]
    return found


def a_set_and_a_deque_are_edited(jit):
    names, recent = {"a"}, collections.deque([1.0], maxlen=1)
    run, found = jit(lambda x: x * (2 if "b" in names else 1) + recent[0]), []
    for edit in (lambda: None, lambda: names.add("b"), lambda: recent.append(5.0)):
        edit()
        found.append(run(pair(1)))
    return found


def an_array_of_another_type_is_refilled(jit):
    mask = np.ones(50_000)
    run, found = jit(lambda x: (x[0] * mask).sum() + Tensor(mask, dtype="float32").sum()), []
    for value in range(14):
        mask[:] = value
        found.append(run(pair(1)))
    return found


def numpy_computes_on_an_array_that_is_refilled(jit):
    weights = np.ones(2, np.float32)
    run, found = jit(lambda x: x * (weights / 2) + weights[0]), []
    for value in range(3):
        weights[:] = value
        found.append(run(pair(1)))
    return found


def an_array_of_indices_is_refilled(jit):
    rows = np.zeros(3, np.int32)
    run, found = jit(lambda x: x[rows]), []
    for value in range(14):
        rows[:] = value
        found.append(run(Tensor(np.arange(20.0))))
    return found


def a_weight_is_stepped_through_its_data(jit):
    w = Tensor([[1.0, 2.0], [3.0, 4.0]])
    run, found = jit(frozen=True)(lambda x: x @ (w * 2)), []
    for _ in range(3):
        w.data -= 1
        found.append(run(Tensor(np.eye(2, dtype=np.float32))))
    return found


def a_class_attribute_is_changed(jit):
    class Scaled(nn.Module):
        scale = 2.0

        def forward(self, x):
            return x * self.scale

    model = Scaled()
    run, found = jit(model), []
    for owner, value in ((Scaled, 2.0), (Scaled, 3.0), (model, 4.0)):
        owner.scale = value
        found.append(run(pair(1)))
    return found


def an_attribute_appears(jit):
    settings = types.SimpleNamespace()
    run = jit(lambda x: x * getattr(settings, "scale", 1))
    first = run(pair(1))
    settings.scale = 5
    return [first, run(pair(1))]


def a_float_argument_is_inspected(jit):
    run = jit(lambda x, scale: x * scale if isinstance(scale, float) else x)
    return [run(pair(1), value) for value in (2.0, 3.0, None)]


def a_float_argument_is_compiled_in(jit):
    run = jit(
        lambda x, value: froog.pad(x, 1, constant_values=value) + nn.functional.pad(x, (2, 0), value=value)
    )
    return [run(pair(1), value) for value in (2.0, 3.0, 2.0)]


def a_float_argument_goes_through_numpy(jit):
    scalars = jit(lambda x, value: x * np.exp2(np.float64(2) * +value))
    arrays = jit(lambda x, value: x * [value, math.trunc(value)] + np.ones(2) * value + value.is_integer())
    return [scalars(pair(1), float(n)) for n in range(14)] + [arrays(pair(1), value) for value in (2.0, 3.5)]


def a_float_argument_is_kept(jit):
    box = types.SimpleNamespace(rate=0.0)

    @jit
    def step(x, rate):
        box.rate = rate
        return x * box.rate

    return [x for rate in (2.0, 3.0, 4.0) for x in (step(pair(1), rate), pair(box.rate))]


def float_arguments_are_averaged(jit):
    meter = nn.Identity()
    meter.mean = 0

    @jit
    def step(x, value):
        meter.mean = 0.5 * meter.mean + value
        return x * meter.mean

    found = [step(pair(1)[: 1 + call % 2], float(call)) for call in range(14)]
    meter.mean = -3.0
    return [*found, step(pair(1), 1.0), pair(meter.mean), pair(type(meter.mean) is float)]


def float_arguments_are_passed_down_a_line(jit):
    box = types.SimpleNamespace(last=1.0, older=0.0)

    @jit
    def step(x, value):
        gone = box.older
        box.older, box.last = box.last, value
        return x * gone if gone > 4 else x, gone

    results = [step(pair(1), float(call)) for call in range(14)]
    return [x for tensor, gone in results for x in (tensor, pair(gone))]


def a_kept_float_is_sometimes_reset(jit):
    total = 0.0

    @jit
    def step(x, value, reset):
        nonlocal total
        total = 0.0 if reset else total + value
        return x * total

    return [step(pair(1), 2.0, reset) for reset in (False, False, True, True, False, True, False)]


def two_functions_keep_floats_in_one_place(jit):
    box = types.SimpleNamespace()

    def keep(x, rate):
        box.rate = rate
        return x

    first, second, found = jit(keep), jit(keep), []
    for rate, step in enumerate([first, second, first, first, second, first]):
        step(pair(1), float(rate))
        found.append(pair(box.rate))
    return found


def state_is_an_item(jit):
    cache = [pair(0)]

    @jit
    def step(x):
        cache[0] = cache[0] + x
        return cache[0]

    return [step(pair(1)) for _ in range(14)]


def a_gradient_is_also_held_by_name(jit):
    w = Tensor([1.0, 2.0])
    w.grad = first = pair(1)
    run, found = jit(lambda: w.grad + first * 10), []
    for value in range(3):
        found.append(run())
        w.grad = pair(value + 5)
    return found


def state_is_also_an_argument(jit):
    box = types.SimpleNamespace(h=pair(1))

    @jit
    def step(x):
        box.h += 1
        box.h = box.h * 2
        return x * 1

    return [step(box.h if call % 2 else pair(0)) for call in range(6)]


def weights_are_frozen_for_a_part_of_the_step(jit):
    w, v = Tensor([1.0]), Tensor([2.0])

    @jit
    def step():
        w.requires_grad = False
        (w * v).backward()
        w.requires_grad = True
        return v.grad

    return [step(), pair(w.requires_grad), step(), pair(w.requires_grad)]


def weights_stay_frozen(jit):
    w, found = Tensor([1.0]), []

    @jit
    def freeze():
        doubled = w * 2
        w.requires_grad = False
        return doubled

    for _ in range(3):
        w.requires_grad = True
        found += [freeze(), pair(w.requires_grad)]
    return found


def an_optimizer_keeps_its_state_on_the_weights(jit):
    w = nn.Parameter([1.0, 2.0])

    @jit
    def step():
        (w * w).sum().backward()
        w.count = getattr(w, "count", 0) + 1
        w.speed = getattr(w, "speed", 0) + w.grad
        w.assign(w - w.speed / 4 * (w.count % 2))
        return w

    return [step() for _ in range(14)][-1:] + [pair(w.count)]


def a_rate_is_read_from_its_schedule(jit):
    schedule = optim.ExponentialLR(optim.SGD([nn.Parameter([1.0])], lr=1.0), 0.5)
    run = jit(lambda x: x * schedule.get_last_lr()[0])
    return [schedule.step() or run(pair(1)) for _ in range(3)]


def an_array_is_an_operand_and_also_summed(jit):
    weights = np.ones(2, np.float32)
    run = jit(lambda x: x * weights + np.sum(weights))
    return [weights.fill(value) or run(pair(1)) for value in range(3)]


def the_exact_type_of_a_number_is_asked_for(jit):
    box = types.SimpleNamespace(count=0)

    @jit
    def step(x, rate):
        box.count += 1
        return x * (type(rate) is float and type(box.count) is int)

    return [step(pair(1), 2.0) for _ in range(3)]


SCENARIOS = [
    value
    for value in list(globals().values())
    if isinstance(value, types.FunctionType) and value.__code__.co_varnames[:1] == ("jit",)
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_jit_equals_eager(scenario):
    def unchanged(function=None, frozen=False):
        return function or unchanged

    assert [x.tolist() for x in scenario(froog.jit)] == [x.tolist() for x in scenario(unchanged)]


def test_a_list_that_grows_by_tensors_is_not_replayed_stale():
    cache = []

    @froog.jit
    def step(x):
        cache.append(x * 2)
        return sum(cache)

    assert [step(pair(1)).tolist()[0] for _ in range(3)] == [2, 4, 6]


def test_each_call_records_its_own_tensors_and_floats():
    records = []
    step = froog.jit(lambda x, rate: records.append((rate * 2, x * rate)))
    for rate in range(12):
        step(pair(1), float(rate))
    assert [(rate, x.tolist()[0]) for rate, x in copy.deepcopy(records)] == [(2 * i, i) for i in range(12)]
    assert type(records[0][0]) is float


def test_a_tensor_put_into_an_argument_reaches_the_caller():
    step, state = froog.jit(lambda state: state.update(h=state["h"] + 1)), {"h": pair(1)}
    for _ in range(12):
        step(state)
    assert state["h"].tolist() == [13, 13]


@pytest.mark.parametrize("source", ["numpy", "python", "generator", "seed"])
def test_foreign_random_numbers_warn(source):
    rng = np.random.default_rng(0)
    functions = {
        "numpy": lambda x: x + np.random.rand(2),
        "python": lambda x: x + random.random(),
        "seed": lambda x: np.random.seed(0),
        "generator": lambda x: x + rng.normal(),
    }
    with pytest.warns(UserWarning, match="froog.random"):
        froog.jit(functions[source])(pair(1))
    froog.jit(lambda x: x + froog.random.normal((2,)) + Tensor.randn(2))(pair(1))
