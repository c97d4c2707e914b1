"""A write to another library's array reaches that array, and autograd knows of it, or else it is refused."""

import contextlib
import sys
from types import SimpleNamespace

import baton as bt
import numpy as np
import pytest

SEVENS = np.full(4, 7, np.float32)


def run_graph(edit, **options):
    graph = bt.Graph("g", "cpu")
    edit(graph)
    graph.build()
    graph.run(**options)


def fill_with_sevens(group):
    group.array(0, 4)[:] = 7


EAGER_WRITES = {
    "out": lambda array: bt.relu(SEVENS, out=array),
    "copy": lambda array: bt.copy(SEVENS, array),
    "orchestrator": lambda array: bt.Orchestrator("cpu").relu(SEVENS, array),
    "kernel": lambda array: bt.Kernel.from_function(fill_with_sevens, 1).launch(1, 1, [bt.writes(array)]),
    "graph output": lambda array: run_graph(lambda g: g.output("y", abs(g.constant(SEVENS))), out={"y": array}),
    "graph copy": lambda array: run_graph(lambda g: g.add_copy(SEVENS, array, 16)),
}
LASTING_WRITES = {
    "graph tensor": lambda array: run_graph(lambda g: bt.relu(g.constant(SEVENS), out=g.tensor(array))),
    "registered": lambda array: bt.relu(SEVENS, out=bt.MemoryAdvisor("cpu").register_host(array)),
}
WRAPPED_WRITE = {"wrapped view": lambda array: bt.relu(SEVENS, out=bt.asarray(array)[::-1])}


def each(writes):
    return pytest.mark.parametrize("write", writes.values(), ids=writes.keys())


class Producer:
    """Copies unless it is told not to. One that `always_copies` ignores that, but flags its capsule."""

    def __init__(self, always_copies=False):
        self.array, self.always_copies = np.zeros(4, np.float32), always_copies

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, max_version=None, copy=None):
        return self.array.__dlpack__(max_version=max_version, copy=self.always_copies or copy is not False)


@each(EAGER_WRITES | LASTING_WRITES)
def test_a_producer_is_asked_not_to_copy_and_a_copy_is_refused(write):
    producer = Producer()
    write(producer)
    assert (producer.array == 7).all()
    with pytest.raises(bt.InvalidArgument, match="gave a copy"):
        write(Producer(always_copies=True))


def test_a_copy_will_do_for_reading():
    assert (bt.add(Producer(always_copies=True), 1).numpy() == 1).all()


class FakeTorch:
    """As much of PyTorch as an import touches. Like PyTorch, it exports only from the current GPU."""

    grad_mode = True
    current_gpu = 0

    class Tensor:
        def __init__(self, array, requires_grad=False, gpu=None, versions=None):
            self.array, self.requires_grad, self.device = array, requires_grad, gpu
            self.is_cuda, self.versions = gpu is not None, [0] if versions is None else versions

        _version = property(lambda self: self.versions[0])

        def detach(self):
            return type(self)(self.array, False, self.device, self.versions)

        def is_neg(self):
            return False

        def resolve_neg(self):
            return self

        def numpy(self):
            return self.array

        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **keywords):
            if self.requires_grad or self.device not in (None, sys.modules["torch"].current_gpu):
                raise BufferError("can't export")
            return self.array.__dlpack__(**keywords)

    def __init__(self):
        def increment_version(tensor):
            tensor.versions[0] += 1

        self.cuda = SimpleNamespace(device=lambda gpu: self.setting("current_gpu", gpu))
        self.autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=increment_version))

    @contextlib.contextmanager
    def setting(self, name, value):
        setattr(self, name, value)
        yield
        delattr(self, name)

    def zeros(self, size, requires_grad=False):
        return self.Tensor(np.zeros(size, np.float32), requires_grad)

    def no_grad(self):
        return self.setting("grad_mode", False)

    def is_grad_enabled(self):
        return self.grad_mode


@pytest.fixture(params=["fake", "real"])
def any_torch(request, monkeypatch):
    if request.param == "real":
        return request.getfixturevalue("torch")
    monkeypatch.setitem(sys.modules, "torch", FakeTorch())
    return sys.modules["torch"]


@each(EAGER_WRITES | LASTING_WRITES | WRAPPED_WRITE)
def test_a_tensor_that_requires_a_gradient_is_not_written(any_torch, write):
    tensor = any_torch.zeros(4, requires_grad=True)
    with pytest.raises(bt.InvalidArgument, match=r"requires a gradient|read-only"):
        write(tensor)
    assert (bt.add(tensor, 1).numpy() == 1).all()


@each(EAGER_WRITES)
def test_under_no_grad_it_is_written(any_torch, write):
    tensor = any_torch.zeros(4, requires_grad=True)
    with any_torch.no_grad():
        write(tensor)
    assert (tensor.detach().numpy() == 7).all()


@each(EAGER_WRITES | LASTING_WRITES | WRAPPED_WRITE)
def test_a_write_increments_the_version_that_autograd_checks_and_a_read_does_not(any_torch, write):
    tensor = any_torch.zeros(4)
    bt.relu(bt.asarray(tensor))
    assert tensor._version == 0
    write(tensor)
    assert tensor._version > 0


def add_sevens_kernel(graph, tensor):
    graph.add_kernel(bt.Kernel.from_function(fill_with_sevens, 1), 1, 1, [bt.writes(tensor)])


def add_writing_graph(graph, array):
    part = bt.Graph("part", "cpu")
    part.add_copy(SEVENS, array, 16)
    graph.add_graph(part)


RECORDED_WRITES = {
    "copy": lambda g, array: g.add_copy(SEVENS, array, 16),
    "fill": lambda g, array: g.add_fill(array, 7, 16),
    "kernel": add_sevens_kernel,
    "kernel on a graph tensor": lambda g, array: add_sevens_kernel(g, g.tensor(array)),
    "out": lambda g, array: bt.relu(g.constant(SEVENS), out=array),
    "graph tensor": lambda g, array: bt.relu(g.constant(SEVENS), out=g.tensor(array)),
    "view": lambda g, array: bt.relu(g.constant(SEVENS), out=g.tensor(array).reshape(2, 2).reshape(4)[::-1]),
    "registered": lambda g, array: g.add_copy(SEVENS, bt.MemoryAdvisor("cpu").register_host(array), 16),
    "graph in a graph": add_writing_graph,
}
RUNS = {"run": bt.Graph.run, "run_async": lambda g: g.run_async().wait(), "profile": bt.Graph.profile}


@each(RECORDED_WRITES)
@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS.keys())
def test_each_run_of_a_graph_increments_the_version_of_what_it_writes(any_torch, write, run):
    tensor, graph = any_torch.zeros(4), bt.Graph("g", "cpu")
    write(graph, tensor)
    graph.build()
    for _ in range(2):
        tensor.numpy()[:] = 0
        version = tensor._version
        run(graph)
        assert tensor.numpy().all()
        assert tensor._version > version


def test_a_run_leaves_the_version_of_what_it_only_reads_or_no_longer_writes(any_torch):
    read, dropped, kept = (any_torch.zeros(4) for _ in range(3))
    graph = bt.Graph("g", "cpu")
    bt.relu(graph.tensor(read), out=graph.tensor(kept))
    graph.remove_node(graph.add_fill(dropped, 7, 16))
    graph.build()
    expected = read._version, dropped._version, kept._version + 1
    graph.run()
    assert (read._version, dropped._version, kept._version) == expected


def test_each_launch_increments_the_version_though_its_arguments_are_reused(any_torch):
    tensor = any_torch.zeros(4)
    arguments = [bt.writes(tensor)]
    version = tensor._version
    bt.Kernel.from_function(fill_with_sevens, 1).launch(1, 1, arguments)
    assert tensor._version > version


def test_a_tensor_is_taken_from_a_gpu_that_is_not_the_current_one(monkeypatch):
    torch = FakeTorch()
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert (bt.relu(torch.Tensor(SEVENS, gpu=1)).numpy() == 7).all()
    assert torch.current_gpu == 0
