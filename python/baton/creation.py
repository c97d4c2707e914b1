"""New tensors. Where a size depends on a named axis, the tensor belongs to that graph, and `device` is ignored."""

import itertools
import numbers
from typing import Any

from baton import _core
from baton._arguments import DeviceLike, Ints, device_of, ints
from baton._checked import checked
from baton._dtypes import DTypeLike, dtype_name
from baton._handles import ArrayLike, handle_of, plain_number
from baton.errors import InvalidArgument
from baton.size import Size
from baton.tensor import Tensor, asarray


def from_dlpack(array: Any) -> Tensor:
    """A tensor over the memory of an array that has `__dlpack__`."""
    if not hasattr(array, "__dlpack__"):
        raise InvalidArgument(f"from_dlpack: a {type(array).__name__} has no __dlpack__")
    return asarray(array)


@checked
def empty(shape: Ints, dtype: DTypeLike = "f32", device: DeviceLike = "cpu") -> Tensor:
    """A new row-major tensor, whose values are unspecified. Its sizes must be fixed."""
    return Tensor(_core.Tensor.empty(ints(shape), dtype_name(dtype), device_of(device)))


@checked
def full(shape: Ints, value: float, dtype: DTypeLike | None = None, device: DeviceLike = "cpu") -> Tensor:
    """A new row-major tensor, filled with one number. The default dtype is f32."""
    name = "f32" if dtype is None else dtype_name(dtype)
    return Tensor(_core.full(Size.handles_of(shape), plain_number(value), name, device_of(device)))


def _filled(value: int, shape: Any, rest: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor:
    extents = list(itertools.takewhile(lambda one: isinstance(one, numbers.Integral | Size), rest))
    return full([shape, *extents] if extents else shape, value, *rest[len(extents) :], **keywords)


def zeros(shape: Ints, *rest: Any, **keywords: Any) -> Tensor:
    """`full` of 0. A `dtype` and a `device` may follow the shape, which may also be spread out: `zeros(2, 3)`."""
    return _filled(0, shape, rest, keywords)


def ones(shape: Ints, *rest: Any, **keywords: Any) -> Tensor:
    """As `zeros`, of 1."""
    return _filled(1, shape, rest, keywords)


@checked
def full_like(input: ArrayLike, value: float, dtype: DTypeLike | None = None) -> Tensor:
    """`full` with the input's shape, on its device or in its graph, and by default with its dtype."""
    return Tensor(_core.full_like(handle_of(input), plain_number(value), None if dtype is None else dtype_name(dtype)))


def zeros_like(input: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """`full_like` of 0."""
    return full_like(input, 0, dtype)


def ones_like(input: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """`full_like` of 1."""
    return full_like(input, 1, dtype)


@checked
def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None, device: DeviceLike = "cpu"
) -> Tensor:
    """`start`, `start + step` and so on, up to but without `stop`. A single number is `stop`, as for `range`.

    The default dtype is i64, or f32 if one of the three is a float.
    """
    ends = map(plain_number, (0, start) if stop is None else (start, stop))
    first, last = (end if isinstance(end, float) else Size.handle_of(end) for end in ends)
    name = None if dtype is None else dtype_name(dtype)
    return Tensor(_core.arange(first, last, plain_number(step), name, device_of(device)))
