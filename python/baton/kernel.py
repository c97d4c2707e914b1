"""Your own kernels: source for a GPU, or a Python function for the CPU."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import _core
from baton._arguments import DeviceLike, Ints, device_of, grid, ints
from baton._checked import checked, checked_methods
from baton._core import KernelArgument
from baton._dtypes import DType, DTypeLike, dtype_name
from baton._handles import ArrayLike, handle_of
from baton._streams import StreamLike, stream_of
from baton.errors import InvalidArgument, InvalidType

Number = bool | int | float | np.generic
Argument = KernelArgument | Number


def reads(array: ArrayLike) -> KernelArgument:
    """Declares that a kernel only reads a tensor, so that Baton can order the kernel among other work."""
    return _core.tensor_argument(handle_of(array, may_block=False), False)


def writes(array: ArrayLike) -> KernelArgument:
    """A tensor that a kernel writes, and may read too."""
    return _core.tensor_argument(handle_of(array, is_written=True, may_block=False), True)


@checked
def parameter(name: str, initial: Number) -> KernelArgument:
    """A number that each run of a graph may replace."""
    return _number(initial, name)


def _number(number: Number, name: str | None) -> KernelArgument:
    if not isinstance(number, Number):
        raise InvalidType(f"a kernel's argument is a {type(number).__name__}. Mark an array with reads() or writes()")
    if isinstance(number, np.generic):
        return _core.number_argument(number.item(), dtype_name(number.dtype), name)
    if isinstance(number, int) and not -(2**31) <= number < 2**31:
        raise InvalidArgument(f"a kernel gets an int as an i32, which can't hold {number}. Pass a numpy.int64")
    return _core.number_argument(number, {bool: "bool", int: "i32"}.get(type(number), "f32"), name)


def arguments_of(arguments: Sequence[Argument]) -> list[KernelArgument]:
    return [given if isinstance(given, KernelArgument) else _number(given, None) for given in arguments]


@dataclass(frozen=True)
class KernelGroup:
    """What a CPU kernel gets: the group that it is to compute, and the launch's arguments."""

    index: Sequence[int]
    count: Sequence[int]
    threads: Sequence[int]
    addresses: Sequence[int]

    def array(self, argument: int, shape: Ints = (), dtype: DTypeLike = "f32") -> np.ndarray[Any, Any]:
        """An argument's memory, for the length of the call. Nothing checks its shape or dtype, just as on a GPU."""
        element = np.dtype(DType(dtype))
        memory = ctypes.c_byte * (math.prod(ints(shape)) * element.itemsize)
        return np.ndarray(ints(shape), element, memoryview(memory.from_address(self.addresses[argument])))


@checked_methods
class Kernel:
    """Compiles CUDA C++ or Metal source, as the device needs, in which `entry` names the kernel.

    A kernel gets a tensor as a pointer to its element 0. It gets an int as an i32, a float as an f32, and a NumPy
    number in that number's own dtype.
    """

    def __init__(self, device: DeviceLike, entry: str, source: str) -> None:
        self._handle = _core.Kernel(device_of(device), entry, source)

    @classmethod
    @checked
    def from_function(cls, body: Callable[[KernelGroup], object], argument_count: int) -> "Kernel":
        """A CPU kernel. `body` is called once for each group, from any thread."""

        def call(*fields: Sequence[int]) -> None:
            body(KernelGroup(*fields))

        kernel = cls.__new__(cls)
        kernel._handle = _core.Kernel.of_function(getattr(body, "__name__", "kernel"), argument_count, call)
        return kernel

    def launch(
        self, groups: Ints, threads_per_group: Ints, arguments: Sequence[Argument], *, stream: StreamLike | None = None
    ) -> None:
        """Queues it."""
        self._handle.launch(
            grid(groups), grid(threads_per_group), arguments_of(arguments), stream_of(stream, self._handle.device())
        )
