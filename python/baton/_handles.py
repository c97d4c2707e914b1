"""From what a caller passes as an array or a number to the extension's tensor or number."""

from typing import Any

import numpy as np

from baton import _core, _dlpack
from baton.errors import InvalidArgument
from baton.size import Size

ArrayLike = Any
"""A Tensor, an array with `__dlpack__`, or whatever `numpy.asarray` takes."""

Number = bool | int | float


class HasHandle:
    """The base of `Tensor`, for the modules that it is built from."""

    def __init__(self, handle: _core.Tensor) -> None:
        self._handle = handle


def handle_of(array: ArrayLike, *, is_written: bool = False, may_block: bool = True) -> _core.Tensor:
    """The extension's tensor for an array. Whatever writes to a caller's array must set `is_written`.

    Dropping the tensor of another library's array waits for the work on it, so most callers block anyway. One that
    keeps the tensor, hands out a view of it, or returns without waiting, clears `may_block`.
    """
    if isinstance(array, HasHandle):
        handle = array._handle
    else:
        handle = _dlpack.import_array(array, is_written=is_written, may_block=may_block)
    if is_written:
        _core.note_write(handle)
    return handle


def optional_handle_of(array: ArrayLike | None) -> _core.Tensor | None:
    return None if array is None else handle_of(array)


def shared_handle_of(array: ArrayLike) -> _core.Tensor:
    """The same for an array that Baton goes on using in place, so that a copy would not do."""
    return array._handle if isinstance(array, HasHandle) else _dlpack.import_array(array, must_share=True)


def plain_number(value: Any) -> Any:
    """A NumPy number as Python's. Anything else stays as it is."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, int) and not -(2**63) <= plain < 2**63:
        raise InvalidArgument(f"the number {plain} does not fit i64. Pass it as a float")
    return plain


def number_or_handle(value: ArrayLike) -> _core.Tensor | Number:
    if isinstance(value, HasHandle):
        return value._handle
    if isinstance(value, Size):
        return value._handle.to_tensor()
    plain = plain_number(value)
    return plain if isinstance(plain, Number) else _dlpack.import_array(plain, may_block=True)
