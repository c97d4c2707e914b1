"""Baton's names for dtypes, and those of other libraries."""

from typing import Any

import numpy as np

from baton.errors import InvalidType

DTypeLike = Any
"""One of Baton's names, such as "f32", or a dtype of NumPy, PyTorch, JAX or ml_dtypes."""

NUMPY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u64": "uint64",
    "u32": "uint32",
    "u16": "uint16",
    "u8": "uint8",
    "bool": "bool",
}
_OWN_NAMES = {name: own for own, numpy_name in NUMPY_NAMES.items() for name in (own, numpy_name)}


def _given_name(dtype: DTypeLike) -> str:
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError):
        return repr(dtype)


def is_dtype(value: Any) -> bool:
    """Whether it is a dtype that Baton has. To NumPy, None means float64, but here it is none."""
    return value is not None and _given_name(value) in _OWN_NAMES


def dtype_name(dtype: DTypeLike) -> str:
    """Baton's name for any library's dtype."""
    name = _given_name(dtype)
    if name not in _OWN_NAMES:
        raise InvalidType(f"Baton has no dtype {name}. It has {', '.join(NUMPY_NAMES)}")
    return _OWN_NAMES[name]


class DType(str):
    """The name of a dtype, such as "f32". It also equals "float32", `numpy.float32` and `torch.float32`.

    NumPy reads the strings "f16", "i8" and "u8" as counts of bytes. So hand NumPy `dtype.numpy`, and in a comparison
    with an array's dtype put this one on the left.
    """

    __slots__ = ()

    @property
    def numpy(self) -> np.dtype[Any]:
        """The same dtype in NumPy, where bf16 and fp8 are those of ml_dtypes."""
        name = NUMPY_NAMES[self]
        if hasattr(np, name):
            return np.dtype(name)
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype

    def __eq__(self, other: object) -> bool:
        return is_dtype(other) and dtype_name(other) == str(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
