"""Products, attention, casts and copies, and `explain`.

Every op runs at once on arrays, and records a node on a graph's tensors. They take the names and arguments of PyTorch,
dtypes promote as there, and axes are as in NumPy. Each also takes the keywords of `baton.Options`.
"""

from collections.abc import Callable
from typing import Any, Unpack

from baton import _core
from baton._checked import checked
from baton._core import Explanation
from baton._dtypes import DTypeLike, dtype_name, precision_name
from baton._handles import ArrayLike, handle_of, optional_handle_of
from baton._streams import StreamLike, stream_of
from baton.errors import InvalidArgument
from baton.options import Options, call_of, explaining
from baton.tensor import Tensor


@checked
def explain(op: Callable[..., Any], *arguments: Any, **keywords: Any) -> Explanation:
    """Says which route `op(*arguments, **keywords)` would take, and why, without running it.

    With `tuning="measure"` it times the candidates. For an op of several steps, it describes the last main one.
    """
    explanation = _core.blank_explanation()
    token = explaining.set(explanation)
    try:
        op(*arguments, **keywords)
    finally:
        explaining.reset(token)
    if not explanation.problem:
        raise InvalidArgument("explain: the function called no op")
    return explanation


@checked
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out_dtype: DTypeLike | None = None,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha * a @ b + beta * out`. Leading axes are batches and broadcast, and either side may be a vector.

    `precision` is the narrowest form in which f32 may be multiplied: "f32", "tf32", "bf16" or "f16".
    """
    dtype, narrowest = None if out_dtype is None else dtype_name(out_dtype), precision_name(precision)
    operands = handle_of(a), handle_of(b)
    return Tensor(_core.matmul(*operands, transpose_a, transpose_b, alpha, beta, dtype, narrowest, call_of(options)))


@checked
def linear(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`input @ weight.T + bias`."""
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    return Tensor(_core.linear(*tensors, precision_name(precision), call_of(options)))


@checked
def einsum(
    equation: str, *operands: ArrayLike, precision: DTypeLike | None = None, **options: Unpack[Options]
) -> Tensor:
    """Sums of products in Einstein's notation, such as "bhqd,bhkd->bhqk".

    It takes an ellipsis, repeated labels and an implicit output, as NumPy does. The operands, which may also come as
    one list, are contracted in pairs from the left. `precision` is as for `matmul`.
    """
    is_list = (
        len(operands) == 1
        and isinstance(operands[0], list | tuple)
        and all(hasattr(x, "__dlpack__") for x in operands[0])
    )
    handles = [handle_of(operand) for operand in (operands[0] if is_list else operands)]
    return Tensor(_core.einsum(equation, handles, precision_name(precision), call_of(options)))


@checked
def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """`softmax(scale * query @ key.T + mask) @ value`, for [..., m, d], [..., n, d] and [..., n, e].

    A boolean mask is true where a query attends to a key. A query that attends to nothing gives zeros. With
    `enable_gqa`, the keys and values may have fewer heads than the queries, on the third axis from the end.
    """
    tensors = handle_of(query), handle_of(key), handle_of(value), optional_handle_of(attn_mask)
    return Tensor(_core.attention(*tensors, is_causal, scale, enable_gqa, call_of(options)))


@checked
def cast(input: ArrayLike, dtype: DTypeLike, **options: Unpack[Options]) -> Tensor:
    """Always a copy. Floating values round to nearest; to an integer they go toward zero, with NaN as 0."""
    return Tensor(_core.cast(handle_of(input), dtype_name(dtype), call_of(options)))


@checked
def copy(source: ArrayLike, destination: ArrayLike, *, stream: StreamLike | None = None) -> None:
    """Copies `source`, broadcast and cast as needed. The two may overlap, or be on different devices."""
    tensors = handle_of(source), handle_of(destination, is_written=True)
    gpu = next((tensor.device for tensor in tensors[::-1] if str(tensor.device) != "cpu"), None)
    _core.copy(*tensors, stream_of(stream, gpu))
