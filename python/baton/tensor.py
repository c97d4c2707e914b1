"""Tensors, how they are made, and the options that every op takes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import EllipsisType
from typing import Any, NoReturn, Self, SupportsIndex, TypedDict, Unpack

import numpy as np

from baton import _core, _dlpack
from baton._arguments import Closable, DeviceLike, DTypeLike, Ints, device_of, dtype_name, ints
from baton._core import Device, Stream
from baton.errors import InvalidArgument, InvalidType

ArrayLike = Any
"""A Tensor, an array with `__dlpack__`, or whatever `numpy.asarray` takes."""


class Options(TypedDict, total=False):
    """What every op takes by keyword.

    out: receives the result. It may have any strides, and may overlap the inputs.
    route: "own", "vendor", a family such as "cuda.mma", or one route's name.
    stream: where the work is queued.
    tuning: "auto", "measure" or "off".
    device: where to run. For host data, "auto" takes the faster of the CPU and the best device.
    orchestrator: an Orchestrator, which runs the op with its device, settings and metrics.
    """

    out: ArrayLike | None
    route: str | None
    stream: Stream | None
    tuning: str | None
    device: DeviceLike | None
    orchestrator: Closable[_core.Orchestrator] | None


explaining: ContextVar[_core.Explanation | None] = ContextVar("explaining", default=None)
_PLAIN_CALL = _core.Call(None, "", None, None, "", None, None)


def call_of(options: Options) -> _core.Call:
    explanation = explaining.get()
    if not options and explanation is None:
        return _PLAIN_CALL
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    out, orchestrator = options.get("out"), options.get("orchestrator")
    return _core.Call(
        None if out is None else handle_of(out, is_written=True),
        options.get("route") or "",
        options.get("stream"),
        options.get("tuning"),
        str(options.get("device") or ""),
        None if orchestrator is None else orchestrator._handle,
        explanation,
    )


def handle_of(array: ArrayLike, *, is_written: bool = False) -> _core.Tensor:
    """The extension's tensor for an array. Whatever writes to a caller's array must set `is_written`."""
    if not is_written:
        return array._handle if isinstance(array, Tensor) else _dlpack.import_array(array)
    handle = array._handle if isinstance(array, Tensor) else _dlpack.import_array(array, is_written=True)
    _core.note_write(handle)
    return handle


def shared_handle_of(array: ArrayLike) -> _core.Tensor:
    """The same for an array that Baton goes on using in place, so that a copy would not do."""
    return array._handle if isinstance(array, Tensor) else _dlpack.import_array(array, must_share=True)


def number_or_handle(value: ArrayLike) -> _core.Tensor | bool | int | float:
    if isinstance(value, Size):
        return value._handle.to_tensor()
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, int) and not -(2**63) <= plain < 2**63:
        raise InvalidArgument(f"the number {plain} does not fit i64. Pass it as a float")
    return plain if isinstance(plain, bool | int | float) else handle_of(plain)


def elementwise(function: str, *arguments: Any, **options: Unpack[Options]) -> Any:
    """The function of that name, on arrays and numbers or inside `map`."""
    if any(isinstance(argument, Element) for argument in arguments):
        if options:
            raise TypeError(f"inside map, {function} takes no keyword argument {min(options)!r}")
        return Element(_core.Element.of_call(function, [Element.handle_of(argument) for argument in arguments]))
    return Tensor(_core.elementwise(function, [number_or_handle(x) for x in arguments], call_of(options)))


def _operator(function: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return elementwise(function, other, self) if is_reflected else elementwise(function, self, other)

    return method


def _in_place(function: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if any(isinstance(side, Tensor) and side._handle.is_recorded for side in (self, other)):
            return NotImplemented  # A node's value can't be written, so Python binds the name to a new one.
        elementwise(function, self, other, out=self)
        return self

    return method


_ORDERINGS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_OPERATOR_UFUNCS = {"power": "pow"} | {
    name: name for name in ("add", "subtract", "multiply", "divide", "remainder", *_ORDERINGS)
}


class _Arithmetic:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """`array + tensor` is Baton's. All else is NumPy's, so that `array += tensor` writes to the array."""
        if method == "__call__" and not keywords:
            if ufunc is np.matmul:
                return asarray(inputs[0]) @ inputs[1]
            if ufunc.__name__ in _OPERATOR_UFUNCS:
                return elementwise(_OPERATOR_UFUNCS[ufunc.__name__], *inputs)

        def for_numpy(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(for_numpy, value))
            return np.asarray(value) if isinstance(value, _Arithmetic) else value

        return getattr(ufunc, method)(*for_numpy(inputs), **{name: for_numpy(x) for name, x in keywords.items()})

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return elementwise("negative", self)  # type: ignore[no-any-return]

    def __abs__(self) -> Self:
        return elementwise("abs", self)  # type: ignore[no-any-return]


class Element(_Arithmetic):
    """Stands for one element inside the function of `map`."""

    def __init__(self, handle: _core.Element) -> None:
        self._handle = handle

    @staticmethod
    def handle_of(value: Any) -> _core.Element:
        if isinstance(value, Element):
            return value._handle
        number = number_or_handle(value)
        if isinstance(number, _core.Tensor):
            raise InvalidType("map: its function may use only its own arguments and numbers. Pass the array to map")
        return _core.Element.of_number(number)

    def __bool__(self) -> bool:
        raise InvalidType("map: an element has no value to branch on. Use where")


def _size_operator(function: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    """With another integer it gives a Size, and with anything else a tensor."""

    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return _operator(function, is_reflected=is_reflected)(self, other)
        left, right = (other, self) if is_reflected else (self, other)
        return Size(getattr(Size.handle_of(left), function)(Size.handle_of(right)))

    return method


class Size:
    """A size that each run of a graph gives anew, because it depends on a named axis. It shows as -1.

    `reshape`, `broadcast_to`, indices, slices and the elementwise ops take it. `+`, `-`, `*`, `//` and `%` with other
    integers give a Size, and other arithmetic gives a tensor of the graph. Python can't branch on it.
    """

    __array_ufunc__ = None  # So that NumPy's numbers leave their operators to this class.

    def __init__(self, handle: _core.Size) -> None:
        self._handle = handle

    @staticmethod
    def handle_of(size: SupportsIndex) -> _core.Size:
        return size._handle if isinstance(size, Size) else _core.Size(operator.index(size))

    @staticmethod
    def handles_of(shape: Ints) -> list[_core.Size]:
        return [Size.handle_of(size) for size in (shape if isinstance(shape, Iterable) else [shape])]

    __add__, __radd__ = _size_operator("add"), _size_operator("add", is_reflected=True)
    __sub__, __rsub__ = _size_operator("subtract"), _size_operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _size_operator("multiply"), _size_operator("multiply", is_reflected=True)
    __mod__, __rmod__ = _size_operator("remainder"), _size_operator("remainder", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)

    def __floordiv__(self, other: SupportsIndex) -> Size:
        return Size(self._handle.divide(Size.handle_of(other)))

    def __rfloordiv__(self, other: SupportsIndex) -> Size:
        return Size(Size.handle_of(other).divide(self._handle))

    def __neg__(self) -> Size:
        return Size(_core.Size(0).subtract(self._handle))

    def _refuse(self, *_: object) -> NoReturn:
        raise InvalidType("a size that is not fixed has no value until a run, so it can't be compared or converted")

    __bool__ = __index__ = __int__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __eq__(self, other: object) -> bool:
        """It equals the -1 that it shows. Any other answer must follow from the names of the axes."""
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        if not isinstance(other, Size) and other == -1:
            return True
        difference = self._handle.subtract(Size.handle_of(other)).fixed_value()
        return self._refuse() if difference is None else difference == 0

    def __hash__(self) -> int:
        return hash(-1)

    def __repr__(self) -> str:
        return "-1"


class Tensor(_Arithmetic):
    """A dtype, a shape and strides over memory on a device. Make one with `asarray`, `empty` or `full`.

    `numpy.asarray` and each library's `from_dlpack` take it without a copy. A graph's tensors have no data: ops and
    views on them are recorded in that graph.
    """

    def __init__(self, handle: _core.Tensor) -> None:
        self._handle = handle

    @property
    def dtype(self) -> str:
        return self._handle.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """In a graph, an extent that depends on a named axis is a `Size`."""
        shape: list[Any] = [
            size if size >= 0 else Size(self._handle.extent(axis)) for axis, size in enumerate(self._handle.shape)
        ]
        return tuple(shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(self._handle.strides)

    @property
    def ndim(self) -> int:
        return len(self._handle.shape)

    @property
    def size(self) -> int:
        """In a graph it is a `Size` unless every extent is fixed."""
        return 0 if 0 in self._handle.shape else math.prod(self.shape)

    @property
    def device(self) -> Device:
        return self._handle.device

    @property
    def storage_mode(self) -> str:
        return self._handle.storage_mode

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    def data_ptr(self) -> int:
        """The address of element 0, on the CPU and on CUDA."""
        return self._handle.address

    def reshape(self, *shape: Ints) -> Tensor:
        """One extent may be -1. It copies only where the strides allow no view."""
        return Tensor(self._handle.reshape([size for part in shape for size in Size.handles_of(part)]))

    def permute(self, *axes: Ints) -> Tensor:
        return Tensor(self._handle.permute([axis for part in axes for axis in ints(part)]))

    def transpose(self, first: int = -2, second: int = -1) -> Tensor:
        return Tensor(self._handle.transpose(first, second))

    def broadcast_to(self, shape: Ints) -> Tensor:
        return Tensor(self._handle.broadcast_to(Size.handles_of(shape)))

    def view(self, dtype: DTypeLike) -> Tensor:
        """The same bytes as another dtype."""
        return Tensor(self._handle.view(dtype_name(dtype)))

    def contiguous(self) -> Tensor:
        return Tensor(self._handle.contiguous())

    def to(self, device: DeviceLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """It shares its memory if it already fits, and is else a copy."""
        handle = self._handle if device is None else self._handle.to_device(device_of(device))
        return Tensor(handle if dtype is None else handle.to_dtype(dtype_name(dtype)))

    def numpy(self) -> np.ndarray[Any, Any]:
        """From any device. Host data is not copied."""
        return np.asarray(self.to("cpu"))

    def __getitem__(self, index: Any) -> Tensor:
        """A view, by integers, slices, None and an ellipsis."""
        parts = list(index) if isinstance(index, tuple) else [index]
        is_simple = all(isinstance(part, slice | int | np.integer | Size | EllipsisType | None) for part in parts)
        if not is_simple or any(isinstance(part, bool) for part in parts):
            raise InvalidType("a tensor is indexed by integers, slices, None and `...`. For an array, use gather")
        spare = self.ndim - sum(part is not None and part is not ... for part in parts)
        if spare < 0 or parts.count(...) > 1:
            raise IndexError(f"{index} does not fit the shape {self.shape}")
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * spare
        handle, axis = self._handle, 0
        for part in parts:
            shape = handle.shape
            if isinstance(part, slice):
                start, stop = (None if end is None else Size.handle_of(end) for end in (part.start, part.stop))
                handle = handle.slice(axis, start, stop, 1 if part.step is None else part.step)
            elif part is None:
                handle = handle.unsqueeze(axis)
            elif not isinstance(part, Size) and shape[axis] >= 0 and not -shape[axis] <= part < shape[axis]:
                raise IndexError(f"index {part} is out of range for an axis of size {shape[axis]}")
            else:
                handle = handle.select(axis, Size.handle_of(part))
            axis += part is None or isinstance(part, slice)
        return Tensor(handle)

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __imod__, __ipow__ = _in_place("divide"), _in_place("remainder"), _in_place("pow")

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return Tensor(_core.matmul(self._handle, handle_of(other), False, False, 1, 0, None, None, call_of({})))

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return asarray(other) @ self

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor without axes has no length")
        if self._handle.shape[0] < 0:
            raise TypeError("a graph's tensor has no length while its first size is not fixed")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __int__(self) -> int:
        return int(self.numpy().item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __format__(self, specification: str) -> str:
        return format(self.numpy().item(), specification) if specification else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(_dlpack.as_numpy(self._handle), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.dlpack_device_of(self._handle)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        place = self.__dlpack_device__()
        moves = dl_device is not None and tuple(dl_device) != place
        if moves and (copy is False or tuple(dl_device or ()) != _dlpack.CPU):
            raise BufferError(f"the tensor is on {self.device}, and can only be copied to the CPU")
        handle = self.to("cpu")._handle if moves else self._handle
        if copy and not moves:
            handle = _core.cast(handle, self.dtype, _PLAIN_CALL)
        is_versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.export_capsule(
            handle, _dlpack.dlpack_device_of(handle), stream, is_versioned=is_versioned, is_copy=moves or bool(copy)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self.numpy(), str(self.device))

    def __repr__(self) -> str:
        head = f"Tensor {self.dtype} {list(self.shape)} on {self.device}"
        if self._handle.is_recorded:
            return f"{head}, recorded in a graph"
        return f"{head}\n{self.to('cpu', 'f32' if self.dtype in _dlpack.BITS else None).numpy()}"


def asarray(array: ArrayLike, device: DeviceLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor that shares the array's memory if its device and dtype already fit, and else a copy."""
    return Tensor(handle_of(array)).to(device, dtype)


def from_dlpack(array: Any) -> Tensor:
    """A tensor over the memory of an array that has `__dlpack__`."""
    if not hasattr(array, "__dlpack__"):
        raise InvalidArgument(f"from_dlpack: a {type(array).__name__} has no __dlpack__")
    return asarray(array)


def empty(shape: Ints, dtype: DTypeLike = "f32", device: DeviceLike = "cpu") -> Tensor:
    """A new row-major tensor, whose values are unspecified."""
    return Tensor(_core.Tensor.empty(ints(shape), dtype_name(dtype), device_of(device)))


def full(shape: Ints, value: float, dtype: DTypeLike = "f32", device: DeviceLike = "cpu") -> Tensor:
    """A new row-major tensor, filled with one number."""
    return Tensor(_core.Tensor.full(ints(shape), value, dtype_name(dtype), device_of(device)))
