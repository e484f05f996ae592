"""jit equals eager, or says why not."""

import gc
import queue
import threading
import warnings
import weakref

import numpy as np
import pytest

import froog
from froog import Tensor, nn, optim
from froog.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:jit.*appends to traces")
SCALE = 2.0


def counted(fn, **options):
    """`fn` jitted, and a list that grows with each trace."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return fn(*args, **kwargs)

    return froog.jit(traced, **options), traces


def small_net(device):
    np.random.seed(1)
    layers = [
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 3),
    ]
    return nn.Sequential(*layers).to(device)


def batch(size, device):
    rng = np.random.default_rng(size)
    x = Tensor(rng.normal(size=(size, 2, 8, 8)).astype(np.float32), device=device, requires_grad=False)
    return x, Tensor(rng.integers(0, 3, size), device=device)


def trainer(model, opt):
    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step


def test_training_equals_eager_with_a_shorter_last_batch(device):
    runs = []
    for wrap in (lambda fn: fn, froog.jit):
        model = small_net(device)
        step = wrap(trainer(model, optim.SGD(model.parameters(), lr=0.05, momentum=0.9)))
        losses = [step(*batch(size, device)).item() for size in (8, 8, 5, 8, 5)]
        state = [value.numpy() for value in model.state_dict().values()]
        runs.append([losses, *state, *(p.grad.numpy() for p in model.parameters())])
    for eager, jitted in zip(*runs):
        np.testing.assert_allclose(jitted, eager, atol=2e-3 if device != "cpu" else 1e-5)


def test_a_float_argument_is_a_run_time_input(device):
    scaled, traces = counted(lambda x, k: x * (1 - k) + k**2)
    x = Tensor([2.0], device=device)
    assert [scaled(x, k).item() for k in (0.5, 2.0, 3.0)] == [1.25, 2.0, 5.0]
    assert len(traces) == 1


def test_python_may_branch_on_a_float_argument():
    pick, traces = counted(lambda x, k: x * k if k > 0 else -x)
    assert [pick(Tensor([1.0]), k).item() for k in (2.0, 3.0, -5.0, 4.0)] == [2, 3, -1, 4]
    assert len(traces) == 2


def test_a_changed_global_is_seen(monkeypatch):
    scaled = froog.jit(lambda x: x * SCALE)
    assert scaled(Tensor([1.0])).item() == 2
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert scaled(Tensor([1.0])).item() == 5


def test_changed_closures_attributes_items_and_arrays_are_seen():
    class Settings:
        gain = 1

    def helper(x):
        return x * table["k"]

    settings, table, offset, row = Settings(), {"k": 1}, 0, np.zeros(2, np.float32)
    weight = Tensor([1.0, 1.0])

    def plain(x):
        return helper(x) * settings.gain * weight + offset + row

    jitted, x = froog.jit(plain), Tensor([1.0, 2.0])
    assert jitted(x).tolist() == [1, 2]
    settings.gain = 3
    assert jitted(x).tolist() == plain(x).tolist() == [3, 6]
    table["k"] = 2
    assert jitted(x).tolist() == [6, 12]
    offset = 1
    assert jitted(x).tolist() == [7, 13]
    row[:] = 10
    assert jitted(x).tolist() == [17, 23]
    weight.data[:] = 0
    assert jitted(x).tolist() == [11, 11]
    weight = Tensor([1.0, 1.0])
    assert jitted(x).tolist() == [17, 23]


def test_train_and_eval_each_compile_once(device):
    model, twin = small_net(device), small_net(device)
    forward, traces = counted(lambda x: model(x))
    x, _ = batch(4, device)
    for training in (True, False, True, False):
        model.train(training), twin.train(training)
        nn.Linear(1, 1)  # another module changes nothing
        np.testing.assert_allclose(forward(x).numpy(), twin(x).numpy(), atol=5e-3)
    assert len(traces) == 2


@pytest.mark.parametrize("frozen", [False, True])
def test_new_weights_are_seen(device, frozen):
    model = small_net(device).eval()
    forward, traces = counted(lambda x: model(x), frozen=frozen)
    step = froog.jit(trainer(model, optim.SGD(model.parameters(), lr=0.1)))
    x, y = batch(4, device)
    doubled = {name: value * 2 for name, value in model.state_dict().items()}
    for change in (lambda: None, lambda: model.load_state_dict(doubled), *[lambda: step(x, y)] * 3):
        change()
        np.testing.assert_allclose(forward(x).numpy(), model(x).numpy(), atol=1e-2, rtol=1e-2)
    assert len(traces) == 1


def test_results_belong_to_the_caller(device):
    double = froog.jit(lambda x: x * 2)
    kept = [double(Tensor([float(i), 0.0], device=device)) for i in range(4)]
    views = [double(Tensor([float(i), 0.0], device=device))[:1] for i in range(4)]
    assert [x.tolist()[0] for x in kept] == [x.item() for x in views] == [0, 2, 4, 6]


def test_an_update_reaches_no_snapshot_view_or_array_of_the_callers(device):
    array = np.ones(4, np.float32)
    w = Tensor(array, device=device)
    bump = froog.jit(lambda: w.assign(w + 1))
    seen = []
    for take in (w.detach, lambda: w[1:], w.numpy, lambda: w.reshape(2, 2)):
        bump(), bump()
        seen.append(take())
    bump()
    assert [float(np.asarray(x).max()) for x in seen] == [3, 5, 7, 9]
    assert array.tolist() == [1] * 4 and w.tolist() == [10] * 4


def test_updates_that_read_each_other(device):
    a, b = Tensor([[1.0, 2.0], [3.0, 4.0]], device=device), Tensor([[5.0, 6.0], [7.0, 8.0]], device=device)

    @froog.jit
    def swap():
        old = a.detach()
        a.assign(b.T)
        b.assign(old @ b + b.T)

    x, y = a.numpy().copy(), b.numpy().copy()
    for _ in range(3):
        swap()
        x, y = y.T, x @ y + y.T
    np.testing.assert_allclose([a.numpy(), b.numpy()], [x, y], rtol=1e-6)


def test_dropout_draws_anew_and_follows_the_seed(device):
    def drop(x):
        return F.dropout(x, 0.5, training=True)

    x, masks = froog.ones(200, device=device), []
    for fn in (drop, froog.jit(drop)):
        froog.seed(3)
        masks.append([fn(x).tolist(), fn(x).tolist()])
    assert masks[0] == masks[1] and masks[1][0] != masks[1][1]


def test_a_new_learning_rate_does_not_compile_again(device):
    w = nn.Parameter(Tensor([1.0], device=device))
    opt = optim.SGD([w], lr=0.1)

    def plain():
        w.sum().backward()
        opt.step()

    step, traces = counted(plain)
    seen = []
    for rate in (0.1, 0.1, 0.1, 0.01, 0):
        opt.lr = rate
        step()
        seen.append(w.item())
    np.testing.assert_allclose(seen, [0.9, 0.8, 0.7, 0.69, 0.69], rtol=1e-6)
    assert len(traces) == 1


def test_gradients_accumulate_across_jitted_functions(device):
    w = nn.Parameter(Tensor([1.0, 2.0], device=device))
    opt = optim.SGD([w], lr=1.0)
    gather, step = froog.jit(lambda x: (w * x).sum().backward(accumulate=True)), froog.jit(opt.step)
    for _ in range(3):
        for value in (1.0, 2.0, 4.0):
            gather(Tensor([value, value], device=device))
        step()
    assert w.tolist() == [-20, -19] and w.grad.tolist() == [7, 7]


def test_an_argument_gets_a_gradient_only_on_request(device):
    w = Tensor([3.0], device=device)
    step = froog.jit(lambda x: (x * w).sum().backward())
    plain, asked = Tensor([2.0], device=device), Tensor([5.0], device=device, requires_grad=True)
    step(plain), step(asked)
    assert plain.grad is None and asked.grad.tolist() == [3] and w.grad.tolist() == [5]


def test_aliased_arguments():
    shared = Tensor([1.0])

    def plain(a, b):
        a += 1
        return b + shared

    jitted, x, y = froog.jit(plain), Tensor([10.0]), Tensor([20.0])
    assert [jitted(x, y).item(), jitted(x, x).item(), jitted(shared, y).item()] == [21, 13, 22]
    assert [jitted(x, y).item(), jitted(shared, y).item(), x.item(), shared.item()] == [22, 23, 13, 3]


def test_a_tensor_made_inside_starts_afresh():
    @froog.jit
    def total(x):
        result = Tensor(np.zeros(2, np.float32))
        result += x
        return result

    assert [total(Tensor([1.0, 2.0])).tolist() for _ in range(2)] == [[1, 2], [1, 2]]


def test_state_kept_in_an_attribute_is_carried_along():
    class Running:
        mean = None

        def __call__(self, x):
            self.mean = x * 1 if self.mean is None else (self.mean + x) / 2
            return self.mean

    running = Running()
    jitted, traces = counted(running)
    assert [jitted(Tensor([value])).item() for value in (8.0, 0.0, 0.0, 0.0)] == [8, 4, 2, 1]
    assert running.mean.item() == 1 and len(traces) == 2


def test_a_flag_that_the_function_flips_is_seen_and_a_counter_counts():
    first, calls = True, 0

    @froog.jit
    def once(x):
        nonlocal first, calls
        calls += 1
        result = x * (10 if first else 1)
        first = False
        return result

    assert [once(Tensor([1.0])).item() for _ in range(4)] == [10, 1, 1, 1]
    assert calls == 4 and once._programs.traces == 2


@pytest.mark.parametrize("look", [lambda x: x.item(), lambda x: 1 if x > 0 else 2, lambda x: x.numpy()])
def test_reading_a_traced_value_names_the_line(look):
    with pytest.raises(froog.TraceError, match=r"test_jit\.py:\d+.*froog\.where"):
        froog.jit(look)(Tensor([1.0]))


def test_a_failed_trace_changes_nothing():
    w = Tensor([1.0])

    @froog.jit
    def broken():
        (w * 2).sum().backward()
        w.assign(w + 1)
        return w.item()

    with pytest.raises(froog.TraceError):
        broken()
    assert w.tolist() == [1] and w.grad is None


def test_a_tensor_that_escapes_says_so():
    hidden = queue.LifoQueue()
    with pytest.warns(UserWarning, match="uses the queue hidden"):
        froog.jit(lambda x: hidden.put(x * 2))(Tensor([1.0]))
    escaped = hidden.get()
    for use in (escaped.item, lambda: escaped + 1):
        with pytest.raises(froog.TraceError, match="Return it"):
            use()


def test_it_inlines_in_transforms_and_in_jit():
    square = froog.jit(lambda x: (x * x).sum())
    assert froog.grad(square)(Tensor([3.0])).tolist() == [6]
    assert froog.jit(lambda x: square(x) + 1)(Tensor([3.0])).item() == 10


@pytest.mark.parametrize("value", [0.123456789, float("nan"), -float("inf"), -0.0])
def test_constants_reach_the_kernel_bit_for_bit(device, value):
    mask = Tensor(np.array([True, False]), device=device)
    result = froog.jit(lambda mask: froog.where(mask, value, 1.0))(mask)
    assert result.numpy()[:1].tobytes() == np.float32(value).tobytes()


def test_a_bad_label_is_named(device):
    model = small_net(device)
    step = froog.jit(trainer(model, optim.SGD(model.parameters(), lr=0.1)))
    x, y = batch(4, device)
    step(x, y)
    before = [value.numpy().copy() for value in model.state_dict().values()]
    with pytest.raises(IndexError, match="label 7"):
        step(x, Tensor(np.array([0, 7, 1, 2]), device=device)).item()
    if device == "cpu":
        for old, new in zip(before, model.state_dict().values()):
            np.testing.assert_array_equal(new.numpy(), old)
    assert np.isfinite(step(x, y).item())


def test_host_arguments_go_to_the_parameters_device(device):
    layer = nn.Linear(3, 2).to(device)
    x = np.random.randn(6, 3)[::-2]
    result = froog.jit(layer)(x)
    assert (result.device, result.dtype) == (device, froog.float32)
    np.testing.assert_allclose(result.numpy(), x @ layer.weight.numpy().T + layer.bias.numpy(), atol=1e-5)


def test_structures_methods_and_plain_arguments():
    class Model:
        @froog.jit
        def run(self, parts, *, times):
            return {"sum": (parts["a"] + parts["b"][0]) * times, "same": parts["a"], "note": "text"}

    model, parts = Model(), {"a": Tensor([1.0]), "b": [Tensor([2.0])]}
    for times in (2, 3):
        result = model.run(parts, times=times)
        assert (result["sum"].item(), result["same"].item(), result["note"]) == (3 * times, 1, "text")


def test_compiling_again_and_again_warns_and_keeps_few_programs():
    add = froog.jit(lambda x, count: x + count)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # new sizes cost little
        for size in range(2, 100):
            assert add(froog.zeros(size), 1).shape == (size,)
    with pytest.warns(UserWarning, match="compiled 10 times"):
        for count in range(2, 12):
            assert add(froog.zeros(1), count).item() == count
    assert sum(map(len, add._programs.by_key.values())) <= 64


def test_no_argument_is_kept_alive():
    add, array = froog.jit(lambda x: x + 1), np.ones(5, np.float32)
    alive = weakref.ref(array)
    add(array), add(Tensor(array))
    del array
    gc.collect()
    assert alive() is None


def test_threads_share_one_function(device):
    product, wrong = froog.jit(lambda x: (x @ x).sum()), []

    def work(value):
        x = froog.full((96, 96), value, device=device)
        wrong.extend(value for _ in range(50) if product(x).item() != value**2 * 96**3)

    workers = [threading.Thread(target=work, args=(float(i),)) for i in range(1, 5)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
    assert not wrong


def test_explain_lists_kernels_and_changes_no_weight(device, capsys):
    model = small_net(device)
    step = froog.jit(trainer(model, optim.Adam(model.parameters())))
    step(*batch(8, device))
    before = [value.numpy().copy() for value in model.state_dict().values()]
    step.explain()
    text = capsys.readouterr().out
    assert "GFLOP/s" in text and "GB/s" in text and "test_jit.py:" in text
    for old, new in zip(before, model.state_dict().values()):
        np.testing.assert_array_equal(new.numpy(), old)


def test_a_long_chain_compiles():
    def chain(x):
        for _ in range(5000):
            x = x * 0.5 + 1
        return x

    assert froog.jit(chain)(Tensor([0.0, 1.0])).tolist() == [2, 2]


def test_a_weight_from_ones_is_copied_only_once(device):
    weight = nn.Parameter(froog.ones(5, device=device))
    scale = froog.jit(lambda x: x * weight)
    assert scale(froog.full((5,), 2.0, device=device)).tolist() == [2] * 5
    assert all(weight._buffer.strides)
    weight.assign(weight.detach() * 3)
    assert scale(froog.full((5,), 2.0, device=device)).tolist() == [6] * 5
