"""Loops and branches mean what Python's own do: eagerly, under jit, and under every transform."""

import _thread
import collections
import threading

import numpy as np
import pytest

import froog
from froog import Tensor, cond, fori_loop, grad, jit, jvp, nn, scan, vmap, while_loop
from froog.support import nesting
from froog.tensor import Function
from froog.transforms import tracing


def normal(*shape, device="cpu"):
    return Tensor(np.random.standard_normal(shape).astype(np.float32), device=device)


def agree(found, expected, tolerance=2e-5):
    (found, outline), (expected, wanted) = nesting.flatten(found), nesting.flatten(expected)
    assert outline == wanted
    for a, b in zip(found, expected):
        if b is None:
            assert a is None
        else:
            assert a.shape == np.shape(b)
            np.testing.assert_allclose(a.numpy(), np.asarray(b), rtol=tolerance, atol=tolerance)


def unrolled(f, carry, xs, reverse=False):
    ys = []
    for i in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, y = f(carry, xs[i])
        ys.append(y)
    return carry, froog.stack(ys[::-1] if reverse else ys)


def network(loop, reverse=False):
    def loss(w, h, xs):
        def step(h, x):
            h = froog.tanh(h @ w + x) * h.sum().sin()
            return h, h * x

        h, ys = loop(step, h, xs, reverse=reverse)
        return (h * h).sum() + (ys.sum(-1).sum(-1) * xs.reshape((5, -1))[:, 0]).sum()

    return loss


def arguments(device="cpu"):
    return normal(3, 3, device=device), normal(2, 3, device=device), normal(5, 2, 3, device=device)


# scan


def test_the_gradient_of_a_running_sum(device, mode):
    x = Tensor([1, 2, 3], device=device)
    total = mode(grad(lambda x: scan(lambda c, x: (c + x, c + x), 0, x)[1].sum()))
    assert total(x).tolist() == [3, 2, 1]


@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_gradients(device, mode, reverse):
    given = arguments(device)
    both = [froog.value_and_grad(network(loop, reverse), (0, 1, 2)) for loop in (scan, unrolled)]
    agree(mode(both[0])(*given), both[1](*given))


TRANSFORMS = {
    "second": lambda f: grad(
        lambda w, h, xs: sum((g * g).sum() for g in grad(f, (0, 2))(w, h, xs)), (0, 1, 2)
    ),
    "third": lambda f: lambda w, h, xs: grad(grad(grad(lambda s: f(w * s, h, xs))))(w[0, 0]),
    "jvp": lambda f: lambda *given: jvp(f, given, [x.cos() for x in given]),
    "jvp of grad": lambda f: lambda *given: jvp(grad(f), given, [x.cos() for x in given]),
    "vmap": lambda f: lambda w, h, xs: vmap(f, (None, 0, 1))(w, h, xs),
    "vmap of the closure": lambda f: lambda w, h, xs: vmap(f, (0, None, None))(froog.stack([w, -w]), h, xs),
    "vmap of grad": lambda f: vmap(grad(f, (0, 1, 2)), (None, None, 1)),
    "grad of vmap": lambda f: grad(
        lambda w, h, xs: vmap(f, (None, 0, None))(w, h, xs[:, 0]).sin().sum(), (0, 1, 2)
    ),
    "checkpoint": lambda f: grad(froog.checkpoint(f), (0, 1, 2)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_of_a_compiled_scan(name):
    given = [x.astype("float64") for x in arguments()]
    agree(jit(TRANSFORMS[name](network(scan)))(*given), TRANSFORMS[name](network(unrolled))(*given), 1e-9)


def test_nested_values(device, mode):
    Point = collections.namedtuple("Point", "x y")

    def step(carry, x):
        a, (b, c) = carry["a"], carry["rest"]
        return {"rest": Point(c, b + x["n"]), "a": a + x["v"], "none": None}, [a, None, x["n"] > 1]

    init = {"a": froog.zeros(2, device=device), "rest": Point(1, 2), "none": None}
    xs = {"v": np.ones((3, 2), np.float32), "n": froog.arange(3, device=device)}
    carry, ys = mode(lambda xs: scan(step, init, xs))(xs)
    agree(carry, {"a": [3, 3] * np.ones(2), "rest": Point(3, 3), "none": None})
    agree(ys, [np.arange(3)[:, None] * np.ones(2), None, np.array([False, False, True])])


def test_a_length_of_zero_gives_the_initial_carry(device, mode):
    init, xs = normal(2, device=device), normal(0, 2, device=device)
    agree(mode(lambda c, xs: scan(lambda c, x: (c + x, c[0]), c, xs))(init, xs), (init, np.zeros(0)))
    agree(mode(lambda c, xs: fori_loop(0, 0, lambda i, c: c + xs[i], c))(init, xs), init)


def test_a_number_in_the_carry_takes_the_dtype_of_the_body(mode):
    xs = Tensor(np.array([1e-12, 2e-12]))
    total, before = mode(lambda xs: scan(lambda c, x: (c + x, c), 0.1, xs))(xs)
    assert total.dtype == before.dtype == froog.float64 and total.item() == 0.1 + 1e-12 + 2e-12


def test_updates_in_place_stay_inside(device, mode):
    def put(i, cells):
        cells[i] = cells[i - 1] * 2
        return cells

    cells = froog.ones(5, device=device)
    assert mode(lambda x: fori_loop(1, 5, put, x))(cells).tolist() == [1, 2, 4, 8, 16]
    assert cells.tolist() == [1] * 5


def test_parameters_in_the_closure_are_trained(device):
    def trained(wrapped):
        froog.seed(0)
        layer = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.Dropout(0.3)).to(device)
        optimizer, xs = froog.optim.SGD(layer.parameters(), lr=0.1), normal(4, 2, 3, device=device)

        def step(xs):
            loss = scan(lambda h, x: (layer(h + x), h.sin()), xs[0], xs)[1].sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        before, step = layer[0].weight.numpy().copy(), wrapped(step)
        for _ in range(3):
            step(xs)
        assert not np.allclose(before, layer[0].weight.numpy())
        return list(layer.parameters())

    agree(trained(jit), trained(lambda f: f), 2e-4)


class Doubled(Function):
    """Its gradient is wrong on purpose."""

    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, g: g * 3)


froog.tensor.register("doubled_in_a_loop", Doubled)
BODIES = {
    "detach": lambda h, w: h * w.detach() + h.detach() * w,
    "Function": lambda h, w: (h * w).doubled_in_a_loop(),
    "checkpoint": lambda h, w: froog.checkpoint(lambda h: nn.functional.dropout(h * w, 0.2).sin())(h),
    "grad": lambda h, w: grad(lambda h: (h * w).sin().sum())(h),
    "vmap": lambda h, w: vmap(lambda a: (a * w).sum(0).cos())(h),
    "scan": lambda h, w: scan(lambda c, x: (c * x.cos() + w.sum(), c), h[0], h * w)[1].sin(),
    "cond": lambda h, w: cond(h.sum() > 0, lambda: -(h * w).exp(), lambda: h.cos() + 1),
    "softmax": lambda h, w: (h * w).softmax(-1),
}


@pytest.mark.parametrize("name", BODIES)
def test_gradients_inside_a_body_are_those_outside(name, device):
    def loss(h, w):
        return fori_loop(0, 3, lambda i, h: BODIES[name](h, w), h).cos().sum()

    given, results = (normal(4, device=device), normal(4, device=device)), []
    for function in grad(loss, (0, 1)), jit(grad(loss, (0, 1))):
        froog.seed(1)
        results.append(function(*given))
    agree(*results, 1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_compiled_scan_draws_the_numbers_that_python_would(device, reverse):
    def step(c, _):
        inner = scan(lambda c, _: (c, froog.random.uniform(device=device)), None, length=2)[1]
        return c + froog.random.normal(device=device), inner

    def walk(x):
        return scan(step, x, length=4, reverse=reverse), froog.random.uniform(device=device)

    for function in walk, lambda x: vmap(walk)(froog.stack([x, x])):
        results, start = [], froog.zeros((), device=device)
        for run in function, jit(function):
            froog.seed(3)
            results.append([run(start), run(start)])
        agree(*results)
        drawn = np.concatenate([call[0][1].numpy().ravel() for call in results[1]])
        assert len(set(drawn)) == len(drawn)


def test_a_loop_of_large_kernels_and_products(device):
    def loss(w, h):
        def step(h, _):
            h = cond(h[0, 0] > 0, lambda: (h @ w).tanh(), lambda: h.cos())
            return while_loop(lambda y: y.max() > 0.9, lambda y: y * 0.9, h.detach()) + h * 0.1, h[0]

        return scan(step, h, length=3)[1].sum()

    given, function = (normal(48, 48, device=device) / 7, normal(64, 48, device=device)), jit(grad(loss))
    for _ in range(3):  # a CUDA graph is recorded at the second
        agree(function(*given), grad(loss)(*given), 1e-3)


@pytest.mark.filterwarnings("ignore:.*traced just once")
def test_the_body_is_traced_once_and_the_program_does_not_grow():
    steps = []
    for length in 10, 10_000:
        calls = collections.Counter()

        def step(c, _, calls=calls):
            calls.update("x")
            return c + 1, None

        function = jit(lambda x, length=length, step=step: scan(step, x, length=length)[0])
        assert function(Tensor([0.0])).item() == length and calls["x"] <= 2
        steps.append(len(function._programs.last.plan.steps))
    assert steps[0] == steps[1]


def test_a_small_body_is_one_kernel_and_what_does_not_change_comes_before_it(capsys):
    def swing(x, v, k):
        return fori_loop(0, 50, lambda i, s: (s[0] + 0.1 * s[1], s[1] - k.exp() * s[0].sin()), (x, v))

    jit(swing).explain(normal(4), normal(4), normal(4))
    before, inside = capsys.readouterr().out.split("50 rounds of:")
    assert "exp" in before and "exp" not in inside and inside.count("  map ") == 1


def test_a_long_python_loop_warns_once_and_a_deep_network_does_not(recwarn):
    layers = [nn.Linear(2, 2) for _ in range(160)]

    def deep(x):
        for layer in layers:
            x = layer(x).tanh()
        return x.sum()

    def long(x):
        for _ in range(400):
            x = x.sin() * 2

    jit(long)(normal(2))
    assert [("froog.scan" in str(x.message), x.filename) for x in recwarn] == [(True, __file__)]
    tracing.trace(grad(deep), [normal(2)])
    assert len(recwarn) == 1


def test_ctrl_c_ends_an_endless_loop():
    function = jit(lambda n: while_loop(lambda n: n != 0, lambda n: n - 2, n))
    assert function(froog.asarray(4)).item() == 0
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        function(froog.asarray(3))


def test_a_weights_gradient_is_one_product_after_the_loop_unless_that_undoes_a_checkpoint():
    w, h, plans, gradients = normal(64, 64) / 8, normal(4, 64), [], []
    for wrapped in (lambda f: f), froog.checkpoint:

        def loss(w, wrapped=wrapped):
            return scan(wrapped(lambda h, _: (((h @ w).tanh() @ w).tanh(), None)), h, length=30)[0].sum()

        gradients.append((function := jit(grad(loss)))(w))
        plans.append(function._programs.last.plan)
    agree(*gradients, 1e-4)
    assert [any("matmul" in str(getattr(x, "op", "")) for x in plan.steps) for plan in plans] == [True, False]


def test_backward_from_outside_goes_through_a_jitted_loop(device):
    layer, x = nn.LSTM(3, 4).to(device), normal(6, 2, 3, device=device)
    found = []
    for function in [layer, *[jit(layer)] * 2]:
        function(x)[0].square().sum().backward()
        found.append(layer.weight_hh_l0.grad)
    agree(found[1:], found[:2], 1e-3)


@pytest.mark.parametrize("name", ["grad", "second", "jvp", "vmap"])
def test_transforms_of_an_eager_recurrent_layer(name):
    layer, x = nn.GRU(3, 4), normal(5, 2, 3)
    slope = grad(lambda x: layer(x)[0].sin().sum())
    function = {
        "grad": slope,
        "second": grad(lambda x: slope(x).square().sum()),
        "jvp": lambda x: jvp(lambda x: layer(x)[0], (x,), (x,)),
        "vmap": vmap(slope, 1),
    }[name]
    agree(function(x), jit(function)(x), 1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(1000, 25), (7, 65), (33, 16), (130, 515)])
def test_a_matrix_meets_vectors_from_both_sides_in_a_loop(rows, columns):
    matrix = normal(rows, columns) / (rows * columns) ** 0.25

    def iterated(v):
        return fori_loop(0, 2, lambda i, v: (matrix @ v).tanh() @ matrix, v)

    agree(jit(iterated)(v := normal(columns)), iterated(v), 1e-4)


def test_a_float_argument_and_an_array_are_read_at_each_call():
    array = np.ones(2, np.float32)
    function = jit(lambda x, rate: fori_loop(0, 3, lambda i, x: x * rate + array, x))
    assert function(froog.zeros(2), 2.0).tolist() == [7, 7]
    array[0] = 2
    assert function(froog.zeros(2), 3.0).tolist() == [26, 13]


# while_loop and cond


def collatz(n):
    def step(state):
        n, count = state
        return cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, n), count + 1

    return while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def test_while_and_cond(device, mode):
    function = mode(collatz)
    assert [function(froog.asarray(n, device=device)).item() for n in (1, 6, 27)] == [0, 8, 111]
    assert mode(vmap(collatz))(froog.asarray([1, 6, 7], device=device)).tolist() == [0, 8, 16]


def test_bounds_that_are_tensors(device, mode):
    x = Tensor([1, 2, 4, 8], device=device)
    total = lambda a, b: fori_loop(a, b, lambda i, total: total + x[i], 0.0)  # noqa: E731
    lower, upper = (froog.asarray(n, device=device) for n in ([0, 1, 3, 4], [4, 3, 1, 4]))
    assert mode(total)(lower[1], upper[1]).item() == 6
    assert mode(vmap(total))(lower, upper).tolist() == [15, 6, 0, 0]  # a lane that is done reads no x[4]


def root(x, scale):
    return cond(x > 0, lambda: (x * scale).sqrt(), lambda: x * x * scale)


def test_a_branch_that_is_not_taken_gives_no_nan(device, mode):
    x, scale = Tensor([4, -3, 0], device=device), Tensor(4, device=device)
    agree(
        mode(vmap(grad(root, (0, 1)), (0, None)))(x, scale), (np.array([0.5, -24, 0]), np.array([0.5, 9, 0]))
    )
    total = grad(lambda x, scale: vmap(root, (0, None))(x, scale).sum(), (0, 1))
    agree(mode(total)(x, scale), (np.array([0.5, -24, 0]), 9.5))
    assert mode(grad(grad(root)))(x[1], scale).item() == 8


def test_a_branch_that_is_not_taken_does_not_run(device, mode):
    x = Tensor([1, 2], device=device)

    def pick(i):
        endless = lambda: while_loop(lambda n: n != 0, lambda n: n - 1, i).astype("float32")  # noqa: E731
        return cond(i < 2, lambda: x[i], endless) + while_loop(lambda y: y < i - 8, lambda y: y + x[i], 0.0)

    assert mode(pick)(froog.asarray(7, device=device)).item() == 0
    assert mode(vmap(pick))(froog.asarray([-1, 7, 0], device=device)).tolist() == [2, 0, 1]


def grown(x, rate):
    return while_loop(lambda y: y < 10, lambda y: y * x + rate, x)


def test_jvp_of_a_while_loop(device, mode):
    x, rate = Tensor([2, 3, 11], device=device), Tensor(1, device=device)
    slope = lambda x, rate: jvp(grown, (x, rate), (1.0, 10.0))  # noqa: E731
    agree(mode(slope)(x[0], rate), (11, 13 + 30))
    agree(mode(vmap(slope, (0, None)))(x, rate), (np.array([11, 10, 11]), np.array([43, 16, 1])))
    assert mode(lambda x: jvp(lambda x: slope(x, rate)[1], (x,), (1.0,))[1])(x[0]).item() == 12 + 10


def test_reverse_mode_through_a_while_loop_works_eagerly_and_names_scan_under_jit():
    x, rate = Tensor([2, 3, 11]), Tensor(1)
    assert vmap(grad(grown), (0, None))(x, rate).tolist() == [13, 6, 1]
    assert grad(lambda x: vmap(grown, (0, None))(x, rate).sum())(x).tolist() == [13, 6, 1]
    with pytest.raises(froog.TraceError, match=r"while_loop.*froog\.scan"):
        jit(grad(grown))(x[0], rate)
    assert jit(grad(lambda x: grown(x, rate).detach() * x))(x[0]).item() == 11


def test_a_while_loop_draws_anew_in_each_round_and_call(device, mode):
    def step(state):
        i, drawn = state
        drawn[i] = froog.random.uniform(device=device)
        return i + 1, drawn

    function = mode(lambda x: while_loop(lambda state: state[0] < 200, step, (0, x))[1])
    drawn = np.concatenate([function(froog.zeros(200, device=device)).numpy() for _ in range(2)])
    assert len(set(drawn)) == 400 and abs(drawn.mean() - 0.5) < 0.05


# Mistakes


def overwrite(i, x, outside=Tensor([0.0, 0.0])):  # noqa: B008
    outside += x
    return x


MISTAKES = [
    (lambda x: scan(lambda c, x: ({"h": c["h"][:1]}, x), {"h": x}, x), r"carry\['h'\].*\(2,\).*\(1,\)"),
    (
        lambda x: while_loop(lambda c: c[1][0] < 5, lambda c: (0, c[1] > 0), (0, x)),
        r"carry\[1\].*float32.*bool",
    ),
    (lambda x: fori_loop(0, 2, lambda i, c: [x], (x, x)), "fori_loop: the carry.*length 2"),
    (lambda x: fori_loop(0, 2, lambda i, c: None, x), "None"),
    (lambda x: scan(lambda c, x: c, x, x), r"pair \(carry, y\)"),
    (lambda x: scan(lambda c, x: (c, x), x, (x, x[:1])), r"agree.*\[1, 2\]"),
    (lambda x: scan(lambda c, x: (c, x), x), "give the number of rounds"),
    (lambda x: scan(lambda c, x: (c, x), x, x[0]), "no axis"),
    (lambda x: scan(lambda c, x: (c, "y"), x, x), "y must be a tensor"),
    (lambda x: fori_loop(0, 2.5, lambda i, c: c, x), "upper must be one integer"),
    (lambda x: cond(x > 0, lambda: x, lambda: x), r"one truth value.*froog\.where"),
    (lambda x: cond(x[0] > 0, x, x), "must be functions"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_named(mode, mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mode(mistake)(Tensor([1, 2]))


def test_a_body_that_changes_outer_state_warns():
    state = {"rounds": 0}

    def counting(i, x):
        state["rounds"] += 1
        return x + state["rounds"]

    with pytest.warns(UserWarning, match=r"fori_loop at .*test_control.py.* changes state.*traced just once"):
        jit(lambda x: fori_loop(0, 3, counting, x))(normal(2))


def test_mistakes_that_only_tracing_finds():
    x = Tensor([1, 2])
    with pytest.raises(ValueError, match=r"cond: the result\[1\].*\(2,\).*\(\)"):
        jit(lambda x: cond(x[0] > 0, lambda: (x, x), lambda: (x, x[0])))(x)
    with pytest.raises(
        froog.TraceError, match="fori_loop: .*test_control.py.* changes a tensor from outside"
    ):
        jit(lambda x: fori_loop(0, 2, overwrite, x))(x)
    with pytest.raises(froog.TraceError, match=r"froog\.cond"):
        jit(lambda x: x if x[0] > 0 else -x)(x)
    with pytest.raises(IndexError, match="test_control.py.*2"):
        jit(lambda x: fori_loop(0, 10**12, lambda i, c: c + x[i], x))(x)
