"""The ops that reduce, scan or order along axes. A reduction takes one axis, several, or by default all."""

from typing import NamedTuple, Unpack

from baton import _core
from baton._arguments import Ints, axis_or_dim
from baton._checked import checked
from baton._handles import ArrayLike, handle_of
from baton._reductions import ReduceOptions, VarianceOptions
from baton.options import Options, call_of
from baton.size import Size
from baton.tensor import Tensor


def sum(input: ArrayLike, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Tensor:
    """Along one axis, several, or all. Integers sum to i64."""
    return Tensor(handle_of(input)).sum(axis, keepdims, **options)


def mean(
    input: ArrayLike, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]
) -> Tensor:
    """Along one axis, several, or all. It needs a floating dtype."""
    return Tensor(handle_of(input)).mean(axis, keepdims, **options)


def max(input: ArrayLike, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Tensor:
    """The greatest, or NaN if there is one. It gives only values, as NumPy's does: `topk` also gives indices."""
    return Tensor(handle_of(input)).max(axis=axis, keepdims=keepdims, **options)


def min(input: ArrayLike, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Tensor:
    """The least, or NaN if there is one. It gives only values, as NumPy's does."""
    return Tensor(handle_of(input)).min(axis=axis, keepdims=keepdims, **options)


def argmax(
    input: ArrayLike, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]
) -> Tensor:
    """The position of the first NaN, or else of the first greatest."""
    return Tensor(handle_of(input)).argmax(axis, keepdims, **options)


def argmin(
    input: ArrayLike, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]
) -> Tensor:
    """The position of the first NaN, or else of the first least."""
    return Tensor(handle_of(input)).argmin(axis, keepdims, **options)


def var(
    input: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False, **options: Unpack[VarianceOptions]
) -> Tensor:
    """The variance. It divides by the count less 1, as PyTorch does. `correction=0` or `ddof=0` gives NumPy's."""
    return Tensor(handle_of(input)).var(axis, keepdims=keepdims, **options)


def std(
    input: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False, **options: Unpack[VarianceOptions]
) -> Tensor:
    """The square root of `var`."""
    return Tensor(handle_of(input)).std(axis, keepdims=keepdims, **options)


def cumsum(input: ArrayLike, axis: int | None = None, *, dim: int | None = None, **options: Unpack[Options]) -> Tensor:
    """Running sums along the axis, or without one along the flattened input. Integers sum to i64."""
    return Tensor(handle_of(input)).cumsum(axis, dim=dim, **options)


class Sorted(NamedTuple):
    """What `sort` and `topk` give: the values in order, and where each was along the axis, as i64."""

    values: Tensor
    indices: Tensor


@checked
def sort(
    input: ArrayLike,
    axis: int = -1,
    descending: bool = False,
    *,
    dim: int | None = None,
    stable: bool = True,
    **options: Unpack[Options],
) -> Sorted:
    """The values and their indices, as in PyTorch. It is always stable, and NaN counts as the greatest."""
    return Sorted(*map(Tensor, _core.sort(handle_of(input), axis_or_dim(axis, dim, -1), descending, call_of(options))))


@checked
def argsort(
    input: ArrayLike,
    axis: int = -1,
    descending: bool = False,
    *,
    dim: int | None = None,
    stable: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """The indices of `sort`."""
    return Tensor(_core.argsort(handle_of(input), axis_or_dim(axis, dim, -1), descending, call_of(options)))


@checked
def topk(
    input: ArrayLike,
    k: int,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    dim: int | None = None,
    **options: Unpack[Options],
) -> Sorted:
    """The `k` largest or smallest values along the axis, and their indices. They are always in the order of `sort`."""
    pair = _core.topk(handle_of(input), Size.handle_of(k), axis_or_dim(axis, dim, -1), largest, call_of(options))
    return Sorted(*map(Tensor, pair))
