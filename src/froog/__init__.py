"""froog: tensors, gradients, and a compiler that makes them fast."""

import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from froog.tensor import Tensor  # isort: skip  (first, since the core's modules refer to each other)
from froog import random
from froog.core import dtypes
from froog.core.autograd import no_grad
from froog.core.devices import DeviceError, best_device
from froog.core.dispatch import TraceError
from froog.core.dtypes import boolean as bool
from froog.core.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from froog.functions import spellings
from froog.functions.complex_numbers import angle, complex, conj, imag, real
from froog.functions.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from froog.functions.diagonals import diag, diagonal
from froog.functions.elementwise import (
    abs,
    add,
    ceil,
    clip,
    divide,
    floor,
    floor_divide,
    maximum,
    minimum,
    multiply,
    negative,
    positive,
    pow,
    reciprocal,
    remainder,
    round,
    sign,
    square,
    subtract,
    trunc,
)
from froog.functions.exchange import from_dlpack
from froog.functions.indexing import take, take_along_axis
from froog.functions.inspection import NamespaceInfo as __array_namespace_info__
from froog.functions.inspection import astype, can_cast, finfo, iinfo, isdtype, result_type
from froog.functions.logic import (
    bitcast,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    copysign,
    equal,
    greater,
    greater_equal,
    isclose,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    nextafter,
    not_equal,
    signbit,
    where,
)
from froog.functions.manipulation import (
    broadcast_arrays,
    broadcast_to,
    concat,
    diff,
    expand_dims,
    flatten,
    flip,
    matrix_transpose,
    moveaxis,
    pad,
    permute_dims,
    repeat,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    tile,
    tril,
    triu,
    unstack,
)
from froog.functions.products import autocast, einsum, matmul, outer, tensordot, vecdot
from froog.functions.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumulative_prod,
    cumulative_sum,
    log_softmax,
    logsumexp,
    max,
    mean,
    min,
    prod,
    softmax,
    std,
    sum,
    var,
)
from froog.functions.scattering import bincount, scatter
from froog.functions.searching import (
    argsort,
    nonzero,
    searchsorted,
    sort,
    topk,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from froog.functions.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    relu,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from froog.jitting import jit
from froog.random import seed

if TYPE_CHECKING:
    import froog.distributed as distributed  # noqa: F401
    import froog.trees as trees  # noqa: F401
    from froog import (
        data,
        distributions,
        fft,
        gpu,
        gradcheck,
        gradient,
        linalg,
        models,
        nn,
        ops,
        optim,
        utils,
    )
    from froog.composites.special import digamma, erfinv, lgamma
    from froog.exporting import export
    from froog.formats import load, save
    from froog.gpu import (
        Device,
        MetalDevice,
        OpenCLDevice,
        allocate_buffer,
        download_tensor,
        get_available_devices,
        get_device,
        is_buffer,
        set_device,
        synchronize,
        upload_tensor,
    )
    from froog.transforms import checkpoint, grad, hessian, jacobian, jvp, value_and_grad, vjp, vmap
    from froog.transforms.control import cond, fori_loop, scan, while_loop

    bfloat16: dtypes.DType

__version__ = "1.0.0"
__array_api_version__ = "2024.12"

newaxis = None

# fmt: off
__all__ = [
    "Tensor", "DeviceError", "TraceError", "__array_namespace_info__", "best_device", "jit", "no_grad",
    "random", "seed", "e", "inf", "nan", "newaxis", "pi", "bool", "bfloat16", "float16", "float32",
    "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    # complex numbers
    "complex64", "complex128", "complex", "real", "imag", "conj", "angle",
    # creation
    "asarray", "full", "full_like", "zeros", "zeros_like", "ones", "ones_like", "empty", "empty_like",
    "arange", "linspace", "eye", "meshgrid",
    # elementwise
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum", "minimum",
    "negative", "positive", "abs", "square", "reciprocal", "sign", "floor", "ceil", "trunc", "round",
    "clip",
    # exchange
    "from_dlpack",
    # indexing
    "take", "take_along_axis", "scatter", "bincount", "diag", "diagonal",
    # inspection
    "astype", "result_type", "can_cast", "isdtype", "finfo", "iinfo",
    # logic
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "bitwise_and", "logical_and",
    "bitwise_or", "logical_or", "bitwise_xor", "logical_xor", "bitwise_left_shift", "bitwise_right_shift",
    "bitwise_invert", "logical_not", "isnan", "isinf", "isfinite", "signbit", "copysign", "nextafter",
    "where", "isclose", "bitcast",
    # manipulation
    "reshape", "flatten", "expand_dims", "squeeze", "permute_dims", "matrix_transpose", "swapaxes",
    "moveaxis", "broadcast_to", "broadcast_arrays", "concat", "stack", "split", "unstack", "flip", "roll",
    "tile", "repeat", "pad", "diff", "tril", "triu",
    # products
    "autocast", "matmul", "outer", "vecdot", "tensordot", "einsum",
    # reductions
    "sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "all", "any", "count_nonzero",
    "logsumexp", "softmax", "log_softmax", "cumulative_sum", "cumulative_prod",
    # searching
    "argsort", "sort", "topk", "searchsorted", "nonzero", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
    # transcendental
    "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf", "relu", "rsqrt", "log2",
    "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "atan2", "hypot",
    "logaddexp",
    # loaded on first use; `distributed`, `onnx` and `trees` are too, but a star import should not start them
    "data", "gpu", "gradcheck", "gradient", "models", "nn", "ops", "optim", "utils",
    "load", "save", "checkpoint", "grad", "jvp", "value_and_grad", "vjp", "vmap", "Device", "MetalDevice",
    "OpenCLDevice", "allocate_buffer", "download_tensor", "get_available_devices", "get_device",
    "is_buffer", "set_device", "synchronize", "upload_tensor", "cond", "fori_loop", "scan", "while_loop",
    "jacobian", "hessian", "lgamma", "digamma", "erfinv", "fft", "linalg", "distributions",
    "export",
]

_SUBMODULES = (
    "data", "distributed", "distributions", "fft", "gpu", "gradcheck", "gradient", "linalg", "models", "nn",
    "onnx", "ops", "optim", "trees", "utils",
)
_DEFINED_IN = {
    "exporting": (
        "export",
    ),
    "composites.special": (
        "lgamma", "digamma", "erfinv",
    ),
    "formats": (
        "load", "save",
    ),
    "transforms": (
        "checkpoint", "grad", "hessian", "jacobian", "jvp", "value_and_grad", "vjp", "vmap",
    ),
    "transforms.control": (
        "cond", "fori_loop", "scan", "while_loop",
    ),
    "gpu": (
        "Device", "MetalDevice", "OpenCLDevice", "allocate_buffer", "download_tensor",
        "get_available_devices", "get_device", "is_buffer", "set_device", "synchronize", "upload_tensor",
    ),
}
# fmt: on


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"froog.{name}")
    if name == "bfloat16":
        return dtypes.as_dtype(name)
    for module, names in _DEFINED_IN.items():
        if name in names:
            return getattr(importlib.import_module(f"froog.{module}"), name)
    raise spellings.missing("module 'froog'", "torch", name)


if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> Any:
        globals()[name] = value = _load(name)
        return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, *(name for name in globals() if name.startswith("__"))})
