"""The table of operations. Each row gives a froog function, its PyTorch twin, and inputs for both."""

import math
import operator
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from support import need

import froog
from froog.composites.attention import attention
from froog.core import primitives as P
from froog.nn import functional as F

torch = need("torch")
TF = torch.nn.functional


@dataclass
class Row:
    name: str
    ours: Callable
    theirs: Callable
    makers: tuple
    smooth: bool  # whether gradients exist and finite differences can confirm them
    gradients: bool  # whether to compare gradients with PyTorch's

    def inputs(self, floats=np.float32):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        arrays = [np.asarray(maker(rng)) for maker in self.makers]
        return [a.astype(floats) if a.dtype == np.float64 else a for a in arrays]


ROWS = {}


def row(name, ours, theirs, *makers, smooth=True, gradients=True):
    """`theirs` is None where PyTorch is spelled the same. A name starts with the function that it covers."""
    assert name not in ROWS
    ROWS[name] = Row(name, ours, theirs or ours, makers, smooth and gradients, gradients)


def real(*shape, low=-2.0, high=2.0):
    return lambda rng: rng.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=0.3, high=3.0)


def whole(*shape, low=-9, high=10, dtype=np.int64):
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def truth(*shape):
    return lambda rng: rng.random(shape) < 0.5


def fixed(values, dtype=np.float64):
    return lambda rng: np.array(values, dtype)


def twins(name, torch_name=None):
    return getattr(froog, name), getattr(torch, torch_name or name)


def together(library, names):
    """Several functions as one, to share a compilation."""
    return lambda *inputs: [getattr(library, name)(*inputs) for name in names.split()]


INF, NAN = math.inf, math.nan
EDGES = fixed(
    [-INF, -1e30, -100, -2.5, -1, -0.5, -1e-20, -0.0, 0, 1e-20, 1e-4, 0.5, 1, 1.5, 100, 1e30, INF, NAN]
)
COLUMN = fixed([[-INF], [-2.5], [0], [1], [3], [INF], [NAN]])
LINE = fixed([-INF, -2.5, 0, 1, 3, INF, NAN])

# Cell by cell

UNARY = {
    "negative positive abs square sign floor ceil trunc round real conj relu": real(3, 4),
    "exp expm1 sin cos tanh sigmoid erf atan sinh cosh asinh": real(3, 4),
    "sqrt rsqrt reciprocal log log1p log2 log10": positive(3, 4),
    "asin acos atanh tan": real(3, 4, low=-0.9, high=0.9),
    "acosh": real(3, 4, low=1.2, high=4),
    "isnan isinf isfinite signbit logical_not": real(3, 4),
}
for names, maker in UNARY.items():
    for name in names.split():
        row(name, *twins(name), maker)
    names = names.replace(" sign ", " ")  # PyTorch's sign of NaN is 0, against the standard
    names = names.replace(" erf ", " ")  # it has a row of its own below
    row(
        f"edges of {names.split()[0]}...",
        together(froog, names),
        together(torch, names),
        EDGES,
        gradients=False,
    )
# Without MKL, PyTorch's float32 erf loses its digits near zero.
row("edges of erf", froog.erf, lambda x: torch.erf(x.double()).to(x.dtype), EDGES, gradients=False)
names = "negative abs square sign floor ceil trunc round relu sqrt exp isnan isinf isfinite signbit"
row("unary on integers", together(froog, names), together(torch, names), whole(12, dtype=np.int32))
row("bitwise_invert", lambda *xs: [~x for x in xs], None, whole(5), truth(5), whole(5, low=0, dtype=np.uint8))

names = "add subtract multiply divide maximum minimum atan2 hypot logaddexp copysign remainder"
for name in names.split():
    row(name, *twins(name), real(3, 1), real(2, 1, 4))
row("edges of add...", together(froog, names), together(torch, names), COLUMN, LINE, gradients=False)
row(
    "floor_divide",
    froog.floor_divide,
    lambda a, b: torch.div(a, b, rounding_mode="floor"),
    real(3, 4),
    positive(4),
)
row("pow", *twins("pow"), positive(3, 4), real(4))
row("pow by numbers", lambda x: [x**n for n in (0, 1, 2, 3, 0.5, -0.5, -1, 2.5)] + [2**x], None, positive(5))
row("pow of integers", operator.pow, None, whole(6, low=-3, high=4), whole(6, low=0, high=5))
row(
    "nextafter",
    lambda a, b: froog.nextafter(a, b) - a,
    lambda a, b: torch.nextafter(a, b) - a,
    COLUMN,
    LINE,
    gradients=False,
)
for name, short in [
    ("equal", "eq"),
    ("not_equal", "ne"),
    ("less", "lt"),
    ("less_equal", "le"),
    ("greater", "gt"),
    ("greater_equal", "ge"),
    ("isclose", "isclose"),
]:
    row(name, *twins(name, short), COLUMN, LINE, gradients=False)
for name in ("and", "or", "xor"):
    row(f"bitwise_{name}", *twins(f"bitwise_{name}"), whole(3, 4, dtype=np.int16), whole(4, dtype=np.int32))
    row(f"logical_{name}", *twins(f"logical_{name}"), truth(3, 4), whole(4, low=0, high=3))
for name in ("bitwise_left_shift", "bitwise_right_shift"):
    row(name, *twins(name), whole(3, 4), whole(4, low=0, high=5))
row(
    "integer arithmetic",
    lambda a, b: [a + b, a - b, a * b, a / b, a // b, a % b, a // -b, a % -b],
    None,
    whole(3, 4, dtype=np.int8),
    whole(4, low=1, dtype=np.uint8),
)
row("numbers on the left", lambda x: [1 + x, 1 - x, 2 * x, 2 / x, x > 1], None, positive(4))
row(
    "promotion",
    lambda f, i, b: [f + i, i * 0.5, b + 1, b * f, i + b, b + b, i[0] * f],
    None,
    real(4),
    whole(4, dtype=np.int32),
    truth(4),
)
row("where", *twins("where"), truth(3, 1), real(3, 4), real(4))
row("clip", *twins("clip"), real(3, 4), real(4, low=-1, high=0), real(3, 1, low=0, high=1))
row("clip on its bounds", lambda x: x.clip(-1, 1), None, fixed([-2, -1, 0, 1, 2]), smooth=False)
row(
    "kinks",
    lambda x: [x.relu(), x.abs(), x.maximum(x * 0), x.minimum(x * 0)],
    None,
    fixed([-1, 0, 1]),
    smooth=False,
)
row("astype", lambda x: froog.astype(x, froog.float64), lambda x: x.double(), whole(4))
row(
    "astype to integers",
    lambda x: [x.astype(t) for t in ("int8", "int32", "bool")],
    lambda x: [x.char(), x.int(), x.bool()],
    real(9),
)
row(
    "astype and back",
    lambda x: x.astype("float16").astype(x.dtype),
    lambda x: x.half().to(x.dtype),
    real(9),
    smooth=False,
)

# Reductions

for name, twin in [
    ("sum", "sum"),
    ("mean", "mean"),
    ("max", "amax"),
    ("min", "amin"),
    ("logsumexp", "logsumexp"),
]:
    row(
        name,
        lambda x, n=name: [
            getattr(froog, n)(x),
            getattr(froog, n)(x, 1),
            getattr(froog, n)(x, (-1, 0), keepdims=True),
        ],
        lambda x, n=twin: [
            getattr(torch, n)(x, (0, 1, 2)),
            getattr(torch, n)(x, 1),
            getattr(torch, n)(x, (-1, 0), keepdim=True),
        ],
        real(2, 3, 4),
    )
for name in ("var", "std"):
    row(
        name,
        lambda x, n=name: [getattr(froog, n)(x), getattr(froog, n)(x, 1, correction=1, keepdims=True)],
        lambda x, n=name: [getattr(torch, n)(x, correction=0), getattr(torch, n)(x, 1, keepdim=True)],
        real(3, 5),
    )
row(
    "var far from zero",
    froog.var,
    lambda x: x.var(correction=0),
    real(50, low=1000, high=1001),
    gradients=False,
)
row("std of equal values", lambda x: x.std(0), lambda x: x.std(0, correction=0), fixed([2, 2]), smooth=False)
row(
    "sum of integers",
    lambda *xs: [x.sum(0) for x in xs],
    None,
    whole(99, 2, low=0, dtype=np.int8),
    truth(5, 2),
)
row(
    "sum of nothing",
    lambda x: [x.sum(0), x.sum(1), x.prod(0), x.all(0), x.any(0)],
    None,
    real(0, 3),
    gradients=False,
)
row("max with ties", lambda x: x.max(1), lambda x: x.amax(1), fixed([[5, 1, 5], [0, 0, 0]]), smooth=False)
row(
    "max with NaN",
    lambda x: [x.max(1), x.min(1), x.argmax(1), x.argmin(1)],
    lambda x: [x.amax(1), x.amin(1), x.argmax(1), x.argmin(1)],
    fixed([[1, NAN, 3, NAN], [-INF] * 4]),
    gradients=False,
)
row("prod", lambda x: [x.prod(), x.prod(0), x.prod(1)], None, real(3, 5))
row("prod with zeros", lambda x: x.prod(1), None, fixed([[2, 0, 3], [0, 4, 0]]))
for name in ("argmax", "argmin"):
    row(
        name,
        lambda x, name=name: [getattr(x, name)(*axis) for axis in ((), (0,), (-1,))],
        None,
        whole(4, 9, low=0, high=4),
    )
for name in ("all", "any", "count_nonzero"):
    row(name, lambda x, name=name: [getattr(x, name)(*axis) for axis in ((), (0,), (-1,))], None, truth(3, 2))
for name in ("softmax", "log_softmax"):
    row(name, lambda x, name=name: [getattr(x, name)(axis) for axis in (0, -1)], None, real(3, 5))
row(
    "softmax of extremes",
    lambda x: [x.softmax(1), x.log_softmax(1), x.logsumexp(1)],
    None,
    fixed([[2000, 0], [1, -INF], [-INF, -INF]]),
    gradients=False,
)
row(
    "cumulative_sum",
    lambda x: [x.cumulative_sum(0), x.cumulative_sum(1, include_initial=True)],
    lambda x: [x.cumsum(0), TF.pad(x.cumsum(1), (1, 0))],
    real(3, 5),
)
row(
    "cumulative_prod",
    lambda x: [x.cumulative_prod(0), x.cumulative_prod(1, include_initial=True)],
    lambda x: [x.cumprod(0), TF.pad(x.cumprod(1), (1, 0), value=1)],
    fixed([[2, 0, 3, 1.5, -1], [0.5, 4, 0, 0, 2]]),
)

# Sorting and searching

row(
    "sort",
    lambda x: [x.sort(), x.sort(0, descending=True)],
    lambda x: [x.sort()[0], x.sort(0, True)[0]],
    real(3, 5),
)
row(
    "argsort",
    lambda x: [x.argsort(stable=True), x.argsort(descending=True, stable=True)],
    None,
    fixed([2, NAN, 1, 2, -INF, 1, NAN]),
    gradients=False,
)
row("topk", lambda x: [*x.topk(2), *x.topk(1, 0, largest=False)], None, real(3, 5))
row(
    "searchsorted",
    lambda x, v: [froog.searchsorted(x, v, side=s) for s in ("left", "right")],
    lambda x, v: [torch.searchsorted(x, v, side=s) for s in ("left", "right")],
    fixed([1, 3, 3, 5, 8], np.int64),
    whole(3, 9, low=0),
)

# Movement

row("reshape", lambda x: x.reshape(4, -1), None, real(2, 3, 4))
row("flatten", lambda x: [x.flatten(), x.flatten(1)], None, real(2, 3, 4))
row("expand_dims", lambda x: x.expand_dims((0, -1)), lambda x: x[None, ..., None], real(2, 3))
row("squeeze", lambda x: [x.squeeze(), x.squeeze(0)], None, real(1, 3, 1))
row("permute_dims", lambda x: x.permute_dims(2, 0, 1), lambda x: x.permute(2, 0, 1), real(2, 3, 4))
row("matrix_transpose", froog.matrix_transpose, lambda x: x.mT, real(2, 3, 4))
row("swapaxes", lambda x: x.swapaxes(0, -1), None, real(2, 3, 4))
row("moveaxis", lambda x: x.moveaxis((0, 1), (-1, 0)), None, real(2, 3, 4))
row("broadcast_to", lambda x: x.broadcast_to((2, 3, 4)), None, real(3, 1))
row("broadcast_arrays", *twins("broadcast_arrays", "broadcast_tensors"), real(3, 1), real(4))
row(
    "concat",
    lambda *xs: froog.concat(xs, 1),
    lambda *xs: torch.cat(xs, 1),
    real(2, 3),
    real(2, 0),
    real(2, 1),
)
row("stack", lambda *xs: froog.stack(xs, -1), lambda *xs: torch.stack(xs, -1), real(2, 3), whole(2, 3))
row(
    "split",
    lambda x: x.split([1, 4], 1)[1:] + x.split(2),
    lambda x: x.tensor_split([1, 4], 1)[1:] + x.chunk(2),
    real(2, 6),
)
row("unstack", lambda x: [*x.unstack(1)[::2], *x], lambda x: [*x.unbind(1)[::2], *x], real(2, 3))
row("flip", lambda x: x.flip((0, 2)), None, real(2, 3, 4))
row("roll", lambda x: [x.roll(5), x.roll((1, -2), (0, 1))], None, real(3, 4))
row("tile", lambda x: [x.tile((2, 1, 2)), x.tile((2,))], None, real(2, 3))
row(
    "repeat",
    lambda x: [x.repeat(2, 1), x.repeat([2, 0, 1], 1)],
    lambda x: [x.repeat_interleave(2, 1), x[:, [0, 0, 2]]],
    real(2, 3),
)
for mode, twin in [
    ("constant", "constant"),
    ("reflect", "reflect"),
    ("edge", "replicate"),
    ("wrap", "circular"),
]:
    row(
        f"pad {mode}",
        lambda x, m=mode: x.pad([(0, 0), (1, 2), (2, 0)], m),
        lambda x, m=twin: TF.pad(x, (2, 0, 1, 2), m),
        real(2, 3, 4),
    )
row("diff", lambda x, y: x.diff(n=2, prepend=y), None, real(2, 4), real(2, 1))
row("tril", lambda x: x.tril(-1), None, real(2, 3, 4))
row("triu", lambda x: x.triu(1), None, real(2, 3, 4))
row(
    "meshgrid",
    *(lambda *xs, m=m: m.meshgrid(*xs, indexing="xy") for m in (froog, torch)),
    real(2),
    real(3),
    real(4),
)
row("copy", lambda x: x.copy(), torch.clone, real(2, 3))
row("barrier", P.barrier, torch.clone, real(3))
row("transfer", lambda x: P.transfer(x, device=x.device), torch.clone, real(3))
row("cast", lambda x: P.cast(x, dtype=x.dtype), torch.clone, real(3))

# Indexing. tests/test_indexing.py tries many more keys against NumPy.


def writing(key):
    def write(x, values, *indices):
        x = x * 1
        x[key(*indices)] = values
        return x

    return write


row("read slices", lambda x: [x[1], x[..., 1::2, None], x[:, -1, :2]], None, real(2, 3, 4))
row(
    "read arrays",
    lambda x, i, j: [x[i], x[:, i, j], x[i, :, j]],
    None,
    real(3, 3, 4),
    whole(2, 3, low=-3, high=3),
    whole(3, low=0, high=4),
)
row("write slices", writing(lambda: np.s_[1:, ::2]), None, real(3, 5), real(3))
row("write arrays", writing(lambda i: np.s_[:, i]), None, real(2, 5), real(2, 2), fixed([3, -4], np.int64))
row(
    "write at a position",
    writing(lambda i: np.s_[:, :, i]),
    None,
    real(2, 2, 3, 2),
    real(2, 2, 2),
    fixed(1, np.int64),
)
row("write through a mask", writing(lambda mask: mask), None, real(4, 3), real(3), fixed([1, 0, 1, 0], bool))
row("take", lambda x, i: x.take(i, axis=1), lambda x, i: x[:, i], real(2, 4), whole(6, low=-4, high=4))
row(
    "take_along_axis",
    lambda x, i: x.take_along_axis(i, 1),
    lambda x, i: x.take_along_dim(i, 1),
    real(3, 4),
    whole(1, 6, low=0, high=4),
)

# Products

for left, right in [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 2)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((3, 4), (2, 4, 2)),
    ((37, 70), (70, 19)),
]:
    row(f"matmul {left} {right}", operator.matmul, None, real(*left), real(*right))
row("matmul of integers", operator.matmul, None, whole(3, 4), whole(4, 2))
row("vecdot", froog.vecdot, torch.linalg.vecdot, real(2, 3, 4), real(3, 4))
row(
    "tensordot",
    lambda a, b: froog.tensordot(a, b, ((2, 0), (0, 1))),
    lambda a, b: torch.tensordot(a, b, ((2, 0), (0, 1))),
    real(2, 3, 4),
    real(4, 2, 5),
)
EQUATIONS = {
    "bhqd,bhkd->bhqk": [(2, 2, 3, 4), (2, 2, 5, 4)],
    "ij,jk,kl": [(2, 3), (3, 4), (4, 2)],
    "ii": [(3, 3)],
    "iji,j->ji": [(3, 2, 3), (2,)],
    "...ij,...j->...i": [(2, 1, 3, 4), (5, 4)],
    "i,j->ji": [(2,), (3,)],
    "ab,cb->": [(2, 1), (3, 4)],
}
for equation, shapes in EQUATIONS.items():
    pair = (lambda *xs, m=m, e=equation: m.einsum(e, *xs) for m in (froog, torch))
    row(f"einsum {equation}", *pair, *(real(*shape) for shape in shapes))

# Windows and attention


def layer(label, name, *makers, **options):
    pair = (lambda *xs, m=m: getattr(m, name)(*xs, **options) for m in (F, TF))
    row(f"{name} {label}", *pair, *makers)


layer("plain", "conv2d", real(2, 3, 6, 7), real(4, 3, 3, 2), real(4))
layer("strided", "conv2d", real(2, 3, 8, 7), real(5, 3, 3, 3), stride=(2, 3), padding=(1, 2))
layer("dilated", "conv2d", real(1, 2, 8, 8), real(3, 2, 3, 2), dilation=(2, 3), padding=1)
layer("grouped", "conv2d", real(2, 4, 5, 5), real(6, 2, 3, 3), groups=2, padding=1)
layer("depthwise", "conv2d", real(2, 5, 7, 7), real(5, 1, 3, 3), groups=5, stride=2, padding=1)
layer("pointwise", "conv2d", real(2, 19, 3, 3), real(21, 19, 1, 1))
layer(
    "strided", "conv_transpose2d", real(2, 3, 4, 4), real(3, 2, 3, 3), stride=2, padding=1, output_padding=1
)
layer("tiles", "max_pool2d", real(2, 3, 6, 7), kernel_size=2)
layer("overlapping", "max_pool2d", real(2, 3, 7, 7), kernel_size=3, stride=2, padding=1)
layer("dilated", "max_pool2d", real(1, 2, 7, 7), kernel_size=2, stride=1, dilation=2)
layer("wide", "max_pool2d", real(1, 2, 7, 7), kernel_size=5, stride=1, padding=2)
layer("tiles", "avg_pool2d", real(2, 3, 6, 7), kernel_size=2)
layer("overlapping", "avg_pool2d", real(2, 3, 7, 7), kernel_size=3, stride=2, padding=1)
row("windows", lambda x: P.windows(x, size=(3,), stride=(2,)), lambda x: x.unfold(1, 3, 2), real(2, 8))
for causal in (False, True):
    row(
        f"attention causal={causal}",
        lambda *xs, causal=causal: attention(*xs, scale=0.5, causal=causal)[0],
        lambda *xs, causal=causal: TF.scaled_dot_product_attention(*xs, scale=0.5, is_causal=causal),
        real(2, 2, 3, 4),
        real(2, 2, 3, 4),
        real(2, 2, 3, 5),
    )

# Creation. The input only says on which device.

for name, arguments in [
    ("zeros", [(2, 3)]),
    ("ones", [(2, 3)]),
    ("full", [(2,), 7]),
    ("arange", [7, 0, -2]),
    ("linspace", [-1, 2, 7]),
    ("eye", [2, 3]),
]:
    row(
        name,
        lambda x, n=name, a=arguments: getattr(froog, n)(*a, device=x.device),
        lambda x, n=name, a=arguments: getattr(torch, n)(*a),
        whole(1),
    )
row(
    "arange of floats",
    lambda x: froog.arange(0, 1, 0.15, device=x.device),
    lambda x: torch.arange(0, 1, 0.15),
    whole(1),
)
row("zeros_like", *twins("zeros_like"), whole(2, 3))
row("ones_like", *twins("ones_like"), truth(2, 3))
row("full_like", lambda x: froog.full_like(x, 3), lambda x: torch.full_like(x, 3), whole(2, dtype=np.int8))
row("asarray", lambda a, b: froog.asarray([a, b]), lambda a, b: torch.stack([a, b]), real(2), real(2))


# Diagonals, scattering and special functions. tests/functions/test_complex.py has more on complex numbers.

row("outer", lambda a, b: a.outer(b), None, real(3), real(4))
row("diag", lambda v, m: (v.diag(), v.diag(-2), m.diag(1), m.diag(-1), m.diag(9)), None, real(3), real(3, 5))
row("diagonal", lambda x: (x.diagonal(), x.diagonal(-1, 2, 0)), None, real(3, 2, 4))
SENT = real(2, 4), whole(2, 6, low=0, high=3), real(2, 6)
for ours, theirs in {"add": "sum", "max": "amax", "min": "amin"}.items():
    for label, makers in (
        ("", SENT),
        (" ties", (fixed([[1, 0]]), fixed([[0, 0, 1, 1]], int), fixed([[1, 1, 2, 2]]))),
    ):
        row(
            f"scatter {ours}{label}",
            lambda x, i, v, how=ours: x.scatter(i, v, 1, reduce=how),
            lambda x, i, v, how=theirs: x.scatter_reduce(1, i, v, how),
            *makers,
            smooth=not label,
        )
row(
    "scatter integers",
    lambda x, i, v: x.scatter(i, v, reduce="min"),
    lambda x, i, v: x.scatter_reduce(1, i, v, "amin"),
    whole(2, 4),
    SENT[1],
    whole(2, 6),
)
row(
    "bincount",
    lambda i, w: (froog.bincount(i, length=7), froog.bincount(i, w, length=7)),
    lambda i, w: (i.bincount(minlength=7), w.new_zeros(7).index_add(0, i, w)),
    whole(20, low=0, high=6),
    real(20),
)
row(
    "bitcast",
    lambda x, i: (x.bitcast(froog.int32), x.bitcast(froog.uint8), i.bitcast(froog.int32)),
    lambda x, i: (x.detach().view(torch.int32), x.detach().view(torch.uint8), i.view(torch.int32)),
    real(2, 3),
    whole(3, 4, dtype=np.int16),
    gradients=False,
)
row("lgamma", lambda x: x.lgamma(), None, real(40, low=-4, high=15))
row("digamma", lambda x: x.digamma(), None, real(40, low=-4, high=15))
row("erfinv", lambda x: x.erfinv(), None, real(40, low=-0.99, high=0.99))
for name in "imag", "angle":
    row(
        name,
        lambda a, b, name=name: getattr(froog, name)(froog.complex(a, b).conj() * abs(a + 1j * b)),
        lambda a, b, name=name: getattr(torch, name)(torch.complex(a, b).conj() * abs(a + 1j * b)),
        real(5),
        real(5),
    )
row(
    "complex",
    lambda a, b: froog.complex(a, b).real,
    lambda a, b: torch.complex(a, b).real,
    real(2, 3),
    real(3),
)
