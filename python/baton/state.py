"""State: the tensors that one stream of calls carries from run to run."""

from collections.abc import Iterator
from typing import Any

from baton import _core
from baton._arguments import Ints, ints
from baton._checked import checked_methods
from baton._handles import ArrayLike, handle_of
from baton.errors import InvalidType
from baton.tensor import Tensor


@checked_methods
class State:
    """Holds a KV cache, an RNN's hidden state or other inputs of a graph, by name, on the graph's device.

    `Graph.state` makes one, and `run` takes it. A run that fails or is cancelled leaves it as it was. Calls on one
    state take turns, and any number of states may share a graph.
    """

    def __init__(self, handle: _core.State) -> None:
        self._handle = handle

    def __getitem__(self, name: str) -> Tensor:
        """A copy, on the graph's device. A linked input has no value until it is set, or until the first run."""
        return Tensor(self._handle.get(name))

    def __setitem__(self, name: str, array: ArrayLike) -> None:
        """Copies `array`. The input need not be linked: a cross-attention cache is set once, and only read."""
        self._handle.set(name, handle_of(array))

    def __iter__(self) -> Iterator[str]:
        """The inputs that have a value."""
        return iter(self._handle.names())

    def keys(self) -> list[str]:
        """The inputs that have a value."""
        return list(self)

    @property
    def length(self) -> int:
        """The greatest extent along an axis that grows, such as the number of tokens in a KV cache."""
        return self._handle.length()

    def reset(self) -> None:
        """Drops every value, so that the next run is a first one."""
        self._handle.reset()

    def copy(self) -> "State":
        """An independent state with the same values."""
        return State(self._handle.copy())

    def truncate(self, length: int) -> None:
        """Keeps the first `length` positions along each axis that grows."""
        self._handle.truncate(length)

    def select(self, rows: Ints) -> None:
        """Replaces each tensor by these rows of its batch axis, which may repeat. Beam search needs this."""
        self._handle.select(ints(rows))

    def __copy__(self) -> "State":
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> "State":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidType("a state belongs to its graph, and can't be pickled. Send dict(state), and set its values")

    def __repr__(self) -> str:
        return f"State of {len(self.keys())} tensors, length {self.length}"
