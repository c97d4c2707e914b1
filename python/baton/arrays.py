"""The ops that join, split, pad and mask tensors, and that read or replace elements by their positions.

Among index arrays, a negative index counts from the end, and one that is out of range is an error.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from baton import _core
from baton._arguments import Ints, axis_or_dim
from baton._checked import checked
from baton._handles import ArrayLike, handle_of, number_or_handle, plain_number
from baton.errors import InvalidArgument
from baton.options import Options, call_of
from baton.size import Size
from baton.tensor import Tensor, asarray

_NUMPY_PAD_MODES = {"edge": "replicate", "wrap": "circular"}
_OTHER_REDUCE_NAMES = {None: "replace", "add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


@checked
def concat(parts: Sequence[ArrayLike], axis: int = 0, *, dim: int | None = None, **options: Unpack[Options]) -> Tensor:
    """Joins tensors along an axis. Their other extents must be equal."""
    return Tensor(_core.concat([handle_of(part) for part in parts], axis_or_dim(axis, dim, 0), call_of(options)))


@checked
def stack(parts: Sequence[ArrayLike], axis: int = 0, *, dim: int | None = None, **options: Unpack[Options]) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return Tensor(_core.stack([handle_of(part) for part in parts], axis_or_dim(axis, dim, 0), call_of(options)))


def split(
    input: ArrayLike, split_size_or_sections: Ints, axis: int = 0, *, dim: int | None = None
) -> tuple[Tensor, ...]:
    """Views of consecutive parts of an axis, as in PyTorch.

    A number is the size of each part, of which the last may be shorter. A list gives the size of each, and must add up
    to the axis. For NumPy's `split` into a count of parts, use `chunk`.
    """
    return asarray(input).split(split_size_or_sections, axis, dim=dim)


def chunk(input: ArrayLike, chunks: int, axis: int = 0, *, dim: int | None = None) -> tuple[Tensor, ...]:
    """`split` into parts of `ceil(extent / chunks)`. That can give fewer parts, or on a named axis empty ones."""
    return asarray(input).chunk(chunks, axis, dim=dim)


def _pad_amounts(pad: Any, rank: int) -> list[_core.Size]:
    """In PyTorch's order."""
    if not isinstance(pad, Iterable):
        return Size.handles_of([pad] * (2 * rank))
    pairs = list(pad)
    if not any(isinstance(pair, Iterable) for pair in pairs):
        return Size.handles_of(pairs)
    if len(pairs) != rank or any(not isinstance(pair, Iterable) or len(list(pair)) != 2 for pair in pairs):
        raise InvalidArgument(f"pad is {pad}, but as pairs it needs one (before, after) for each of {rank} axes")
    return Size.handles_of([amount for pair in reversed(pairs) for amount in pair])


@checked
def pad(
    input: ArrayLike,
    pad: Ints | Sequence[Ints],
    mode: str = "constant",
    value: float | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Adds elements before and after along some axes. A negative amount crops.

    pad: as in PyTorch, (before, after, before, after, ...), starting with the last axis. Or as in NumPy, a pair for
        each axis from the first, or one number for all sides.
    mode: "constant", "reflect", "replicate" (or "edge"), or "circular" (or "wrap").
    value: what the constant mode pads with. The default is 0.
    """
    data = handle_of(input)
    amounts, filling = _pad_amounts(pad, len(data.shape)), 0 if value is None else plain_number(value)
    return Tensor(_core.pad(data, amounts, _NUMPY_PAD_MODES.get(mode, mode), filling, call_of(options)))


@checked
def tril(input: ArrayLike, diagonal: int = 0, **options: Unpack[Options]) -> Tensor:
    """Each matrix with zeros above the diagonal. A positive `diagonal` lies above the main one."""
    return Tensor(_core.tril(handle_of(input), Size.handle_of(diagonal), call_of(options)))


@checked
def triu(input: ArrayLike, diagonal: int = 0, **options: Unpack[Options]) -> Tensor:
    """Each matrix with zeros below the diagonal. A positive `diagonal` lies above the main one."""
    return Tensor(_core.triu(handle_of(input), Size.handle_of(diagonal), call_of(options)))


@checked
def gather(
    input: ArrayLike, indices: ArrayLike, axis: int = 0, *, dim: int | None = None, **options: Unpack[Options]
) -> Tensor:
    """NumPy's `take`: the axes of `indices` replace the axis. For PyTorch's `gather`, use `take_along_axis`."""
    return Tensor(_core.gather(handle_of(input), handle_of(indices), axis_or_dim(axis, dim, 0), call_of(options)))


@checked
def take_along_axis(
    input: ArrayLike, indices: ArrayLike, axis: int = -1, *, dim: int | None = None, **options: Unpack[Options]
) -> Tensor:
    """For each index, the element at that place along the axis. The two have one rank, and other axes broadcast."""
    along = axis_or_dim(axis, dim, -1)
    return Tensor(_core.take_along_axis(handle_of(input), handle_of(indices), along, call_of(options)))


@checked
def scatter(
    input: ArrayLike, dim: int, index: ArrayLike, src: ArrayLike, reduce: str | None = None, **options: Unpack[Options]
) -> Tensor:
    """A copy of `input` in which, for `dim=0`, `result[index[i, j], j]` takes `src[i, j]`, as in PyTorch.

    src: a number, or a tensor of the input's dtype that is at least as large as `index`.
    reduce: None replaces, and the last value wins. "sum" (or "add"), "prod" (or "multiply"), "max" (or "amax"), "min"
        (or "amin") and "mean" combine the values with the input's own element. They do so in order, so results repeat.
    """
    combine = _OTHER_REDUCE_NAMES.get(reduce, str(reduce))
    operands = handle_of(input), dim, handle_of(index), number_or_handle(src)
    return Tensor(_core.scatter(*operands, combine, call_of(options)))


def scatter_add(input: ArrayLike, dim: int, index: ArrayLike, src: ArrayLike, **options: Unpack[Options]) -> Tensor:
    """`scatter` with `reduce="sum"`."""
    return scatter(input, dim, index, src, "sum", **options)
