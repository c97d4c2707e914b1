"""Subscripts, by NumPy's rules: `x[...]` and `x[...] = value`.

Integers, slices and None are a chain of views. Index arrays then gather from that view, or scatter into it. A real
tensor is assigned to by a copy into the view. A graph's value can't be written, so there the chain is undone step by
step, with `slice_scatter`, which gives a new value.

The trap is where the index arrays' axes go. They replace the indexed axes in place if those are neighbours in the
subscript, and else go first. For that rule, an integer beside an array counts as an array.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import _core, _dlpack
from baton._handles import Number, handle_of, number_or_handle
from baton.errors import InvalidArgument, InvalidType, Unsupported
from baton.options import PLAIN_CALL
from baton.size import Size

_Integer = int | np.integer | Size
_Values = _core.Tensor | Number


@dataclass
class _View:
    """An integer, a slice or None, at the axis that it meets."""

    axis: int
    part: Any

    def _range(self) -> tuple[_core.Size | None, _core.Size | None, int]:
        def end(given: Any) -> _core.Size | None:
            if isinstance(given, int):
                given = max(-(2**62), min(given, 2**62))
            return None if given is None else Size.handle_of(given)

        return end(self.part.start), end(self.part.stop), 1 if self.part.step is None else self.part.step

    def of(self, tensor: _core.Tensor) -> _core.Tensor:
        if self.part is None:
            return tensor.unsqueeze(self.axis)
        if isinstance(self.part, slice):
            return tensor.slice(self.axis, *self._range())
        extent = tensor.shape[self.axis]
        if not isinstance(self.part, Size) and extent >= 0 and not -extent <= self.part < extent:
            raise IndexError(f"index {self.part} is out of range for an axis of size {extent}")
        return tensor.select(self.axis, Size.handle_of(self.part))

    def replaced_in(self, tensor: _core.Tensor, values: _Values) -> _core.Tensor:
        """`tensor` with `values` in place of this view of it."""
        if isinstance(self.part, slice):
            return _core.slice_scatter(tensor, values, self.axis, *self._range())
        if self.part is not None:
            return _core.select_scatter(tensor, values, self.axis, Size.handle_of(self.part))
        return _core.slice_scatter(self.of(tensor), values, self.axis, None, None, 1).select(self.axis, _core.Size(0))


def _parsed(part: Any) -> Any:
    """An array or a list becomes the extension's tensor, and any other part stays."""
    if part is None or part is ... or (isinstance(part, slice | _Integer) and not isinstance(part, bool)):
        return part
    if isinstance(part, list | tuple | range) and np.size(part) == 0:
        part = np.zeros(np.shape(part), np.int64)
    array = handle_of(part) if isinstance(part, list | tuple | range) or hasattr(part, "__dlpack__") else None
    if array is None or "f" in array.dtype or (array.dtype == "bool" and not array.shape):
        given = type(part).__name__ if array is None else f"{array.dtype} {array.shape}"
        raise InvalidType(
            f"a tensor is indexed by integers, slices, None, `...`, and integer or bool arrays, not {given}"
        )
    return array


def _axes_taken_by(part: Any) -> int:
    if isinstance(part, _core.Tensor) and part.dtype == "bool":
        return len(part.shape)
    return 0 if part is None or part is ... else 1


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Subscript:
    """One subscript of one tensor."""

    def __init__(self, tensor: _core.Tensor, subscript: Any) -> None:
        parts = [_parsed(part) for part in (subscript if isinstance(subscript, tuple) else [subscript])]
        spare = len(tensor.shape) - sum(map(_axes_taken_by, parts))
        if spare < 0 or sum(part is ... for part in parts) > 1:
            raise IndexError(f"{subscript} does not fit the shape {tuple(tensor.shape)}")

        self._views: list[_View] = []
        self._tensors = [tensor]  # The tensor, and then each view in turn.
        self._arrays: dict[int, _core.Tensor] = {}  # By the first axis of the last view that each indexes.
        axis, picks = 0, []
        for place, part in enumerate(parts):
            if isinstance(part, _core.Tensor | _Integer):
                picks.append((place, axis))
            if isinstance(part, _core.Tensor):
                self._arrays[axis] = part
            elif part is not ... and not (isinstance(part, slice) and part.start is part.stop is part.step is None):
                self._views.append(_View(axis, part))
                self._tensors.append(self._views[-1].of(self._tensors[-1]))
            if not isinstance(part, _Integer):
                axis += spare if part is ... else max(_axes_taken_by(part), 1)
        self._view = self._tensors[-1]
        are_neighbours = bool(picks) and picks[-1][0] - picks[0][0] == len(picks) - 1
        self._first_array_axis = picks[0][1] if are_neighbours else 0  # In the result.

    @property
    def gives_a_view(self) -> bool:
        return not self._arrays

    def _beside(self, array: _core.Tensor) -> _core.Tensor:
        """On the tensor's device, or a constant of the graph that the subscript belongs to."""
        if array.is_recorded:
            return array
        recorded = next((x for x in (self._view, *self._arrays.values()) if x.is_recorded), None)
        return array.to_device(self._view.device) if recorded is None else _core.constant_beside(recorded, array)

    def _check_mask(self, axis: int, mask: _core.Tensor) -> None:
        extents = self._view.shape[axis : axis + len(mask.shape)]
        if any(one != other and min(one, other) >= 0 for one, other in zip(mask.shape, extents, strict=True)):
            raise IndexError(f"the mask is {mask.shape}, but the axes that it indexes are {extents}")

    def _index_arrays(self) -> tuple[list[int], list[_core.Tensor]]:
        """The view's axes with the indexed ones first, and an integer array for each of those."""
        indices = {}
        for axis, array in self._arrays.items():
            if array.dtype != "bool":
                indices[axis] = array
                continue
            self._check_mask(axis, array)
            if array.is_recorded or min(self._view.shape[axis : axis + len(array.shape)]) < 0:
                raise Unsupported("in a graph, the count of a mask's elements can't decide a shape. Use where")
            positions = np.nonzero(_dlpack.as_numpy(array.on_host()))
            indices.update(enumerate(map(handle_of, positions), axis))
        others = [axis for axis in range(len(self._view.shape)) if axis not in indices]
        return [*indices, *others], [self._beside(array) for array in indices.values()]

    def _result_order(self, rank: int, array_rank: int) -> list[int]:
        """The permutation from a tensor whose arrays' axes come first to the subscript's result."""
        others = list(range(array_rank, rank))
        return [*others[: self._first_array_axis], *range(array_rank), *others[self._first_array_axis :]]

    def read(self) -> _core.Tensor:
        if self.gives_a_view:
            return self._view
        order, indices = self._index_arrays()
        if len(indices) == 1 and order[0] == self._first_array_axis:
            return _core.gather(self._view, indices[0], order[0], PLAIN_CALL)
        result = _core.index(self._view.permute(order), indices)
        return result.permute(self._result_order(len(result.shape), max(len(array.shape) for array in indices)))

    def _with_rank(self, values: _core.Tensor, rank: int) -> _core.Tensor:
        """Adds or drops leading axes of extent 1."""
        if any(extent != 1 for extent in values.shape[: max(len(values.shape) - rank, 0)]):
            raise InvalidArgument(f"the values are {values.shape}, but the subscript gives only {rank} axes")
        while len(values.shape) != rank:
            values = values.unsqueeze(0) if len(values.shape) < rank else values.select(0, _core.Size(0))
        return values

    def _masked(self, values: _Values) -> _core.Tensor | None:
        """The view with `values` under a lone mask. None unless they are the same for every element that it picks."""
        (axis, mask), *more = self._arrays.items()
        axes_after = len(self._view.shape) - axis - len(mask.shape)
        if more or mask.dtype != "bool" or (isinstance(values, _core.Tensor) and len(values.shape) > axes_after):
            return None
        self._check_mask(axis, mask)
        mask = self._beside(mask).reshape([self._view.extent(axis + i) for i in range(len(mask.shape))])
        for _ in range(axes_after):
            mask = mask.unsqueeze(-1)
        shape = [self._view.extent(i) for i in range(len(self._view.shape))]
        values = self._as_tensor(values).to_dtype(self._view.dtype).broadcast_to(shape)
        return _core.elementwise("where", [mask, values, self._view], PLAIN_CALL)

    def _scattered(self, values: _Values) -> _core.Tensor:
        order, indices = self._index_arrays()
        if isinstance(values, _core.Tensor):
            array_rank = max(len(array.shape) for array in indices)
            rank = array_rank + len(order) - len(indices)
            values = self._with_rank(values, rank).permute(_inverse(self._result_order(rank, array_rank)))
        return _core.index_put(self._view.permute(order), indices, values).permute(_inverse(order))

    def _as_tensor(self, values: _Values) -> _core.Tensor:
        if isinstance(values, _core.Tensor):
            return values
        home = _core.Device("cpu") if self._view.is_recorded else self._view.device
        return self._beside(_core.full([], values, self._view.dtype, home))

    def assign(self, given: Any) -> _core.Tensor | None:
        """Writes to the tensor. If that is a graph's value, this returns the value that takes its place."""
        tensor, values = self._tensors[0], number_or_handle(given)
        operands = (self._view, values, *self._arrays.values())
        if not tensor.is_recorded and any(isinstance(x, _core.Tensor) and x.is_recorded for x in operands):
            raise InvalidArgument(
                "a real tensor can't be assigned to with a graph's tensors or sizes. Assign to graph.constant(tensor), "
                "or to graph.tensor(tensor) if each run is to write its memory"
            )
        if isinstance(values, _core.Tensor):
            values = self._beside(values)
        if self._arrays:
            values = self._masked(values) or self._scattered(values)
        if _core.is_writable(tensor):
            _core.note_write(tensor)
            _core.copy(self._with_rank(self._as_tensor(values), len(self._view.shape)), self._view, None)
            return None
        if not tensor.is_recorded:
            raise InvalidArgument("the tensor is read-only, so it can't be assigned to")
        for view, base in zip(self._views[::-1], self._tensors[-2::-1], strict=True):
            values = view.replaced_in(base, values)
        return (
            values if self._views and isinstance(values, _core.Tensor) else _View(0, None).replaced_in(tensor, values)
        )


def is_out_of_range(error: InvalidArgument) -> bool:
    """Whether an index array's element caused it, for which Python has an error of its own."""
    return "is out of range for an axis" in str(error)
