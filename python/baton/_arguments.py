"""Normalises arguments, such as a dtype or a padding, to the one form that the extension takes."""

import logging
import operator
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Generic, Self, SupportsIndex, TypeVar

from baton._checked import checked
from baton._core import Device
from baton.errors import InvalidArgument, InvalidType

DeviceLike = Device | str
Ints = SupportsIndex | Sequence[SupportsIndex]
Handle = TypeVar("Handle")
Axis = TypeVar("Axis")


def device_of(device: DeviceLike | None) -> Device:
    """The best device for None."""
    if device is None:
        return Device.best()
    return device if isinstance(device, Device) else Device(str(device))


def logger_name(logger: logging.Logger | None) -> str | None:
    if not isinstance(logger, logging.Logger | logging.LoggerAdapter | None):
        raise InvalidType(f"logger is {logger!r}, but must be a logging.Logger")
    return None if logger is None else logger.name


def axis_or_dim(axis: Axis, dim: Axis | None, default: Axis) -> Axis:
    """`dim` is PyTorch's name for NumPy's `axis`."""
    if dim is None:
        return axis
    if axis is not default and axis != default:
        raise InvalidArgument(f"axis is {axis} and dim is {dim}, but they are one argument: give only one")
    return dim


def ints(values: Ints) -> list[int]:
    given = values if isinstance(values, Iterable) else [values]
    return [operator.index(value) for value in given]


def _for_axes(axes: int, name: str, values: Ints) -> list[int]:
    given = [] if isinstance(values, str) else ints(values)
    if len(given) not in (1, axes):
        raise InvalidArgument(f"{name} is {values!r}, but must be one number{f' or {axes}' if axes > 1 else ''}")
    return given * (axes // len(given))


def single(name: str, values: Ints) -> int:
    return _for_axes(1, name, values)[0]


def pair(name: str, values: Ints) -> list[int]:
    """One number for the height, and one for the width."""
    return _for_axes(2, name, values)


def per_axis(axes: int, **named: Ints) -> list[list[int]]:
    """Each argument as one number for each axis."""
    return [_for_axes(axes, name, values) for name, values in named.items()]


def sides(padding: Ints) -> list[int]:
    """Top, bottom, left and right."""
    given = [] if isinstance(padding, str) else ints(padding)
    if len(given) not in (1, 2, 4):
        raise InvalidArgument(f"padding is {padding!r}, but must be one number, two, or (top, bottom, left, right)")
    return given if len(given) == 4 else [given[0], given[0], given[-1], given[-1]]


def grid(counts: Ints) -> list[int]:
    given = ints(counts)
    if not 1 <= len(given) <= 3:
        raise InvalidArgument(f"a grid is {counts}, but must have one to three numbers")
    return [*given, 1, 1][:3]


class Closable(Generic[Handle]):
    """Holds resources until `close`, or the end of a `with` block."""

    _open: Handle | None

    @property
    def _handle(self) -> Handle:
        if (handle := self._open) is None:
            raise InvalidArgument(f"this {type(self).__name__} is closed")
        return handle

    def close(self) -> None:
        """Frees what it holds, once the calls in flight are done. Any use after this is an error."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


class Routed(Closable[Handle]):
    """The base of the classes that choose routes on one device, with a tuning mode and a route policy of their own."""

    _create: Callable[[Device, str | None, str, str | None], Handle]

    @checked
    def __init__(
        self,
        device: DeviceLike | None = None,
        *,
        tuning: str | None = None,
        route: str | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        self.device = device_of(device)
        self._open = self._create(self.device, tuning, route or "", logger_name(logger))
