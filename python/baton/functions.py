"""The elementwise ops. Their arguments broadcast, and each also works on the elements inside `map`."""

from collections.abc import Callable
from typing import Any, Protocol, Unpack

from baton import _core
from baton._checked import checked
from baton._handles import ArrayLike, handle_of
from baton._operators import Element
from baton.errors import InvalidArgument
from baton.options import Options, call_of
from baton.tensor import Tensor, elementwise


class Unary(Protocol):
    def __call__(self, input: ArrayLike, **options: Unpack[Options]) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, input: ArrayLike, other: ArrayLike, **options: Unpack[Options]) -> Tensor: ...


def _named(function: Any, name: str, doc: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc


def _unary(name: str, doc: str) -> Unary:
    def function(input: ArrayLike, **options: Unpack[Options]) -> Any:
        return elementwise(name, input, **options)

    _named(function, name, doc)
    return checked(function)


def _binary(name: str, doc: str) -> Binary:
    def function(input: ArrayLike, other: ArrayLike, **options: Unpack[Options]) -> Any:
        return elementwise(name, input, other, **options)

    _named(function, name, doc)
    return checked(function)


add = _binary("add", "`input + other`.")
subtract = _binary("subtract", "`input - other`.")
multiply = _binary("multiply", "`input * other`.")
divide = _binary("divide", "`input / other`. Of integers it gives f32.")
floor_divide = _binary("floor_divide", "`input // other`, which rounds down. An integer divided by 0 gives 0.")
remainder = _binary("remainder", "`input % other`, with the sign of `other`.")
pow = _binary("pow", "`input ** other`.")
minimum = _binary("minimum", "The lesser, or NaN if either is.")
maximum = _binary("maximum", "The greater, or NaN if either is.")
negative = _unary("negative", "`-input`.")
abs = _unary("abs", "The absolute value.")
sign = _unary("sign", "-1 or 1. Zeros and NaN stay as they are.")
floor = _unary("floor", "Rounds down.")
ceil = _unary("ceil", "Rounds up.")
round = _unary("round", "Rounds to nearest, with ties to even.")
reciprocal = _unary("reciprocal", "`1 / input`.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "`1 / sqrt(input)`.")
exp = _unary("exp", "e to the power of `input`.")
log = _unary("log", "The natural logarithm.")
sin = _unary("sin", "The sine, of radians.")
cos = _unary("cos", "The cosine, of radians.")
erf = _unary("erf", "The error function.")

equal = _binary("equal", "`input == other`.")
not_equal = _binary("not_equal", "`input != other`.")
less = _binary("less", "`input < other`.")
less_equal = _binary("less_equal", "`input <= other`.")
greater = _binary("greater", "`input > other`.")
greater_equal = _binary("greater_equal", "`input >= other`.")
logical_and = _binary("logical_and", "Whether both are other than zero.")
logical_or = _binary("logical_or", "Whether either is other than zero.")
logical_not = _unary("logical_not", "Whether it is zero.")
bitwise_and = _binary("bitwise_and", "`input & other`, of integers or bool.")
bitwise_or = _binary("bitwise_or", "`input | other`, of integers or bool.")
bitwise_xor = _binary("bitwise_xor", "`input ^ other`, of integers or bool.")
bitwise_not = _unary("bitwise_not", "`~input`, of integers or bool.")

relu = _unary("relu", "`maximum(input, 0)`. NaN goes through.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-input))`.")
tanh = _unary("tanh", "The hyperbolic tangent.")
silu = _unary("silu", "`input * sigmoid(input)`.")
softplus = _unary("softplus", "`log(1 + exp(input))`.")
hardsigmoid = _unary("hardsigmoid", "`clamp(input / 6 + 0.5, 0, 1)`.")
hardswish = _unary("hardswish", "`input * hardsigmoid(input)`.")
gelu_tanh = _unary("gelu_tanh", "GELU in its approximate form, with tanh.")


@checked
def gelu(input: ArrayLike, approximate: str = "none", **options: Unpack[Options]) -> Tensor:
    """GELU in its exact form, unless `approximate` is "tanh"."""
    result: Tensor = elementwise("gelu" if approximate == "none" else f"gelu_{approximate}", input, **options)
    return result


@checked
def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, **options: Unpack[Options]) -> Tensor:
    """`input`, times the slope where it is negative."""
    result: Tensor = elementwise("leaky_relu", input, negative_slope, **options)
    return result


@checked
def elu(input: ArrayLike, alpha: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """`input`, or `alpha * (exp(input) - 1)` where it is negative."""
    result: Tensor = elementwise("elu", input, alpha, **options)
    return result


@checked
def clamp(
    input: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None, **options: Unpack[Options]
) -> Tensor:
    """`input`, held within the limits that are given."""
    if min is None and max is None:
        raise InvalidArgument("clamp: give min, max or both")
    if min is None or max is None:
        return minimum(input, max, **options) if min is None else maximum(input, min, **options)
    result: Tensor = elementwise("clamp", input, min, max, **options)
    return result


@checked
def where(condition: ArrayLike, input: ArrayLike, other: ArrayLike, **options: Unpack[Options]) -> Tensor:
    """`input` where the condition is true, and else `other`."""
    result: Tensor = elementwise("where", condition, input, other, **options)
    return result


@checked
def map(function: Callable[..., Any], *arrays: ArrayLike, **options: Unpack[Options]) -> Tensor:
    """Runs an elementwise function as one kernel on any device. In a graph it fuses with its neighbours.

    `function` is called once, with an element for each array, and computes with operators and the functions here.

        baton.map(lambda p, q: baton.sigmoid(p * 1.5 + q), p, q)
    """
    result = function(*(Element(_core.Element.of_input(position)) for position in range(len(arrays))))
    return Tensor(_core.map(Element.handle_of(result), [handle_of(array) for array in arrays], call_of(options)))
