"""Turns what an argument of the wrong type causes deep inside a call into an error that names that argument.

The extension checks types as it converts them, so a call that is right pays for no check in Python. Its own message
lists a private signature, though, and Python's speak of Baton's internals. Only after such an error has come is the
culprit looked for, among the annotations.
"""

import functools
import inspect
import numbers
import re
import reprlib
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, UnionType
from typing import Any, ParamSpec, TypeVar

from baton.errors import Error, InvalidType

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)

# What the extension says when it can't convert an argument, and what `operator.index` says.
_CONVERSION_FAILURES = ("incompatible function arguments", "cannot be interpreted as an integer")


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
    return (words | {type(None): "None", Any: "an array", Callable: "a function"}).get(
        origin or hint
    ) or f"a {(origin or hint).__name__}"


def _arguments(function: Callable[..., Any], /, *given: Any, **named: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each argument's name, value and annotation. There are none if Python itself has refused the call."""
    signature, hints = inspect.signature(function), typing.get_type_hints(function)
    try:
        bound = signature.bind(*given, **named)
    except TypeError:
        return
    for name, value in bound.arguments.items():
        kind, hint = signature.parameters[name].kind, hints.get(name, Any)
        if kind is inspect.Parameter.VAR_KEYWORD:
            fields = typing.get_type_hints(*typing.get_args(hint)) if typing.get_origin(hint) is typing.Unpack else {}
            yield from ((key, item, fields.get(key, hint)) for key, item in value.items())
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            yield from ((name, item, hint) for item in value)
        elif name not in ("self", "cls"):
            yield name, value, hint


def _complaint(error: Exception, arguments: Sequence[tuple[str, Any, Any]]) -> str | None:
    """None if the arguments are not to blame, as when the caller's own callback has raised the error."""
    for name, value, hint in arguments:
        if not _fits(value, hint):
            return f"{name} is {reprlib.repr(value)}, but must be {_described(hint)}"
    if not any(words in str(error) for words in _CONVERSION_FAILURES):
        return None
    listed = ", ".join(f"{name}={reprlib.repr(value)}" for name, value, _ in arguments)
    return f"one of these has the wrong type, or is out of range: {listed}"


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For each public function that takes arguments."""

    @functools.wraps(function)
    def call(*given: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            return function(*given, **named)
        except Error:
            raise
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            complaint = _complaint(error, list(_arguments(function, *given, **named)))
            if complaint is None:
                raise
        name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        raise InvalidType(f"{name}: {complaint}")

    return call


def checked_methods(cls: Class) -> Class:
    """Makes each method `checked` that takes arguments, but for the private ones."""
    for name, method in list(vars(cls).items()):
        is_public = not name.startswith("_") or name in ("__init__", "__getitem__", "__setitem__")
        if is_public and isinstance(method, FunctionType) and len(inspect.signature(method).parameters) > 1:
            setattr(cls, name, checked(method))
    return cls


def without_arguments(function: Callable[..., Result], *, is_method: bool = False) -> Callable[..., Result]:
    """For a function of the extension that takes none, and that users call directly."""

    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Result:
        if named or len(given) != is_method:
            raise InvalidType(f"{function.__qualname__} takes no arguments")
        return function(*given)

    return call


def check_bound_methods(cls: type) -> None:
    """Applies `without_arguments` to the public methods of one of the extension's classes. Any that takes arguments
    refuses wrong ones itself."""
    for name, method in list(vars(cls).items()):
        if signature := re.match(r"[a-z]\w*\((self)?\) ->", method.__doc__ or ""):
            call = without_arguments(method, is_method=bool(signature[1]))
            setattr(cls, name, call if signature[1] else staticmethod(call))
