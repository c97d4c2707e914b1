"""Baton's names for dtypes, and those of other libraries."""

from typing import Any

import numpy as np

from baton.errors import InvalidType

DTypeLike = Any
"""A `DType`, one of Baton's names, such as "f32", or a dtype of NumPy, PyTorch, JAX or ml_dtypes."""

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
    """To NumPy, None means float64, but here it is no dtype."""
    if dtype is None or isinstance(dtype, (str, DType)) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError):
        return repr(dtype)


def is_dtype(value: Any) -> bool:
    """Whether it is a dtype that Baton has."""
    return _given_name(value) in _OWN_NAMES


def dtype_name(dtype: DTypeLike) -> str:
    """Baton's name for any library's dtype."""
    name = _given_name(dtype)
    if name not in _OWN_NAMES:
        raise InvalidType(f"Baton has no dtype {name}. It has {', '.join(NUMPY_NAMES)}")
    return _OWN_NAMES[name]


def precision_name(precision: DTypeLike) -> Any:
    """A precision is a dtype, or a name of its own such as "tf32". None stays None."""
    return precision if precision is None else _OWN_NAMES.get(_given_name(precision), precision)


class DType:
    """The type of a tensor's elements. It prints as its name, such as "f32", and NumPy takes it as a dtype.

    It equals that name, "float32", `numpy.float32` and `torch.float32`, on either side of `==`.
    """

    # It is no str, because NumPy would read "f16", "i8" and "u8" as counts of bytes.
    __slots__ = ("_name",)

    def __init__(self, dtype: DTypeLike) -> None:
        self._name = dtype_name(dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same dtype in NumPy, where bf16 and fp8 are those of ml_dtypes."""
        name = NUMPY_NAMES[self._name]
        if hasattr(np, name):
            return np.dtype(name)
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype

    __numpy_dtype__ = dtype  # What NumPy looks for from 2.4 on.

    def __eq__(self, other: object) -> bool:
        return _OWN_NAMES.get(_given_name(other)) == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return repr(self._name)

    def __format__(self, specification: str) -> str:
        return format(self._name, specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return DType, (self._name,)
