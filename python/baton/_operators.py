"""Python's operators, for tensors and for the elements inside `map`, and how both meet NumPy's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from baton import _core
from baton._handles import number_or_handle
from baton.errors import InvalidType

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "floor_divide", "remainder")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_OPERATOR_UFUNCS = {"power": "pow"} | {name: name for name in (*_ARITHMETIC, *_BITWISE, *_COMPARISONS)}


def _operator(function: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Operators, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return self._elementwise(function, other, self) if is_reflected else self._elementwise(function, self, other)

    return method


def for_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(for_numpy, value))
    return np.asarray(value) if isinstance(value, Operators) else value


class Operators:
    """Each operator is the elementwise function of its name, which the subclass applies."""

    @staticmethod
    def _elementwise(function: str, *arguments: Any) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """`array + tensor` is Baton's. All else is NumPy's, so that `array += tensor` writes to the array."""
        if method == "__call__" and not keywords and ufunc.__name__ in _OPERATOR_UFUNCS:
            return self._elementwise(_OPERATOR_UFUNCS[ufunc.__name__], *inputs)
        return getattr(ufunc, method)(*for_numpy(inputs), **{name: for_numpy(x) for name, x in keywords.items()})

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", is_reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", is_reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", is_reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", is_reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return self._elementwise("negative", self)  # type: ignore[no-any-return]

    def __abs__(self) -> Self:
        return self._elementwise("abs", self)  # type: ignore[no-any-return]

    def __invert__(self) -> Self:
        return self._elementwise("bitwise_not", self)  # type: ignore[no-any-return]


class Element(Operators):
    """Stands for one element inside the function of `map`."""

    def __init__(self, handle: _core.Element) -> None:
        self._handle = handle

    @staticmethod
    def _elementwise(function: str, *arguments: Any) -> Element:
        return Element(_core.Element.of_call(function, [Element.handle_of(argument) for argument in arguments]))

    @staticmethod
    def handle_of(value: Any) -> _core.Element:
        if isinstance(value, Element):
            return value._handle
        number = number_or_handle(value)
        if isinstance(number, _core.Tensor):
            raise InvalidType("map: its function may use only its own arguments and numbers. Pass the array to map")
        return _core.Element.of_number(number)

    def __pos__(self) -> Element:
        return self

    def __bool__(self) -> bool:
        raise InvalidType("map: an element has no value to branch on. Use where")
