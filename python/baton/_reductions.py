"""The reductions, as methods of a tensor. `baton.sum` and the other functions of these names call them."""

from __future__ import annotations

from typing import Any, Self, Unpack

from baton import _core
from baton._arguments import Ints, axis_or_dim, ints
from baton._checked import checked_methods
from baton._handles import HasHandle
from baton.errors import InvalidArgument, InvalidType
from baton.options import Options, call_of


class ReduceOptions(Options, total=False):
    """What a reduction takes by keyword, besides the keywords of `Options`.

    dim: PyTorch's name for `axis`.
    keepdim: PyTorch's name for `keepdims`.
    """

    dim: Ints | None
    keepdim: bool


class VarianceOptions(ReduceOptions, total=False):
    """What `var` and `std` take besides. Give at most one.

    correction: the divisor is the count of elements less this. The default is 1, as in PyTorch. NumPy's is 0.
    ddof: NumPy's name for `correction`.
    unbiased: PyTorch's older form. False means a correction of 0.
    """

    correction: float
    ddof: float
    unbiased: bool


def _axes(axis: Ints | None, keepdims: bool, options: Any) -> tuple[list[int] | None, bool]:
    """Takes the keywords of ReduceOptions out of `options`."""
    axes = axis_or_dim(axis, options.pop("dim", None), None)
    if isinstance(axes, bool):
        raise InvalidType(f"the axis is {axes}, but must be one or more integers. Give a flag by its keyword")
    return None if axes is None else ints(axes), options.pop("keepdim", False) or keepdims


@checked_methods
class Reductions(HasHandle):
    @staticmethod
    def _result(handle: _core.Tensor, *, is_pair_in_torch: bool = False) -> Any:
        raise NotImplementedError

    def _reduce(
        self, name: str, axis: Ints | None, keepdims: bool, options: Any, *, is_pair_in_torch: bool = False
    ) -> Self:
        handle = getattr(_core, name)(self._handle, *_axes(axis, keepdims, options), call_of(options))
        return self._result(handle, is_pair_in_torch=is_pair_in_torch)  # type: ignore[no-any-return]

    def _extreme(self, name: str, dim: Ints | None, axis: Ints | None, keepdims: bool, options: Any) -> Self:
        """A call that PyTorch would take too, and answer with a pair, gets a result that can't be mistaken for one."""
        dim = axis_or_dim(dim, options.pop("dim", None), None)
        axes = axis_or_dim(axis, dim, None)
        if isinstance(axes, HasHandle):
            raise InvalidType(f"{name}: the axis is a tensor. To compare two tensors, use {name}imum")
        is_pair_in_torch = axes is not None and (dim is not None or "keepdim" in options)
        return self._reduce(name, axes, keepdims, options, is_pair_in_torch=is_pair_in_torch)

    def _spread(self, name: str, axis: Ints | None, keepdims: bool, options: Any) -> Self:
        given = [options.pop(key) for key in ("correction", "ddof", "unbiased") if key in options]
        if len(given) > 1:
            raise InvalidArgument(f"{name}: give only one of correction, ddof and unbiased")
        arguments = *_axes(axis, keepdims, options), given[0] if given else 1
        return self._result(getattr(_core, name)(self._handle, *arguments, call_of(options)))  # type: ignore[no-any-return]

    def sum(self, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Self:
        """As `baton.sum`."""
        return self._reduce("sum", axis, keepdims, options)

    def mean(self, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Self:
        """As `baton.mean`."""
        return self._reduce("mean", axis, keepdims, options)

    def max(
        self,
        dim: Ints | None = None,
        /,
        keepdims: bool = False,
        *,
        axis: Ints | None = None,
        **options: Unpack[ReduceOptions],
    ) -> Self:
        """As `baton.max`."""
        return self._extreme("max", dim, axis, keepdims, options)

    def min(
        self,
        dim: Ints | None = None,
        /,
        keepdims: bool = False,
        *,
        axis: Ints | None = None,
        **options: Unpack[ReduceOptions],
    ) -> Self:
        """As `baton.min`."""
        return self._extreme("min", dim, axis, keepdims, options)

    def argmax(self, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Self:
        """As `baton.argmax`."""
        return self._reduce("argmax", axis, keepdims, options)

    def argmin(self, axis: Ints | None = None, keepdims: bool = False, **options: Unpack[ReduceOptions]) -> Self:
        """As `baton.argmin`."""
        return self._reduce("argmin", axis, keepdims, options)

    def var(self, axis: Ints | None = None, *, keepdims: bool = False, **options: Unpack[VarianceOptions]) -> Self:
        """As `baton.var`."""
        return self._spread("var", axis, keepdims, options)

    def std(self, axis: Ints | None = None, *, keepdims: bool = False, **options: Unpack[VarianceOptions]) -> Self:
        """As `baton.std`."""
        return self._spread("std", axis, keepdims, options)

    def cumsum(self, axis: int | None = None, *, dim: int | None = None, **options: Unpack[Options]) -> Self:
        """As `baton.cumsum`."""
        along = axis_or_dim(axis, dim, None)
        values = _core.flatten(self._handle, 0, -1) if along is None else self._handle
        return self._result(_core.cumsum(values, along or 0, call_of(options)))  # type: ignore[no-any-return]
