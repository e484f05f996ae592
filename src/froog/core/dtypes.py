"""Element types, which are NumPy's, and how they combine, which is PyTorch's rule."""

from typing import Any

import numpy as np

DType = np.dtype[Any]

boolean = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(name) for name in ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = (np.dtype(name) for name in ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = (np.dtype(name) for name in ("float16", "float32", "float64"))
complex64, complex128 = np.dtype(np.complex64), np.dtype(np.complex128)
SINGLE: dict[DType, DType] = {float64: float32, complex128: complex64}  # for each type of double precision


def as_dtype(dtype: Any) -> DType:
    """The supported type that `dtype` names, in native byte order."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # slow to import, so only on first use

        return np.dtype(ml_dtypes.bfloat16)
    found: DType = np.dtype(dtype)
    if found.kind not in "biufc" and found.name != "bfloat16" or real_of(found).itemsize > 8:
        raise TypeError(f"tensors hold booleans, or integers or floats of up to 64 bits a part, not {found}")
    return found if found.isnative else found.newbyteorder("=")


def is_float(dtype: DType) -> bool:
    """Real or complex."""
    return dtype.kind not in "biu"  # NumPy files bfloat16 under "V"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def real_of(dtype: DType) -> DType:
    """The type of a complex number's parts; any other type itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    return complex128 if dtype in (float64, complex128) else complex64


def category(dtype: DType) -> int:
    """Booleans are 0, integers 1, real floats 2 and complex ones 3: the higher wins a promotion."""
    return 0 if dtype.kind == "b" else 1 if dtype.kind in "iu" else 3 if dtype.kind == "c" else 2


def promote(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if is_complex(a) or is_complex(b):
        return complex_of(promote(real_of(a), real_of(b)))
    if category(a) != category(b):
        return max(a, b, key=category)
    if is_float(a):
        return float32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    common = np.promote_types(a, b)
    if is_float(common):
        raise TypeError(f"no integer type holds both {a} and {b}; convert one of them with astype")
    return common
