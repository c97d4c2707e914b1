"""Turns the extension's complaints about its arguments into errors that name the caller's own.

The extension checks types as it converts them, so a call that is right pays for no check in Python. Its own message
lists a private signature, though. Only after that has come is the culprit looked for, among the annotations.
"""

import functools
import inspect
import numbers
import reprlib
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, UnionType
from typing import Any, ParamSpec, TypeVar

from baton.errors import InvalidType

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)

# The extension's message, and that of `operator.index`.
_UNHELPFUL = ("incompatible function arguments", "cannot be interpreted as an integer")


def _fits(value: Any, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Sequence:
        return isinstance(value, Sequence) and not isinstance(value, str) and all(_fits(x, parts[0]) for x in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_fits(k, parts[0]) and _fits(x, parts[1]) for k, x in value.items())
    if hint in (int, typing.SupportsIndex):
        return -(2**63) <= int(value) < 2**63 if isinstance(value, numbers.Integral) else hasattr(value, "__index__")
    kind = numbers.Real if hint is float else origin or hint
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)


def _described(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return " or ".join(map(_described, parts))
    if origin is Sequence:
        return f"a list, each item {_described(parts[0])}"
    if origin is Mapping:
        return f"a dict, each key {_described(parts[0])} and each value {_described(parts[1])}"
    integer = "an integer of at most 64 bits"
    words = {int: integer, typing.SupportsIndex: integer, float: "a number", bool: "True or False", str: "a string"}
    return (words | {type(None): "None", Any: "an array"}).get(hint) or f"a {(origin or hint).__name__}"


def _arguments(function: Callable[..., Any], *given: Any, **named: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each argument's name, value and annotation."""
    signature, hints = inspect.signature(function), typing.get_type_hints(function)
    for name, value in signature.bind(*given, **named).arguments.items():
        kind, hint = signature.parameters[name].kind, hints.get(name, Any)
        if kind is inspect.Parameter.VAR_KEYWORD:
            fields = typing.get_type_hints(*typing.get_args(hint)) if typing.get_origin(hint) is typing.Unpack else {}
            yield from ((key, item, fields.get(key, hint)) for key, item in value.items())
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            yield from ((name, item, hint) for item in value)
        elif name not in ("self", "cls"):
            yield name, value, hint


def _complaint(arguments: Sequence[tuple[str, Any, Any]]) -> str:
    for name, value, hint in arguments:
        if not _fits(value, hint):
            return f"{name} is {reprlib.repr(value)}, but must be {_described(hint)}"
    listed = ", ".join(f"{name}={reprlib.repr(value)}" for name, value, _ in arguments)
    return f"one of these has the wrong type, or is out of range: {listed}"


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For each public function that hands its arguments to the extension."""

    @functools.wraps(function)
    def call(*given: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            return function(*given, **named)
        except TypeError as error:
            if not any(words in str(error) for words in _UNHELPFUL):
                raise
        name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        raise InvalidType(f"{name}: {_complaint(list(_arguments(function, *given, **named)))}")

    return call


def checked_methods(cls: Class) -> Class:
    """Makes each method `checked` that takes arguments, but for the private ones."""
    for name, method in list(vars(cls).items()):
        is_public = not name.startswith("_") or name in ("__init__", "__getitem__", "__setitem__")
        if is_public and isinstance(method, FunctionType) and len(inspect.signature(method).parameters) > 1:
            setattr(cls, name, checked(method))
    return cls
