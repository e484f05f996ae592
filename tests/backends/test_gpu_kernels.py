"""The kernels that OpenCL and WebGPU share, on graphs built by hand, against the NumPy reference.

Each case is sized to take one path of a skeleton or template. The device claims to be a GPU with four
multiprocessors, so that the paths are the same on every machine.
"""

import dataclasses
import functools

import numpy as np
import pytest
from fuzzing import attending
from support import missing

import froog
from froog.backends.gpu import bundles, products
from froog.compiler.pipeline import compile_graph
from froog.composites.attention import attention_backward
from froog.core import devices, dtypes, primitives
from froog.support.strides import dense
from froog.transforms.graph import INPUT, Graph, Node, picks

rng = np.random.default_rng(0)
bfloat16 = dtypes.as_dtype("bfloat16")


@pytest.fixture(params=["opencl", "webgpu"])
def backend(request, monkeypatch):
    try:
        found = devices.get(request.param)
    except devices.DeviceError as error:
        missing(str(error))
    monkeypatch.setattr(found, "target", dataclasses.replace(found.target, units=4, most_threads=256))
    return found


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


class Recorder:
    """`op.add(x, y)` adds a node, and computes what it should hold."""

    def __init__(self, arrays):
        self.nodes = [Node(INPUT, (), x.shape, x.dtype, strides=dense(x.shape)) for x in arrays]
        self.inputs, self.values = list(self.nodes), dict(zip(self.nodes, arrays))

    def __getattr__(self, name):
        return functools.partial(self.record, name)

    def record(self, name, *inputs, **params):
        primitive = getattr(primitives, name)
        shape, dtype = primitive.infer(name, *inputs, **params)
        if name in ("add", "subtract", "multiply", "divide", "less"):
            inputs = tuple(x if x.shape == shape else self.broadcast(x, shape=shape) for x in inputs)
        node = Node(primitive, inputs, shape, dtype, params)
        self.nodes.append(node)
        with np.errstate(all="ignore"):
            self.values[node] = primitive.evaluate([self.values[x] for x in inputs], params)
        return node


def check(backend, arrays, function, eager=False, tolerance=2e-5, relative=None):
    """`tolerance` is a share of the largest result, and `relative` one of each. Returns the launches."""
    op = Recorder(arrays)
    results = function(op, *op.inputs)
    results = results if isinstance(results, list) else [results]
    plan = compile_graph(Graph(op.nodes, op.inputs, results, eager=eager), backend)
    outputs = [backend.empty(view.shape, view.storage.dtype, view.strides) for view in plan.outputs]
    program = backend.build(plan)
    program.run([*map(backend.upload, arrays), *outputs])
    for node, output in zip(results, outputs):
        expected, found = op.values[node], np.asarray(output)
        assert found.dtype == expected.dtype
        if dtypes.is_float(found.dtype):
            expected, found = expected.astype(np.float64), found.astype(np.float64)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            rtol, atol = (0, tolerance * scale) if relative is None else (relative, 1e-37)
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, err_msg=node.op.name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=node.op.name)
    return program.usual.launches


both_ways = pytest.mark.parametrize("eager", [False, True], ids=["fixed", "generic"])


@both_ways
def test_map_with_broadcast_transposed_padded_and_narrow_operands(backend, eager, monkeypatch):
    monkeypatch.setattr(bundles, "_SMALL", 0)  # kernels that share a launch load no vectors

    def function(op, x, row, column, turned, half):
        y = op.multiply(op.add(x, row), column)
        y = op.add(op.add(y, op.permute(turned, axes=(1, 0))), op.cast(half, dtype=x.dtype))
        padded = op.pad(y, starts=(1, 8), steps=(1, 1), shape=(72, 80), value=3)
        return [padded, op.less(x, row), op.cast(x, dtype=bfloat16)]

    arrays = [normal(70, 64), normal(64), normal(70, 1), normal(64, 70), normal(70, 64, dtype=np.float16)]
    launches = check(backend, arrays, function, eager)
    assert any(launch.vectors for launch in launches) == bool(backend.target.vector_bytes)


@both_ways
@pytest.mark.parametrize(
    ("shape", "axes", "launches"),
    [
        ((301, 11), (1,), 1),
        ((37, 1000), (1,), 1),
        ((100_003,), (0,), 2),
        ((40, 1300), (0,), 1),
        ((3000, 24), (0,), 2),
        ((300, 3, 100), (0, 2), 2),
        ((5, 33, 7), (1,), 1),
    ],
)
def test_reductions(backend, shape, axes, launches, eager):
    def function(op, x):
        return [op.sum(x, axes=axes), op.negative(op.max(x, axes=axes)), op.multiply(x, x)]

    assert len(check(backend, [normal(*shape)], function, eager)) == launches


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float16])
def test_reductions_of_other_types(backend, dtype):
    x = rng.integers(0, 2 if dtype is np.bool_ else 9, (3, 9000)).astype(dtype)
    check(backend, [x], lambda op, x: [op.sum(x, axes=(1,)), op.min(x, axes=(1,))], tolerance=1e-3)


def test_a_maximum_keeps_nan(backend):
    x = normal(3, 40_000)
    x[1, 12_345] = np.nan
    check(backend, [x], lambda op, x: op.max(x, axes=(1,)))


@pytest.mark.parametrize(("shape", "axis"), [((500_000, 2), 0), ((2, 500_000), 1)])
def test_long_sums_do_not_drift(backend, shape, axis):
    check(backend, [np.full(shape, 0.7, np.float32)], lambda op, x: op.sum(x, axes=(axis,)), tolerance=1e-6)


@pytest.mark.parametrize("shape", [(129, 10), (33, 768), (3, 5001)])
def test_softmax_is_one_launch(backend, shape):
    def function(op, x):
        weights = op.exp(op.subtract(x, op.max(x, axes=(1,))))
        total = op.sum(weights, axes=(1,))
        return [op.divide(weights, total), op.log(total)]

    assert len(check(backend, [normal(*shape)], function)) == 1


@pytest.mark.parametrize(("shape", "axis"), [((5, 20, 3), 1), ((2, 30_000), 1), ((700, 3), 0)])
def test_scan(backend, shape, axis):
    check(backend, [normal(*shape)], lambda op, x: op.cumsum(x, axis=axis), eager=True)


@pytest.mark.parametrize("add", [False, True])
def test_scatter_with_repeated_indices(backend, add):
    def function(op, x, index, updates):
        return op.scatter(x, op.broadcast(index, shape=updates.shape), updates, axis=0, add=add)

    check(backend, [normal(50, 12), rng.integers(0, 50, (400, 1)), normal(400, 12)], function)


@pytest.mark.parametrize(("shape", "axis"), [((4, 9, 3), 1), ((2, 1500), 1), ((300, 2), 0)])
def test_argsort_is_stable_with_nan_last(backend, shape, axis):
    x = rng.integers(-20, 20, shape).astype(np.float32)
    x[x == 7] = np.nan
    check(backend, [x], lambda op, x: op.argsort(x, axis=axis), eager=True)


@pytest.mark.parametrize("tile", products.TILES, ids=lambda tile: f"{tile.rows}x{tile.columns}x{tile.depth}")
def test_every_tile_with_ragged_edges_and_an_epilogue(backend, tile, monkeypatch):
    def function(op, a, b, bias):
        if tile.depth == 8 or tile.rows == 64:
            a, b = (op.permute(x, axes=(0, 2, 1)) for x in (b, a))
        return op.relu(op.add(op.matmul(a, b), bias))

    monkeypatch.setattr(products, "TILES", [tile])
    assert len(check(backend, [normal(2, 141, 37), normal(2, 37, 141), normal(141)], function)) == 1


@both_ways
def test_a_long_product_is_split(backend, eager):
    def function(op, a, b, bias):
        return op.tanh(op.add(op.matmul(a, b), bias))

    assert len(check(backend, [normal(9, 3001) / 50, normal(3001, 21), normal(21)], function, eager)) == 2


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64, bfloat16], ids=str)
def test_products_of_other_types(backend, dtype):
    a, b = (rng.integers(-1, 9, shape).astype(dtype) for shape in [(5, 19), (19, 7)])
    check(backend, [a, b], lambda op, a, b: op.matmul(a, b), eager=True, tolerance=0)


@pytest.mark.parametrize(("m", "n"), [(1, 30), (30, 1)])
def test_thin_products(backend, m, n):
    check(backend, [normal(2, m, 50), normal(2, 50, n)], lambda op, a, b: op.matmul(a, b))


@pytest.mark.parametrize(
    ("image", "filters", "stride", "padding", "dilation", "groups", "eager"),
    [
        ((3, 1, 12, 13), (8, 1, 3, 3), (1, 1), ((0, 0), (0, 0)), (1, 1), 1, False),
        ((2, 12, 11, 9), (10, 6, 3, 2), (2, 3), ((1, 2), (0, 1)), (2, 1), 2, True),
        ((2, 20, 15, 14), (20, 1, 5, 3), (2, 2), ((1, 2), (2, 0)), (1, 2), 20, True),
        ((1, 6, 7, 7), (6, 1, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 6, False),
        ((1, 24, 1, 1), (5, 24, 1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), 1, False),
    ],
    ids=["plain", "everything", "depthwise-strided", "depthwise", "one-pixel"],
)
def test_convolution_and_its_gradients(backend, image, filters, stride, padding, dilation, groups, eager):
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}

    def function(op, x, w):
        y = op.relu(op.conv(x, w, **geometry))
        return [
            y,
            op.conv_input(y, w, shape=image, **geometry),
            op.conv_weight(x, y, shape=filters, **geometry),
        ]

    check(backend, [normal(*image), normal(*filters)], function, eager)


@pytest.mark.parametrize(
    ("image", "window", "stride", "padding", "dilation", "eager"),
    [
        ((2, 60, 15, 23), (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), False),
        ((1, 32, 15, 15), (5, 5), (2, 2), ((2, 1), (1, 2)), (1, 1), False),
        ((2, 30, 8, 16), (3, 5), (1, 1), ((4, 0), (0, 4)), (2, 1), True),
    ],
    ids=["ragged", "strided", "dilated"],
)
def test_depthwise_tiles_in_shared_memory(backend, image, window, stride, padding, dilation, eager):
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": image[1]}

    def function(op, x, w):
        y = op.relu(op.conv(x, w, **geometry))
        return [y, op.conv_input(y, w, shape=image, **geometry)]

    launches = check(backend, [normal(*image), normal(image[1], 1, *window)], function, eager)
    assert sum(bool(launch.shared) for launch in launches) == 2


@pytest.mark.parametrize(
    ("channels", "groups", "shares"),
    [(3, 1, True), (3, 3, False), (32, 32, True)],
    ids=["dense", "strips", "tiles"],
)
def test_an_infinite_weight_over_padding_gives_nan(backend, channels, groups, shares):
    x, w = normal(1, channels, 8, 8), normal(channels, channels // groups, 3, 3)
    w[1, 0, 0, 0] = w[2, 0, 2, 2] = np.inf
    geometry = {"stride": (1, 1), "padding": ((1, 1), (1, 1)), "dilation": (1, 1), "groups": groups}
    launches = check(backend, [x, w], lambda op, x, w: op.conv(x, w, **geometry))
    assert any(launch.shared for launch in launches) == shares


def test_kernels_unrolled_as_for_a_real_gpu(backend, monkeypatch):
    monkeypatch.setattr(backend, "target", dataclasses.replace(backend.target, emulated=False))
    arrays = [normal(20, 40), normal(40, 50)]
    check(backend, arrays, lambda op, a, b: [op.relu(op.matmul(a, b)), op.sum(b, axes=(1,))])
    geometry = {"stride": (1, 1), "padding": ((1, 1), (1, 1)), "dilation": (1, 1), "groups": 32}
    arrays = [normal(1, 32, 8, 8), normal(32, 1, 3, 3)]
    launches = check(backend, arrays, lambda op, x, w: op.conv(x, w, **geometry))
    assert any(launch.shared for launch in launches)


# Arithmetic

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    2,
    -3,
    0.5,
    -0.5,
    1e-4,
    -1e-7,
    0.999,
    1.001,
    7.3,
    -20.1,
    60,
    1234.5,
    -54321.0,
    3e20,
    np.inf,
    -np.inf,
    np.nan,
]
UNARY = ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf", "floor", "absolute"]
BINARY = ["power", "atan2", "remainder", "floor_divide", "maximum", "minimum", "divide"]


@pytest.mark.parametrize("names", [UNARY, BINARY], ids=["unary", "binary"])
def test_functions_of_floats_digit_for_digit_and_at_their_edges(backend, names):
    values = np.concatenate([SPECIAL, normal(60) * 2]).astype(np.float32)
    arrays = [grid.copy() for grid in np.meshgrid(values, values)][: 1 if names is UNARY else 2]
    check(backend, arrays, lambda op, *xs: [op.record(name, *xs) for name in names], relative=2e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_wrap_as_in_numpy(backend, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, limits.max // 3, 0, 1, 2, 7, 9], dtype)
    values = np.concatenate([values, np.array([-1, -9], np.int64).astype(dtype)])
    names = "add subtract multiply floor_divide remainder less maximum left_shift right_shift bitwise_xor"

    def function(op, a, b):
        narrowed = op.cast(op.cast(a, dtype=dtypes.int8), dtype=a.dtype)
        others = [op.negative(a), op.max(a, axes=(1,)), op.min(a, axes=(1,)), narrowed]
        return [op.record(name, a, b) for name in names.split()] + others

    check(backend, [grid.copy() for grid in np.meshgrid(values, values)], function)


@pytest.mark.parametrize("dtype", [dtypes.float16, bfloat16], ids=str)
def test_rounding_to_16_bits_is_exact(backend, dtype):
    x = normal(4000) * 10 ** rng.uniform(-9, 6, 4000).astype(np.float32)
    x = np.concatenate([x, SPECIAL, [65504, 65519.9, 65520, 1 + 2**-11, 1 + 2**-8]], dtype=np.float32)

    def function(op, x):
        narrow = op.cast(x, dtype=dtype)
        bits = op.bitcast(narrow, dtype=dtypes.int16)
        return [narrow, op.add(narrow, narrow), op.bitcast(bits, dtype=dtype)]

    check(backend, [x], function, relative=0)


def test_webgpu_without_64_bit_integers():
    try:
        devices.get("webgpu")
    except devices.DeviceError as error:
        missing(str(error))
    from froog.backends.webgpu.device import WebGpuBackend

    def function(op, x, index):
        checked = op.check_index(index, size=300, what="index")
        picked = op.gather(x, checked, axis=0)
        return [
            picked,
            op.argsort(x, axis=0),
            op.negative(index),
            op.min(index, axes=(0,)),
            op.sum(index, axes=(0,)),
        ]

    backend = WebGpuBackend("webgpu", 0, use_int64=False)
    check(backend, [normal(300), rng.integers(-300, 300, 500)], function)
    with pytest.raises(devices.DeviceError, match="int64 in 32 bits"):
        backend.upload(np.array([2**40]))


EVERY_OPTION = {"causal": True, "window": 150, "offsets": (90, -3), "lengths": (300, 40), "dropout": 0.3}


@pytest.mark.parametrize(
    ("case", "mode"),
    [
        (attending.Case(2, 6, 2, 75, 333, 7, 83, mask=(2, 6, 75, 333), **EVERY_OPTION), lambda f: f),
        (
            attending.Case(1, 3, 1, 1, 333, 40, 24, "bfloat16", (1, 1, 1, 333), -1e30, lengths=(200,)),
            froog.jit,
        ),
    ],
    ids=["every option", "few queries"],
)
def test_attention(backend, case, mode):
    attending.check(case, backend.name, mode)


def test_attention_takes_memory_in_proportion_to_the_length(backend):
    x = Node(INPUT, (), (1, 4, 16384, 32), dtypes.float32, strides=dense((1, 4, 16384, 32)))
    row = Node(INPUT, (), (1, 4, 16384, 1), dtypes.float32, strides=dense((1, 4, 16384, 1)))
    params, results = {"scale": 1.0, "causal": True}, ((x.shape, x.dtype),) * 3
    call = Node(attention_backward, (x, x, x, x, row, row, x), (), x.dtype, params, results=results)
    gradients = picks(call)
    plan = compile_graph(Graph([x, row, call, *gradients], [x, row], gradients), backend)
    assert plan.arena_bytes < 4 * x.size * 4
