"""The CPU back end: its kernels on awkward shapes, its processes, its cache, and life without a compiler."""

import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import missing, need

import froog
from froog import Tensor
from froog.backends.cpu import threads
from froog.core import primitives as P
from froog.core import reference

torch = need("torch")


def run(script, cache=None, **env):
    if cache:
        env["FROOG_CACHE"] = str(cache)
    line = [sys.executable, "-c", "import froog, numpy as np\n" + textwrap.dedent(script)]
    return subprocess.Popen(
        line, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def output(process):
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return out.strip(), err


@pytest.fixture
def any_threads(seed, monkeypatch):
    """Work is cut up by the number of threads."""
    monkeypatch.setattr(threads, "count", lambda: (2, 3, 16)[seed % 3])


def random_convolution(rng):
    groups = int(rng.choice([1, 1, 1, 2, 3, 19, 80]))
    channels, filters = (
        (1, int(rng.choice([1, 1, 2]))) if groups > 3 else map(int, rng.choice([1, 3, 17, 40, 130], 2))
    )
    size, stride, dilation = (
        tuple(map(int, rng.choice(c, 2))) for c in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2])
    )
    padding = tuple(tuple(map(int, rng.integers(0, 3, 2))) for _ in range(2))
    extent = [(n - 1) * gap + int(rng.choice([1, 4, 13, 38])) for n, gap in zip(size, dilation)]
    shapes = (int(rng.choice([1, 2, 5])), groups * channels, *extent), (groups * filters, channels, *size)
    return shapes, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_and_their_gradients(seed, any_threads):
    rng = np.random.default_rng(seed)
    shapes, geometry = random_convolution(rng)
    dtype = np.float64 if seed % 5 == 0 else np.float32
    x, w = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    g = rng.normal(size=reference.conv(x, w, **geometry).shape).astype(dtype)
    check_convolution(x, w, g, geometry)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5, 7])
def test_depthwise_convolutions(size, stride):
    rng = np.random.default_rng([size, stride])
    for channels, width in (3, 9), (16, 7), (37, 43):
        padding = tuple(tuple(map(int, rng.integers(1, size, 2))) for _ in range(2))
        geometry = {"stride": (stride, stride), "padding": padding, "dilation": (1, 1), "groups": channels}
        x = rng.standard_normal((2, channels, 6, width), np.float32)
        w = rng.standard_normal((channels, 1, size, size), np.float32)
        g = rng.standard_normal(reference.conv(x, w, **geometry).shape, np.float32)
        check_convolution(x, w, g, geometry)


@pytest.mark.parametrize("seed", range(24))
def test_winograd_equals_the_definition_even_at_infinities(seed, any_threads):
    rng = np.random.default_rng(seed)
    channels, filters = int(rng.choice([16, 37, 64, 144, 272])), int(rng.choice([16, 35, 48, 144, 272]))
    padding = tuple(tuple(map(int, rng.integers(0, 4, 2))) for _ in range(2))
    geometry = {"stride": (1, 1), "padding": padding, "dilation": (1, 1), "groups": 1}
    dtype = np.float64 if seed % 5 == 0 else np.float32
    x = rng.normal(size=(int(rng.choice([4, 7])), channels, *rng.integers(8, 24, 2))).astype(dtype)
    w = rng.normal(size=(filters, channels, 3, 3)).astype(dtype)
    g = rng.normal(size=reference.conv(x, w, **geometry).shape).astype(dtype)
    for odd in [x, w, g][seed % 4 :][:1]:
        odd.flat[rng.integers(odd.size, size=3)] = np.inf, -np.inf, np.nan
    step = check_convolution(x, w, g, geometry)
    assert [x.op.name for x in step._programs.last.plan.steps if hasattr(x, "op")].count("winograd") == 2


@pytest.mark.parametrize(("images", "size"), [(1, (3, 7)), (3, (16, 16))])
def test_filters_that_tile_the_image(images, size):
    rng, geometry = np.random.default_rng(0), {"padding": ((0, 0), (0, 0)), "dilation": (1, 1), "groups": 1}
    shapes = (images, 3, 2 * size[0], 5 * size[1]), (37, 3, *size), (images, 37, 2, 5)
    check_convolution(
        *(rng.standard_normal(shape, np.float32) for shape in shapes), {**geometry, "stride": size}
    )


def test_a_huge_pixel_disturbs_only_the_windows_that_hold_it():
    x, w = np.ones((1, 32, 12, 12), np.float32), np.random.default_rng(0).random((32, 32, 3, 3), np.float32)
    x[0, :, 5, 6] = 1e30
    expected = torch.conv2d(torch.tensor(x).double(), torch.tensor(w).double())
    np.testing.assert_allclose(froog.nn.functional.conv2d(Tensor(x), Tensor(w)).numpy(), expected, rtol=1e-5)


def check_convolution(x, w, g, geometry):
    @froog.jit
    def all_three(x, w, g):
        results = [
            P.conv(x, w, **geometry),
            P.conv_input(g, w, shape=x.shape, **geometry),
            P.conv_weight(x, g, shape=w.shape, **geometry),
        ]
        return [result * 2 for result in results]

    with np.errstate(invalid="ignore"):
        expected = [
            reference.conv(x, w, **geometry),
            reference.conv_input(g, w, x.shape, **geometry),
            reference.conv_weight(x, g, w.shape, **geometry),
        ]
    for found, wanted in zip(all_three(*map(Tensor, (x, w, g))), expected):
        tolerance = np.finfo(x.dtype).eps * 50 * np.abs(wanted[np.isfinite(wanted)]).max()
        np.testing.assert_allclose(found.numpy(), 2 * wanted, atol=2 * tolerance)
    return all_three


@pytest.mark.parametrize("seed", range(40))
def test_matrix_products(seed, mode, any_threads):
    rng = np.random.default_rng(seed)
    batch = [(), (), (3,), (2, 3)][seed % 4]
    m, k, n = map(int, rng.choice([1, 2, 7, 33, 130] + [777, 1100] * (not batch), 3))
    a, b = (rng.normal(size=(*batch, *shape)).astype(np.float32) for shape in ((m, k), (k, n)))
    turned = [bool(rng.integers(2)) for _ in range(2)]
    given = [Tensor(np.ascontiguousarray(x.mT) if turn else x) for x, turn in zip((a, b), turned)]
    product = mode(lambda a, b: (a.mT if turned[0] else a) @ (b.mT if turned[1] else b))
    np.testing.assert_allclose(product(*given).numpy(), a.astype(np.float64) @ b, atol=3e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed, rows", list(enumerate([37, 128, 131, 263, 265, 524, 264, 530])))
def test_transposed_left_operands_around_each_limit_of_their_blocks(seed, rows, dtype, any_threads):
    rng = np.random.default_rng(seed)
    product = froog.jit(lambda a, b: a.mT @ b)
    for depth, columns in (5, 600), (129, 40), (300, 530):
        a, b = (rng.integers(-9, 10, (depth, n)).astype(dtype) for n in (rows, columns))  # sums are exact
        found = product(Tensor(a, dtype=dtype), Tensor(b, dtype=dtype)).numpy()
        np.testing.assert_array_equal(found, a.T @ b, strict=True)


@pytest.mark.parametrize("seed, columns", list(enumerate([2, 3, 5, 9, 15, 17, 70, 406])))
def test_a_product_of_few_rows_ignores_what_lies_beside_its_right_operand(seed, columns, any_threads):
    rng = np.random.default_rng(seed)
    a, b = (rng.integers(-9, 10, shape).astype(np.float32) for shape in ((5, 131), (131, columns + 3)))
    b[:, columns:] = np.nan
    found = froog.jit(lambda a, b: a @ b[:, :columns])(Tensor(a), Tensor(b))
    np.testing.assert_array_equal(found.numpy(), a @ b[:, :columns])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "seed, shape", list(enumerate([(1, 723, 777), (2, 68, 131), (3, 251, 3), (6, 96, 66), (131, 99, 5)]))
)
def test_linear_layers_with_few_rows_or_columns(seed, shape, frozen, dtype, any_threads):
    rng, (rows, depth, columns) = np.random.default_rng(seed), shape
    x, w = (rng.integers(-9, 10, (n, depth)).astype(dtype) for n in (rows, columns))
    w[-1, -1], x[:, -1] = np.inf, 1
    weight = Tensor(w, dtype=dtype)
    found = froog.jit(lambda x: x @ weight.T + 1, frozen=frozen)(Tensor(x, dtype=dtype))
    np.testing.assert_array_equal(found.numpy(), np.einsum("ik,jk->ij", x, w) + 1, strict=True)


@pytest.mark.parametrize("dtype", [froog.bfloat16, froog.float16])
@pytest.mark.parametrize("seed", range(16))
def test_weights_of_16_bits_are_read_as_they_are_stored(seed, dtype, any_threads):
    rng = np.random.default_rng(seed)
    rows, (depth, columns) = [1, 3 + seed // 2, 20, 301][seed % 4], rng.choice([7, 130, 259, 603], 2)
    x, w = rng.integers(-9, 10, (rows, depth)).astype(np.float32), rng.integers(-9, 10, (depth, columns))
    by_columns = seed % 8 < 4
    weight = froog.asarray((w.T if by_columns else w).astype(dtype, order="C"))
    product = froog.jit(lambda x: x @ (weight.T if by_columns else weight), frozen=True)
    np.testing.assert_array_equal(product(Tensor(x)).numpy(), x @ w)
    assert not product._programs.last.plan.setup
    narrow = froog.asarray(x.astype(dtype)) @ (weight.T if by_columns else weight)
    np.testing.assert_array_equal(narrow.numpy(), (x @ w).astype(dtype), strict=True)


@pytest.mark.parametrize("shape", [(5, 11), (40, 197), (33, 6, 17)])
def test_a_masked_softmax_computes_each_exponential_once(shape):
    x, mask = np.random.randn(*shape).astype(np.float32), np.random.rand(*shape[1:]) < 0.7
    axes = tuple(range(1, len(shape)))
    softmax = froog.jit(lambda x, mask: froog.softmax(froog.where(mask, x / 3, -np.inf), axes))
    weights = np.exp(x / 3) * mask
    found = softmax(*map(froog.asarray, (x, mask))).numpy()
    np.testing.assert_allclose(found, weights / weights.sum(axes, keepdims=True), rtol=1e-5)
    assert "kept1" in softmax.source() and "kept2" not in softmax.source()


@pytest.mark.parametrize("axes", [(0, 1, 3, 2), (0, 2, 3, 1), (3, 1, 0, 2), (2, 3, 1, 0)])
def test_transposes_with_ragged_blocks(axes, mode):
    x = np.random.default_rng(0).standard_normal((3, 70, 19, 131), np.float32)
    turned = mode(lambda x: (x.permute_dims(*axes) * 2).reshape((-1,)))
    np.testing.assert_array_equal(turned(Tensor(x)).numpy(), x.transpose(axes).ravel() * 2)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos"])
def test_functions_are_accurate_over_all_floats(name):
    bits = np.arange(0, 2**32, 20011, dtype=np.uint64).astype(np.uint32)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.72, 88.73, -87.4, -103.9, 1e-45]
    x = np.concatenate([bits.view(np.float32), np.float32([*np.linspace(-12, 12, 50001), *edges])])
    expected = getattr(torch, name)(torch.tensor(x).double()).float().numpy()
    found = froog.jit(getattr(froog, name))(Tensor(x)).numpy()
    np.testing.assert_allclose(found, expected, rtol=8e-7, atol=1.2e-38)


def test_floor_division_equals_numpy_s_for_large_quotients():
    rng = np.random.default_rng(0)
    a = rng.standard_normal(5000, np.float32)
    b = a / np.float32(rng.choice([-1, 1], 5000) * 2 ** rng.uniform(20, 26, 5000))
    np.testing.assert_array_equal(froog.jit(lambda a, b: a // b)(Tensor(a), Tensor(b)).numpy(), a // b)


def test_an_integer_power_after_a_sum_compiles_in_little_time():
    script = """
import resource, numpy as np, froog
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))  # the compiler inherits it
x, exponent = np.arange(64, dtype=np.uint8).reshape(4, 16) % 15, np.array([0, 1, 5, 2**62 + 2**40 + 3])

def power(xp, x, exponent):
    base = x.sum(axis=1, dtype=xp.uint8) + xp.arange(1, dtype=xp.uint8).reshape(())
    return base.astype(xp.int64) ** exponent

found = froog.jit(lambda *given: power(froog, *given))(x, exponent)
np.testing.assert_array_equal(found.numpy(), power(np, x, exponent))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)


def test_exp_is_accurate_in_float64():
    x = np.array([*np.linspace(-750, 712, 30001), np.inf, -np.inf, np.nan, 1e300, -1e300, 1e-20])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            froog.jit(froog.exp)(Tensor(x)).numpy(), np.exp(x), rtol=5e-16, atol=1e-323
        )


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_halves_convert_exactly(name):
    dtype = getattr(froog, name)
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(froog.jit(lambda x: x.astype(froog.float32))(Tensor(every)).numpy(), wide)
    with np.errstate(all="ignore"):
        between = np.concatenate([wide, wide[1:] / 2 + wide[:-1] / 2, wide * 1.0001])
        expected = between.astype(dtype).astype(np.float32)
    found = froog.jit(lambda x: x.astype(dtype))(Tensor(between)).numpy()
    np.testing.assert_array_equal(found.astype(np.float32), expected)


STEP = """
    from froog import nn, optim
    froog.seed(0)
    model = nn.Sequential(nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), nn.GELU(), nn.Conv2d(20, 20, 3, groups=20),
                          nn.Conv2d(20, 9, 2, stride=2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(441, 10))
    opt = optim.SGD(model.parameters(), lr=0.1)
    x, y = np.random.rand(16, 3, 32, 32), np.arange(16) % 10

    @froog.jit
    def step(x, y):
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    print([step(x, y).item() for _ in range(3)][-1])
"""


@pytest.fixture(scope="module")
def usual_loss():
    return output(run(STEP))[0]


def test_one_seed_gives_the_same_bits_twice(usual_loss):
    assert output(run(STEP))[0] == usual_loss


@pytest.mark.parametrize(
    "env",
    [
        {"FROOG_THREADS": "1"},
        {"FROOG_THREADS": "7"},
        {"CC": "clang"},
        {"FROOG_CFLAGS": "-mno-avx512f"},
        {"FROOG_CFLAGS": "-mno-avx"},
    ],
    ids=str,
)
def test_other_threads_compilers_and_vector_widths(usual_loss, env):
    if "CC" in env and not shutil.which("clang"):
        missing("clang is not installed")
    if "FROOG_CFLAGS" in env and os.uname().machine != "x86_64":
        pytest.skip("these flags are for x86")
    out, err = output(run(STEP, **env))
    assert float(out) == pytest.approx(float(usual_loss), rel=1e-4) and not err


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_it_says_so_once_and_is_right(usual_loss, tmp_path, compiler):
    out, err = output(run(STEP, tmp_path, CC=compiler))
    assert float(out) == pytest.approx(float(usual_loss), rel=1e-4)
    assert err.count("NumPy alone") == 1 and "Install gcc" in err and "Traceback" not in err


SUM = "print(froog.jit(lambda x: (x * 3).sum())(froog.ones(1_000_000)).item())"


def test_processes_race_for_an_empty_cache_and_mend_a_damaged_one(tmp_path):
    assert {output(process)[0] for process in [run(SUM, tmp_path) for _ in range(8)]} == {"3000000.0"}
    files = {path: path.stat().st_size for path in (tmp_path / "kernels").iterdir()}
    assert all(path.suffix == ".so" for path in files)
    for path, size in files.items():
        path.write_bytes(path.read_bytes()[: size // 2])
    assert output(run(SUM, tmp_path))[0] == "3000000.0"
    assert {path: path.stat().st_size for path in files} == files


def test_a_forked_child_computes():
    script = """
        import multiprocessing
        total = froog.jit(lambda x: (x @ x).sum())
        def work(value):
            return total(froog.full((256, 256), value)).item() / 256**3
        work(1.0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, [2.0, 4.0]), work(8.0))
    """
    assert output(run(script))[0] == "[4.0, 16.0] 64.0"


def test_importing_is_silent_and_loads_nothing_heavy():
    script = """
        import sys
        heavy = tuple("froog.compiler froog.backends. cuda PIL tqdm ml_dtypes safetensors hugging".split())
        print([name for name in sys.modules if name.startswith(heavy)])
    """
    assert output(run(script)) == ("[]", "")
