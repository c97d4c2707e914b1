"""Sizes that depend on a graph's named axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from baton import _core
from baton._arguments import Ints
from baton.errors import InvalidType


def _operator(function: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    """With another integer it gives a Size, except for a true division. Anything else gives a tensor."""

    def method(self: Size, other: Any) -> Any:
        if other is None:
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        if function == "divide" or not isinstance(other, Size | int | np.integer):
            return self._elementwise(function, left, right)
        return Size(getattr(Size.handle_of(left), function)(Size.handle_of(right)), self._elementwise)

    return method


class Size:
    """A size that each run of a graph gives anew, because it depends on a named axis. It shows as -1.

    Indices, slices, the elementwise ops, and those that take sizes, such as `reshape`, `zeros`, `arange` and `pad`,
    take it. `+`, `-`, `*`, `//` and `%` with other integers give a Size, and other arithmetic gives a tensor of the
    graph. Python can't branch on it.
    """

    __array_ufunc__ = None  # So that NumPy's numbers leave their operators to this class.

    def __init__(self, handle: _core.Size, elementwise: Callable[..., Any]) -> None:
        """`Tensor.shape` makes one, and passes the function that does arithmetic on tensors."""
        self._handle, self._elementwise = handle, elementwise

    @staticmethod
    def handle_of(size: SupportsIndex) -> _core.Size:
        """For Baton's own modules: a Size or a number as the extension takes it."""
        return size._handle if isinstance(size, Size) else _core.Size(operator.index(size))

    @staticmethod
    def handles_of(shape: Ints) -> list[_core.Size]:
        """The same for each size of a shape."""
        return [Size.handle_of(size) for size in (shape if isinstance(shape, Iterable) else [shape])]

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)

    # An integer power with a negative exponent would give 0.
    def __pow__(self, other: Any) -> Any:
        return (self / 1) ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** (self / 1)

    def __pos__(self) -> Size:
        return self

    def __neg__(self) -> Size:
        return Size(_core.Size(0).subtract(self._handle), self._elementwise)

    def _refuse(self, *_: object) -> NoReturn:
        raise InvalidType("a size that is not fixed has no value until a run, so it can't be compared or converted")

    __bool__ = __index__ = __int__ = __float__ = _refuse

    def _compare(self, other: object) -> Any:
        """A tensor does the comparison itself."""
        return NotImplemented if hasattr(other, "__dlpack__") and not isinstance(other, np.ndarray) else self._refuse()

    __lt__ = __le__ = __gt__ = __ge__ = _compare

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
