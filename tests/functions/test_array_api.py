"""The Array API standard, Python's protocols, and exchange with other libraries."""

import copy
import importlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import need

import froog
from froog import Tensor, nn

torch = need("torch")

# The main namespace of the 2024.12 standard.
STANDARD = """
abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh bitwise_and
bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays
broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum
diff divide e empty empty_like equal exp expand_dims expm1 eye finfo flip float32 float64 floor floor_divide
from_dlpack full full_like greater greater_equal hypot iinfo inf int16 int32 int64 int8 isdtype isfinite isinf
isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan negative newaxis nextafter
nonzero not_equal ones ones_like permute_dims pi positive pow prod real reciprocal remainder repeat reshape
result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
take_along_axis tan tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8 unique_all unique_counts
unique_inverse unique_values unstack var vecdot where zeros zeros_like complex64 complex128 imag
"""


def test_the_namespace_is_complete():
    xp = Tensor([1]).__array_namespace__()
    assert xp is froog and set(STANDARD.split()) <= set(xp.__all__)
    info = xp.__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"] and "cpu" in info.devices()
    with pytest.raises(ValueError, match="2031"):
        Tensor([1]).__array_namespace__(api_version="2031.12")


def test_import_loads_nothing_optional():
    code = "import sys, froog; print([*{'ml_dtypes', 'froog.nn', 'froog.compiler'} & {*sys.modules}])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_promotion_is_pytorchs():
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]

    def operands(library):
        return [library.ones(shape, dtype=getattr(library, name)) for name in names for shape in ((), (2,))]

    for a, twin_a in zip(operands(froog), operands(torch)):
        for b, twin_b in zip([*operands(froog), True, 2, 0.5], [*operands(torch), True, 2, 0.5]):
            assert (
                f"torch.{(a * b).dtype}" == f"torch.{froog.result_type(a, b)}" == str((twin_a * twin_b).dtype)
            )
    assert (froog.ones(2, froog.float16) + np.ones(2)).dtype == froog.float16
    assert froog.add(np.ones(2), 0.1).tolist() == [1.1, 1.1]


def test_type_questions():
    assert froog.finfo(froog.bfloat16).eps == torch.finfo(torch.bfloat16).eps
    assert froog.iinfo(froog.ones(1, froog.int16)).min == -32768
    assert froog.isdtype(froog.bfloat16, "real floating") and not froog.isdtype(froog.bool, "numeric")
    assert froog.can_cast(froog.uint8, froog.int16) and not froog.can_cast(froog.uint64, froog.int64)
    assert froog.empty((2, 3)).shape == froog.empty_like(np.ones((2, 3))).shape == (2, 3)


def test_asarray_copies_only_when_told_or_forced():
    array = np.ones(3)
    assert np.shares_memory(froog.asarray(array, copy=False).numpy(), array)
    assert not np.shares_memory(froog.asarray(array, copy=True).numpy(), array)
    assert not np.shares_memory(froog.asarray(Tensor(array), copy=True).numpy(), array)
    with pytest.raises(ValueError, match="copy"):
        froog.asarray(array, froog.float32, copy=False)


def test_shapes_that_depend_on_data(device):
    array = np.array([[3, 0, 3], [np.nan, 1, np.nan]], np.float32)
    x = Tensor(array, device=device)
    for name in "unique_all", "unique_counts", "unique_inverse", "nonzero":
        for got, want in zip(getattr(froog, name)(x), getattr(np, name)(array), strict=True):
            assert got.device == device
            np.testing.assert_array_equal(got.numpy(), want, strict=True)
    np.testing.assert_array_equal(froog.unique_values(x).numpy(), [0, 1, 3, np.nan, np.nan])


def test_autocast_narrows_products_and_keeps_gradients_wide(device, mode):
    @mode
    def step(x, w):
        with froog.autocast(froog.bfloat16):
            y, z = x @ w, froog.einsum("ij,jk", x, w)
        (y + z).sum().backward()
        return y, z, w.grad, x @ w

    results = step(froog.ones((2, 3), device=device), froog.ones((3, 4), device=device, requires_grad=True))
    assert [t.dtype.name for t in results] == ["bfloat16", "bfloat16", "float32", "float32"]
    assert results[2].tolist() == [[4] * 4] * 3


def test_einops(mode):
    need("einops")
    einops = importlib.import_module("einops.array_api")

    def run(x):
        patches = einops.rearrange(x, "b (h p) w -> b h (p w)", p=2)
        packed, shapes = einops.pack([patches, x], "b *")
        pooled = einops.reduce(x, "b (h 2) w -> b h", "max")
        return patches, pooled, einops.repeat(x, "b h w -> b h w 2"), *einops.unpack(packed, shapes, "b *")

    array = np.random.rand(2, 4, 3).astype(np.float32)
    for got, want in zip(mode(run)(Tensor(array)), run(array), strict=True):
        np.testing.assert_array_equal(got.numpy(), want)


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_dlpack_shares_memory_with_pytorch_both_ways(name):
    theirs = torch.zeros((2, 3), dtype=getattr(torch, name)).T
    ours = froog.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    theirs[2, 0] = 1
    assert ours.dtype.name == name and ours[2, 0].item() == 1
    assert (back.data_ptr(), back.dtype, back.stride()) == (theirs.data_ptr(), theirs.dtype, theirs.stride())
    assert torch.from_dlpack(ours.__dlpack__()).dtype == theirs.dtype  # the capsule without a version


def test_dlpack_of_numpy_and_of_awkward_layouts():
    x = Tensor([1, 2, 3])
    assert np.shares_memory(np.from_dlpack(x), x.data) and np.shares_memory(np.asarray(x), x.data)
    assert not np.shares_memory(froog.from_dlpack(x.data, copy=True).data, x.data)
    assert torch.from_dlpack(x[::-1]).tolist() == [3, 2, 1]
    assert torch.from_dlpack(froog.ones((2, 2))).tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_gradient_and_device(duplicate, device):
    weight = nn.Parameter(Tensor([1, 2], device=device))
    (weight * weight).sum().backward()
    twin, same, constant, turned = duplicate([weight, weight, weight.detach(), weight.transpose])
    assert twin is same and type(twin) is nn.Parameter and type(turned) is Tensor
    assert (twin.device, twin.grad.tolist(), constant.requires_grad) == (device, [2, 4], False)
    (twin * 3).sum().backward()
    assert (twin.grad.tolist(), weight.grad.tolist()) == ([3, 3], [2, 4])
    assert device != "cpu" or not np.shares_memory(twin.data, weight.data)


def test_numpy_functions_see_arrays():
    x = Tensor([[1, 2], [3, 4]])
    assert (np.sum(x), np.mean(x), np.max(x, axis=0).tolist(), np.shape(x)) == (10, 2.5, [3, 4], (2, 2))
    assert type(np.concatenate([x, x])) is type(np.squeeze(x)) is np.ndarray


def test_python_protocols():
    x = Tensor([[1, 2], [3, 4]])
    assert repr(x) == "Tensor([[1., 2.],\n        [3., 4.]])"
    assert repr(froog.zeros((0, 2), froog.int8)) == "Tensor([], shape=(0, 2), dtype=int8)"
    assert (len(x), [row.tolist() for row in x], 3 in x, 5 in x) == (2, [[1, 2], [3, 4]], True, False)
    assert (f"{x.mean():.2f}", int(x[1, 0]), "abc"[froog.asarray(1)]) == ("2.50", 3, "b")
    assert round(x[0, 0] / 3, 2) == 0.33 and [part.item() for part in divmod(x[1, 0], 2)] == [1, 1]
    assert x and not Tensor([0]) and x not in (None, "text") and {x: 1}[x] == 1
    with pytest.raises(ValueError, match="any"):
        bool(x > 1)
    with pytest.raises(TypeError, match="permute_dims"):
        x.transpose(0, 1)


X = froog.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: X + froog.ones(4), r"add.*\(2, 3\) and \(4,\)"),
        (lambda: X + "1", "add.*str"),
        (lambda: X @ X, r"matmul.*\(2, 3\) and \(2, 3\)"),
        (lambda: X & X, "bitwise_and.*float32"),
        (lambda: -(X > 0), "negative.*booleans"),
        (lambda: X.sum(2), "sum: axis 2"),
        (lambda: X.mean((0, -2)), "mean.*twice"),
        (lambda: X[:0].max(), "max.*empty"),
        (lambda: X.reshape(4, -1), r"reshape.*\(2, 3\).*\(4, -1\)"),
        (lambda: X.squeeze(0), "squeeze"),
        (lambda: X.permute_dims(0), "permute_dims"),
        (lambda: X.split(2, 1), "split"),
        (lambda: X.topk(4), "topk"),
        (lambda: X.pad(-1), "pad"),
        (lambda: froog.concat([X, X.T]), r"concat.*\(2, 3\) and \(3, 2\)"),
        (lambda: froog.concat([X, X[0]]), r"concat.*\(2, 3\) and \(3,\)"),
        (lambda: froog.stack([X, X.T]), "stack"),
        (lambda: froog.exp([X, X]), "exp.*stack"),
        (lambda: froog.einsum("ij,jk", X, X), "einsum: 'j'.*3 and 2"),
        (lambda: froog.einsum("ij->k", X), "einsum"),
        (lambda: froog.zeros(-1), "zeros"),
        (lambda: froog.asarray(np.ones(1, "M8[s]")), "asarray.*datetime"),
        (lambda: froog.ones(1, froog.int8) + 300, "add: 300"),
    ],
)
def test_errors_name_the_operation(call, message):
    with pytest.raises((ValueError, TypeError, OverflowError), match=message):
        call()
