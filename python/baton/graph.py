"""Graphs: ops are recorded once, then fused, planned and replayed."""

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from baton import _core
from baton._arguments import Closable, DeviceLike, Ints, device_of, grid, ints, logger_name, single
from baton._checked import checked_methods
from baton._core import (
    CancelToken,
    Device,
    GraphAnalysis,
    GraphExplanation,
    GraphNode,
    GraphProfile,
    GraphStatistics,
    Port,
)
from baton._dtypes import DTypeLike, dtype_name, precision_name
from baton._handles import ArrayLike, handle_of, shared_handle_of
from baton._streams import StreamLike, stream_of
from baton.errors import InvalidType
from baton.kernel import Argument, Kernel, arguments_of
from baton.state import State
from baton.task import Task
from baton.tensor import Tensor

Arrays = Mapping[str, ArrayLike]
_PLAIN_RUN = _core.RunOptions({}, None, {}, None, None)


class GraphOptions(TypedDict, total=False):
    """What `Graph` and `load` take by keyword.

    tuning: "auto", "measure" or "off".
    precision: the narrowest form in which f32 data may be multiplied and kept: "f32", "tf32", "bf16" or "f16".
    route: the policy for each product and convolution that names none.
    passes: False for each pass that is not to run, as {"fuse": False}.
    fusion_depth: the most ops in one fused step.
    steps_per_batch: the most steps in one submission to the device.
    concurrency: the most steps that may run side by side.
    memory_limit: the most bytes for the weights, all arenas and a run's new outputs.
    timeout: seconds after which `run` raises TimedOut.
    progress: called with the problems measured so far, and their total.
    threads: the most threads that a run on the CPU uses. The default is BATON_THREADS, or else one for each core.
    """

    tuning: str | None
    precision: DTypeLike
    route: str | None
    passes: Mapping[str, bool]
    fusion_depth: int
    steps_per_batch: int | None
    concurrency: int | None
    memory_limit: float | None
    timeout: float | None
    logger: logging.Logger | None
    progress: Callable[[int, int], None] | None
    threads: int | None


def options_of(options: GraphOptions) -> _core.GraphOptions:
    if unknown := options.keys() - GraphOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    memory_limit = options.get("memory_limit")
    return _core.GraphOptions(
        options.get("tuning"),
        precision_name(options.get("precision")) or "f32",
        options.get("route") or "",
        {name: bool(is_on) for name, is_on in options.get("passes", {}).items()},
        options.get("fusion_depth", 32),
        options.get("steps_per_batch"),
        options.get("concurrency"),
        None if memory_limit is None else int(memory_limit),
        options.get("timeout"),
        logger_name(options.get("logger")),
        options.get("progress"),
        options.get("threads"),
    )


def _handles(arrays: Arrays | None, *, is_written: bool = False) -> dict[str, _core.Tensor]:
    if arrays is None:
        return {}
    if not isinstance(arrays, (dict, Mapping)):  # A test for dict is ten times as fast as one for Mapping.
        raise InvalidType(f"a graph takes a dict of arrays by name, but got a {type(arrays).__name__}")
    handles = {}
    for name, array in arrays.items():
        try:
            handles[name] = handle_of(array, is_written=is_written, may_block=False)
        except InvalidType as error:
            raise InvalidType(f"{name!r}: {error}") from None
    return handles


def _tensors(handles: Mapping[str, _core.Tensor]) -> dict[str, Tensor]:
    return {name: Tensor(handle) for name, handle in handles.items()}


def _state_handle(state: State | None) -> _core.State | None:
    if state is None:
        return None
    if not isinstance(state, State):
        raise InvalidType(f"state is a {type(state).__name__}, but must come from the graph's `state`")
    return state._handle


@checked_methods
class Graph(Closable[_core.Graph]):
    """Records ops, kernels, copies, fills and barriers. Any edit makes it unbuilt, and any thread may use it.

    A node runs after its dependencies, and after each earlier node that writes what it touches or reads what it writes.
    """

    def __init__(self, name: str, device: DeviceLike | None = None, **options: Unpack[GraphOptions]) -> None:
        self._open = _core.Graph(name, device_of(device), options_of(options))

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = "f32") -> Tensor:
        """An axis that is a name takes a new size at each run."""
        extents: list[int | str] = [axis if isinstance(axis, str) else single("an axis", axis) for axis in shape]
        return Tensor(self._handle.input(name, extents, dtype_name(dtype)))

    def constant(self, array: ArrayLike) -> Tensor:
        """A snapshot, which Baton may fold and pack."""
        return Tensor(self._handle.constant(handle_of(array)))

    def tensor(self, array: ArrayLike) -> Tensor:
        """An array that is read in place at each run. An op on arrays alone runs at once, and is not recorded."""
        return Tensor(self._handle.tensor(shared_handle_of(array)))

    def scratch(self, shape: Ints, dtype: DTypeLike = "f32") -> Tensor:
        """Memory of the graph's own, for kernels, copies, fills and `out` to write."""
        return Tensor(self._handle.scratch(ints(shape), dtype_name(dtype)))

    def add_graph(self, part: "Graph", inputs: Arrays | None = None) -> dict[str, Tensor]:
        """Records all of `part`, such as a loaded model, and gives its outputs."""
        return _tensors(self._handle.add_graph(part._handle, _handles(inputs)))

    def output(self, name: str, tensor: ArrayLike) -> None:
        """Makes a tensor an output under this name. One that can be written is read when the run ends."""
        self._handle.output(name, handle_of(tensor))

    def add_kernel(
        self,
        kernel: Kernel,
        groups: Ints,
        threads_per_group: Ints,
        arguments: Sequence[Argument],
        dependencies: Sequence[str] = (),
    ) -> str:
        """Gives the new node's id, as each `add_` does."""
        launch = grid(groups), grid(threads_per_group), arguments_of(arguments)
        return self._handle.add_kernel(kernel._handle, *launch, dependencies)

    def add_copy(self, source: ArrayLike, destination: ArrayLike, bytes: int, dependencies: Sequence[str] = ()) -> str:
        """Between the starts of two row-major tensors, which may overlap."""
        return self._handle.add_copy(handle_of(source), handle_of(destination, is_written=True), bytes, dependencies)

    def add_fill(self, destination: ArrayLike, byte: int, bytes: int, dependencies: Sequence[str] = ()) -> str:
        """Sets the first `bytes` bytes of a row-major tensor to `byte`."""
        return self._handle.add_fill(handle_of(destination, is_written=True), byte, bytes, dependencies)

    def add_barrier(self, dependencies: Sequence[str] = ()) -> str:
        """It runs after its dependencies, and before every node added later."""
        return self._handle.add_barrier(dependencies)

    def add_dependency(self, node: str, dependency: str) -> None:
        """Has `node` run after `dependency`. A cycle is found by `build`."""
        self._handle.add_dependency(node, dependency)

    def id_of(self, tensor: Tensor) -> str:
        """The node that gives a recorded tensor."""
        return self._handle.id_of(handle_of(tensor))

    def find_node(self, id: str) -> GraphNode | None:
        """The node with this id, or None."""
        return self._handle.find_node(id)

    def remove_node(self, id: str) -> bool:
        """Keeps the order among the nodes around it, and is refused while its value is in use."""
        return self._handle.remove_node(id)

    def clear(self) -> None:
        """Removes every node, input and output."""
        self._handle.clear()

    def analyze(self) -> GraphAnalysis:
        """What building would do, and what blocks each near miss."""
        return self._handle.analyze()

    def to_dot(self) -> str:
        """The nodes, for Graphviz. `explain().to_dot()` draws the steps."""
        return self._handle.to_dot()

    def build(self) -> None:
        """Makes it ready to run. If all of its sizes are fixed this compiles it, and otherwise the first run does."""
        self._handle.build()

    def state(self, links: Mapping[str, str] | None = None) -> State:
        """A new state, in which each of these outputs feeds that input of the next run.

        By default the outputs named present* feed the inputs named past*. A run that is given the state leaves out the
        linked inputs, and the linked outputs stay in the state.
        """
        return State(self._handle.state(dict(links or {})))

    def _run_options(
        self,
        outputs: Sequence[str] | None,
        out: Arrays | None,
        stream: StreamLike | None,
        parameters: Mapping[str, float] | None,
        state: State | None,
    ) -> _core.RunOptions:
        if outputs is None and out is None and stream is None and parameters is None and state is None:
            return _PLAIN_RUN
        queue = None if stream is None else stream_of(stream, self.device)
        return _core.RunOptions(_handles(out, is_written=True), queue, parameters or {}, _state_handle(state), outputs)

    def run(
        self,
        inputs: Arrays | None = None,
        *,
        outputs: Sequence[str] | None = None,
        out: Arrays | None = None,
        stream: StreamLike | None = None,
        parameters: Mapping[str, float] | None = None,
        state: State | None = None,
    ) -> dict[str, Tensor]:
        """Runs it, waits, and gives the outputs by name. They are on the host if the inputs all are, and else on the
        graph's device.

        outputs: the names of those to compute, if not all. The result has their order.
        out: arrays to write outputs into, by name.
        stream: where the work is queued: a `Stream`, a stream of PyTorch or CuPy, or its handle.
        parameters: new values for kernels' arguments that were given with `parameter`.
        state: supplies the inputs that it holds, and takes the outputs that are linked to them.
        """
        results = self._handle.run(_handles(inputs), self._run_options(outputs, out, stream, parameters, state))
        return {name: Tensor(results[name]) for name in (results if outputs is None else outputs)}

    def run_async(
        self,
        inputs: Arrays | None = None,
        *,
        outputs: Sequence[str] | None = None,
        out: Arrays | None = None,
        stream: StreamLike | None = None,
        parameters: Mapping[str, float] | None = None,
        state: State | None = None,
        cancel: CancelToken | None = None,
    ) -> Task:
        """As `run`, without waiting. The task's result has the outputs. Leave the inputs alone until it is done."""
        options = self._run_options(outputs, out, stream, parameters, state)
        return Task(self._handle.run_async(_handles(inputs), options, cancel))

    def explain(self, inputs: Arrays | None = None, *, state: State | None = None) -> GraphExplanation:
        """The plan for inputs like these. Those of fixed size may be left out."""
        return self._handle.explain(_handles(inputs), _state_handle(state))

    def profile(self, inputs: Arrays | None = None, *, state: State | None = None) -> GraphProfile:
        """Runs it step by step, and times each."""
        return self._handle.profile(_handles(inputs), _state_handle(state))

    def statistics(self) -> GraphStatistics:
        """Counts and times of its runs, compilations and binds. It does not wait."""
        return self._handle.statistics()

    def execution_order(self) -> list[str]:
        """The ids of its nodes, in an order that keeps all dependencies. It must be built."""
        return self._handle.execution_order()

    @property
    def name(self) -> str:
        """The name that it was given, or that of a model's file."""
        return self._handle.name()

    @property
    def id(self) -> int:
        """A number that no other graph of this process has."""
        return self._handle.id()

    @property
    def created_at(self) -> datetime:
        """When it was made."""
        return self._handle.created_at()

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._handle.device()

    @property
    def inputs(self) -> list[Port]:
        """The name, dtype and shape of each input."""
        return self._handle.inputs()

    @property
    def outputs(self) -> list[Port]:
        """The name, dtype and shape of each output."""
        return self._handle.outputs()

    @property
    def nodes(self) -> list[GraphNode]:
        """Its nodes, in the order in which they were added."""
        return self._handle.nodes()

    @property
    def node_count(self) -> int:
        """The count of its nodes."""
        return self._handle.node_count()

    @property
    def is_empty(self) -> bool:
        """Whether it has no node."""
        return self.node_count == 0

    @property
    def is_built(self) -> bool:
        """Whether `build` was called after the last edit."""
        return self._handle.is_built()

    @property
    def is_optimized(self) -> bool:
        """Whether it is built, and some pass has run on it."""
        return self._handle.is_optimized()

    @property
    def estimated_memory_footprint(self) -> int:
        """In bytes."""
        return self._handle.estimated_memory_footprint()

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidType("only a model can be pickled, as `load` gave it. Send the function that makes this graph")

    def __repr__(self) -> str:
        if self._open is None:
            return f"{type(self).__name__}, closed"
        lines = [f"{type(self).__name__} {self.name!r} on {self.device}, {'built' if self.is_built else 'not built'}"]
        lines += [f"  input   {port}" for port in self.inputs] + [f"  output  {port}" for port in self.outputs]
        return "\n".join(lines)
