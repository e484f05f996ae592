"""Indexing against NumPy, with random keys."""

import numpy as np
import pytest

import froog
from froog import Tensor


def random_key(rng, shape):
    key, axis, count = [], 0, rng.integers(1, 4)
    while axis < len(shape) and rng.random() < 0.9:
        size, kind = shape[axis], rng.integers(9)
        if kind == 0:
            key.append(int(rng.integers(-size, size)))
        elif kind in (1, 2):
            start, stop = (None if rng.random() < 0.5 else int(rng.integers(-6, 6)) for _ in range(2))
            key.append(slice(start, stop, int(rng.choice([1, 1, 2, -1, -3]))))
        elif kind in (3, 4):
            key.append(rng.integers(-size, size, [(), (count,), (2, 1), (2, count)][rng.integers(4)]))
        elif kind == 5:
            mask = np.zeros(shape[axis : axis + rng.integers(1, 3)], bool)
            mask.flat[rng.permutation(mask.size)[:count]] = True
            key.append(mask)
            axis += mask.ndim - 1
        elif kind == 6 and not any(item is ... for item in key):
            key.append(...)
            axis += rng.integers(len(shape) - axis + 1) - 1
        else:
            key.append([None, None, True][rng.integers(3)])
            axis -= 1
        axis += 1
    if any(item is ... for item in key):
        key += [slice(None)] * (len(shape) - axis)
    return tuple(key)


def test_random_keys_read_write_and_differentiate_as_numpy_does(device):
    rng = np.random.default_rng(0)
    for _ in range(1500 if device == "cpu" else 25):
        array = rng.random(rng.integers(3, 5, rng.integers(5))).astype(np.float32)
        key = random_key(rng, array.shape)
        ours = tuple(
            Tensor(k, device=device) if isinstance(k, np.ndarray) and rng.random() < 0.5 else k for k in key
        )
        x = Tensor(array.copy(), device=device)
        picked = x[ours]
        np.testing.assert_array_equal(picked.numpy(), array[key], str(key), strict=True)

        weights, gradient = rng.random(picked.shape).astype(np.float32), np.zeros(array.size)
        froog.sum(picked * weights).backward()
        cells = np.arange(array.size).reshape(array.shape)[key]
        np.add.at(gradient, np.ravel(cells), weights.ravel())
        np.testing.assert_allclose(x.grad.numpy().ravel(), gradient, 1e-5, err_msg=str(key))

        shape = [size if rng.random() < 0.7 else 1 for size in picked.shape[rng.integers(3) :]]
        values = rng.random(shape).astype(np.float32)
        array[key] = values
        x[ours] = values
        np.testing.assert_array_equal(x.numpy(), array, str(key))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 53])  # the last makes an array that GCC 12 would misalign
def test_chains_of_random_keys_are_the_same_under_jit(seed, device):
    def run(x):
        rng, results, y = np.random.default_rng(seed), [], x
        for _ in range(4):
            key = random_key(rng, y.shape)
            picked = y[key]
            y = y.T.reshape(y.shape) + 1
            y[key] = froog.flip(picked) * 2
            results += [picked, y]
        sum(froog.sum(t * t) for t in results).backward()
        return *results, x.grad

    array = np.random.randint(-5, 5, (3, 4, 3, 4)).astype(np.float32)
    jitted = froog.jit(run)(Tensor(array, device=device, requires_grad=True))
    for got, want in zip(jitted, run(Tensor(array)), strict=True):
        np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "index 3 is out of range"),
        ((0, 0, 0), "too many indices"),
        ((..., ...), "one ellipsis"),
        (1.5, "must be an integer"),
        (Tensor([1]), "float32"),
        ([True, False], r"mask of shape \(2,\)"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        (([0], [4]), "index 4 is out of range"),  # although the flat position 4 exists
    ],
)
def test_bad_keys_are_named_and_change_nothing(key, message):
    x = froog.ones((3, 4))
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 0
    assert froog.all(x == 1)


def test_values_that_do_not_fit_are_refused():
    x = froog.ones((3, 4))
    with pytest.raises(ValueError, match=r"\(3,\).*\(4,\)"):
        x[0] = [1, 2, 3]
    with pytest.raises(TypeError, match="NoneType"):
        x[0] = None


@pytest.mark.filterwarnings("ignore:this write went into")
def test_a_write_reaches_neither_the_source_nor_a_recorded_graph():
    array = np.arange(4, dtype=np.float32)
    x = Tensor(array)
    for view in x[:], x[1:], x.reshape(2, 2), x.T, x[...], x.clip(), x.roll(0, 0), x.pad(0, "edge"):
        view[0] = 9
    square = x * x
    x[1] = 7
    assert array.tolist() == [0, 1, 2, 3] and x.tolist() == [0, 7, 2, 3] and square.tolist() == [0, 1, 4, 9]


def test_only_the_last_of_repeated_writes_gets_a_gradient(device, mode):
    def write(values):
        x = froog.zeros(3, device=device)
        x[[1, 1, 0]] = values
        x.sum().backward()
        return x, values.grad

    x, gradient = mode(write)(Tensor([5, 6, 7], device=device, requires_grad=True))
    assert (x.tolist(), gradient.tolist()) == ([7, 6, 0], [0, 1, 1])


def test_a_cache_is_written_at_a_position_that_changes(device, mode):
    cache = froog.zeros((1, 2, 4, 3), device=device, requires_grad=False)

    @mode
    def store(position, keys):
        cache[:, :, position] = keys
        return cache[0, 0, position]

    for position in 2, 0:
        row = store(
            froog.asarray(position, device=device), froog.full((1, 2, 3), position + 1.0, device=device)
        )
        assert row.tolist() == [position + 1] * 3
    assert cache[0, 1, :, 0].tolist() == [1, 0, 3, 0]


def test_a_mask_write_follows_the_data(device, mode):
    @mode
    def clamp(x):
        x = x * 1
        x[x < 0] = 0
        return x

    assert clamp(Tensor([-1, 2], device=device)).tolist() == [0, 2]
    assert clamp(Tensor([1, -2], device=device)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("mask", lambda x: x[x > 0]),
        ("nonzero", froog.nonzero),
        ("unique_values", froog.unique_values),
        ("repeat", lambda x: x.repeat(x)),
    ],
)
def test_jit_names_an_operation_whose_shape_depends_on_data(name, function):
    with pytest.raises(froog.TraceError, match=name):
        froog.jit(function)(froog.asarray([1, 0, 2]))


def address(x):
    return x.numpy().ctypes.data


@pytest.mark.parametrize("key", [3, slice(2, 9, 3), [1, 1, 4], np.arange(10) > 6, (None, ..., -1)], ids=str)
def test_a_write_copies_only_what_is_shared(key):
    x, want = froog.zeros(10), np.zeros(10)
    x[0] = want[0] = 1
    before = address(x)
    x[key] = want[key] = 2
    assert address(x) == before and x.tolist() == want.tolist()
    for share in (lambda: x[:], x.numpy, x.detach, lambda: x.numpy()[::-1], lambda: np.from_dlpack(x)):
        other = share()
        held = other.tolist()
        x[key] = want[key] = want.max() + 1
        assert other.tolist() == held and x.tolist() == want.tolist()


def test_writes_in_place_keep_their_gradients():
    def f(x, v):
        y, rows = x * 2, froog.asarray([0, 0])
        y[1] = v
        y[2, 1:] = v[None, None, :1] * v[1]
        y[rows, 1] = 5
        rows += 1
        z = y * y
        y[0] = 0
        return froog.sum(z) + froog.sum(y)

    x, v, both = froog.random.normal((3, 4)), froog.random.normal(4), froog.grad(f, (0, 1))
    for got, want in zip(both(x, v), froog.jit(both)(x, v)):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-5)


def test_a_failed_write_changes_nothing():
    x = froog.arange(4) + 0
    with pytest.raises(IndexError, match="out of range"):
        x[[0, 9]] = 7
    assert x.tolist() == [0, 1, 2, 3]
