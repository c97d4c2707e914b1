"""Tensors: their properties, views, subscripts and methods, and how they cross to other libraries."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Unpack

import numpy as np

from baton import _core, _dlpack
from baton._arguments import DeviceLike, Ints, axis_or_dim, device_of, ints
from baton._checked import checked, checked_methods
from baton._core import Device
from baton._dtypes import DType, DTypeLike, dtype_name, is_dtype
from baton._handles import ArrayLike, handle_of, number_or_handle
from baton._indexing import Subscript, is_out_of_range
from baton._operators import Element, Operators, for_numpy
from baton._reductions import Reductions
from baton.errors import InvalidArgument, InvalidType
from baton.options import PLAIN_CALL, Options, call_of
from baton.size import Size


def elementwise(function: str, *arguments: Any, **options: Unpack[Options]) -> Any:
    """The function of that name, on arrays and numbers or inside `map`."""
    if Element in map(type, arguments):
        if options:
            raise TypeError(f"inside map, {function} takes no keyword argument {min(options)!r}")
        return Element._elementwise(function, *arguments)
    return Tensor(_core.elementwise(function, list(map(number_or_handle, arguments)), call_of(options)))


def _in_place(function: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if any(isinstance(side, Tensor) and side._handle.is_recorded for side in (self, other)):
            return NotImplemented  # A node's value can't be written, so Python binds the name to a new one.
        elementwise(function, self, other, out=self)
        return self

    return method


@checked_methods
class Tensor(Reductions, Operators):
    """A dtype, a shape and strides over memory on a device. Make one with `asarray`, `zeros`, `arange` or the like.

    `numpy.asarray` and each library's `from_dlpack` take it without a copy. A graph's tensors have no data: ops and
    views on them are recorded in that graph.
    """

    _elementwise = staticmethod(elementwise)
    # In a graph: this tensor, its views and those that it is a view of, by their ids. They all hold the one dict.
    _aliases: weakref.WeakValueDictionary[int, Tensor] | None = None

    def _view(self, handle: _core.Tensor) -> Tensor:
        view = Tensor(handle)
        if handle.is_recorded and self._handle.is_recorded:
            if self._aliases is None:
                self._aliases = weakref.WeakValueDictionary({id(self): self})
            self._aliases[id(view)] = view
            view._aliases = self._aliases
        return view

    @staticmethod
    def _result(handle: _core.Tensor, *, is_pair_in_torch: bool = False) -> Any:
        return _Extremes(handle) if is_pair_in_torch else Tensor(handle)

    @property
    def dtype(self) -> DType:
        """It equals its name, such as "f32", and also `numpy.float32` and `torch.float32`."""
        return DType(self._handle.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """In a graph, an extent that depends on a named axis is a `Size`."""
        handle = self._handle
        shape: list[Any] = [
            size if size >= 0 else Size(handle.extent(axis), elementwise) for axis, size in enumerate(handle.shape)
        ]
        return tuple(shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(self._handle.strides)

    @property
    def ndim(self) -> int:
        """The count of its axes."""
        return len(self._handle.shape)

    @property
    def size(self) -> int:
        """The count of its elements. In a graph it is a `Size` unless every extent is fixed."""
        return 0 if 0 in self._handle.shape else math.prod(self.shape)

    @property
    def device(self) -> Device:
        """Where its memory is, or where its graph runs."""
        return self._handle.device

    @property
    def storage_mode(self) -> str:
        """How its memory was allocated. See `MemoryAdvisor`."""
        return self._handle.storage_mode

    @property
    def T(self) -> Tensor:
        """A view with its axes reversed."""
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with its last two axes swapped."""
        return self.transpose()

    def data_ptr(self) -> int:
        """The address of element 0, on the CPU and on CUDA."""
        return self._handle.address

    def reshape(self, *shape: Ints) -> Tensor:
        """One extent may be -1. It copies only where the strides allow no view."""
        return self._view(self._handle.reshape([size for part in shape for size in Size.handles_of(part)]))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """A `reshape` that merges the axes from `start_dim` to `end_dim`, inclusive."""
        return self._view(_core.flatten(self._handle, start_dim, end_dim))

    def unsqueeze(self, axis: int | None = None, *, dim: int | None = None) -> Tensor:
        """A view with a new axis of extent 1 at that place."""
        place = axis_or_dim(axis, dim, None)
        if place is None:
            raise InvalidType("unsqueeze: it needs an axis")
        return self._view(self._handle.unsqueeze(place))

    def squeeze(self, axis: Ints | None = None, *, dim: Ints | None = None) -> Tensor:
        """A view without those of these axes, or of all axes, whose extent is 1."""
        axes = axis_or_dim(axis, dim, None)
        return self._view(_core.squeeze(self._handle, None if axes is None else ints(axes)))

    def permute(self, *axes: Ints) -> Tensor:
        """A view with its axes in this order."""
        return self._view(self._handle.permute([axis for part in axes for axis in ints(part)]))

    def transpose(self, first: int = -2, second: int = -1) -> Tensor:
        """A view with two axes swapped."""
        return self._view(self._handle.transpose(first, second))

    def broadcast_to(self, shape: Ints) -> Tensor:
        """A view that repeats its axes of extent 1, and may have more leading axes."""
        return self._view(self._handle.broadcast_to(Size.handles_of(shape)))

    def split(self, split_size_or_sections: Ints, axis: int = 0, *, dim: int | None = None) -> tuple[Tensor, ...]:
        """As `baton.split`."""
        sizes, along = split_size_or_sections, axis_or_dim(axis, dim, 0)
        if isinstance(sizes, Size | int | np.integer):
            return tuple(map(self._view, _core.split_evenly(self._handle, operator.index(sizes), along)))
        return tuple(map(self._view, _core.split(self._handle, Size.handles_of(sizes), along)))

    def chunk(self, chunks: int, axis: int = 0, *, dim: int | None = None) -> tuple[Tensor, ...]:
        """As `baton.chunk`."""
        return tuple(map(self._view, _core.chunk(self._handle, chunks, axis_or_dim(axis, dim, 0))))

    def view(self, dtype: DTypeLike) -> Tensor:
        """The same bytes as another dtype."""
        return Tensor(self._handle.view(dtype_name(dtype)))

    def is_contiguous(self) -> bool:
        """Whether it is row-major and without gaps."""
        return self._handle.is_contiguous

    def contiguous(self) -> Tensor:
        """Row-major and without gaps. It is a view if it already is so, and else a copy."""
        return self._view(self._handle.contiguous())

    def to(self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """It shares its memory if it already fits, and is else a copy. As in PyTorch, a dtype alone may come first."""
        if dtype is None and not isinstance(device, Device) and is_dtype(device):
            device, dtype = None, device
        handle = self._handle if device is None else self._handle.to_device(device_of(device))
        return (
            self._view(handle) if dtype is None or handle.dtype == dtype_name(dtype) else Tensor(handle).astype(dtype)
        )

    def astype(self, dtype: DTypeLike) -> Tensor:
        """A copy with this dtype, as `baton.cast` gives."""
        return Tensor(_core.cast(self._handle, dtype_name(dtype), PLAIN_CALL))

    def copy(self) -> Tensor:
        """A tensor with these values, and memory of its own."""
        return self.astype(self._handle.dtype)

    clone = copy

    def numpy(self) -> np.ndarray[Any, Any]:
        """From any device. Host data is not copied."""
        return _dlpack.as_numpy(self._handle.on_host())

    def item(self) -> Any:
        """Its only element, as a Python number."""
        if not self._handle.is_recorded and self.size != 1:
            raise InvalidArgument(f"item: the tensor is {list(self.shape)}, but must have one element")
        return self.numpy().item()

    def tolist(self) -> Any:
        """Its elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __getitem__(self, index: Any) -> Tensor:
        """By NumPy's rules. Integers, slices, None and `...` give a view, and integer or bool arrays give a copy."""
        subscript = Subscript(self._handle, index)
        try:
            return self._view(subscript.read()) if subscript.gives_a_view else Tensor(subscript.read())
        except InvalidArgument as error:
            raise IndexError(error) if is_out_of_range(error) else error from None

    def __setitem__(self, index: Any, values: ArrayLike) -> None:
        """Writes `values`, broadcast and cast. A graph's value can't be written, so there this becomes a new one."""
        try:
            replacement = Subscript(self._handle, index).assign(values)
        except InvalidArgument as error:
            raise IndexError(error) if is_out_of_range(error) else error from None
        if replacement is None:
            return
        for alias in list((self._aliases or {}).values()):
            if alias is not self:
                alias.__class__ = _Outdated
        self._handle, self._aliases = replacement, None

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ifloordiv__ = _in_place("divide"), _in_place("floor_divide")
    __imod__, __ipow__ = _in_place("remainder"), _in_place("pow")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")

    __pos__ = copy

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
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(_dlpack.as_numpy(self._handle), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and not keywords:
            return asarray(inputs[0]) @ inputs[1]
        return super().__array_ufunc__(ufunc, method, *inputs, **keywords)

    def __array_function__(self, function: Any, _types: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        """`numpy.mean` and its like get an array. Otherwise they would call this class's method of their name."""
        if function not in (np.shape, np.ndim, np.size):
            arguments, keywords = for_numpy(arguments), {name: for_numpy(x) for name, x in keywords.items()}
        return getattr(function, "__wrapped__", function)(*arguments, **keywords)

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
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or tuple(dl_device or ()) != _dlpack.CPU):
            raise BufferError(f"the tensor is on {self.device}, and can only be copied to the CPU")
        handle = (self.to("cpu") if moves else self.copy() if copy else self)._handle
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


class _Outdated(Tensor):
    """A graph's tensor that shared its value with one that was then assigned to. A real one would have changed."""

    @property
    def _handle(self) -> NoReturn:  # type: ignore[override]
        raise InvalidArgument(
            "this tensor shares its value with one that was assigned to, and in a graph it can't follow that change. "
            "Take the view again, assign to a copy(), or write x[i, j] = ... for x[i][j] = ..."
        )

    def __repr__(self) -> str:
        return "Tensor, outdated by an assignment in its graph"


class _Extremes(Tensor):
    """What `max` and `min` give where PyTorch's give a pair, so that `[0]` would quietly mean another thing."""

    @property
    def values(self) -> Tensor:
        return self._view(self._handle)

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, int | np.integer):
            raise InvalidType(
                "max and min give only values, where PyTorch's give a pair. Take .values, and use argmax or topk for "
                "the indices"
            )
        return super().__getitem__(index)


@checked
def asarray(array: ArrayLike, device: DeviceLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor that shares the array's memory if its device and dtype already fit, and else a copy."""
    return (array if isinstance(array, Tensor) else Tensor(handle_of(array, may_block=False))).to(device, dtype)
