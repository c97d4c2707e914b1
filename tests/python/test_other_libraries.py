"""Other libraries' dtypes, streams and functions, and the errors for arguments of the wrong type."""

import inspect
import pickle
import types

import baton as bt
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

f32 = np.float32
X = np.ones((2, 2), f32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64, np.uint8, bool, ml_dtypes.bfloat16])
def test_a_dtype_equals_numpys(dtype):
    graph = bt.Graph("g", "cpu")
    graph.input("x", (1,), dtype)
    for own in bt.zeros(1, dtype).dtype, graph.inputs[0].dtype:
        assert own == dtype and dtype == own and own == np.dtype(dtype) and np.dtype(dtype) == own
        assert np.zeros(3, own).dtype == np.ones(3).astype(own).dtype == np.dtype(dtype)
        assert own != np.float64 and own not in (None, 3, "text", np.complex64)
        assert [other for other in map(np.dtype, np.typecodes["All"]) if other == own and other != dtype] == []


def test_a_dtype_stands_in_for_its_name():
    own = bt.zeros(1, "f16").dtype
    assert own == "f16" == own and own != "i8" and {"f16": 1}[pickle.loads(pickle.dumps(own))]
    assert f"{own} {own:>4} {(own,)}" == "f16  f16 ('f16',)"
    assert bt.matmul(X, X, precision=own, out_dtype=own).dtype == bt.asarray(X).to(own).dtype == own
    assert {type(dtype) for pair in bt.TensorCores("cpu").dtype_pairs() for dtype in pair} == {bt.DType}


@pytest.mark.parametrize("ends", [(0, 256), (255, -1, -5), (3, 3, -1), (0, 300, 200), (0, 2, 1000)])
def test_a_range_of_bytes_is_numpys(ends):
    assert bt.arange(*ends, dtype="u8").tolist() == list(range(*ends))


@pytest.mark.parametrize(
    ("ends", "dtype"), [((300,), "u8"), ((1, -2, -1), "u64"), ((-130, 0), "i8"), ((0, 2**32, 2**31), "i32")]
)
def test_a_range_does_not_wrap_around(ends, dtype):
    with pytest.raises(bt.InvalidArgument, match=f"arange: the numbers from .* do not fit {dtype}"):
        bt.arange(*ends, dtype=dtype)


def test_a_range_along_a_named_axis_is_checked_at_each_run():
    graph = bt.Graph("g", "cpu")
    graph.output("y", bt.arange(+graph.input("x", ("n",)).shape[0], dtype="u8"))
    graph.build()
    assert graph.run({"x": np.zeros(256, f32)})["y"].tolist() == list(range(256))
    with pytest.raises(bt.InvalidArgument, match="from 0 to 256 do not fit u8"):
        graph.run({"x": np.zeros(257, f32)})


def test_unary_plus_copies():
    x = bt.arange(3)
    y = +x
    x[0] = 7
    assert y.tolist() == bt.map(lambda element: +element, y).tolist() == [0, 1, 2]


def test_pytorchs_idioms_for_a_cast_and_a_maximum():
    x = bt.arange(4).reshape(2, 2)
    assert x.to(np.float16).dtype == x.to("f16").dtype == np.float16
    assert x.max(dim=1).values[0].item() == 1


def test_a_new_tensor_takes_its_shape_as_in_numpy_or_in_pytorch():
    for x in bt.ones(2, 3, dtype="i8"), bt.ones((2, 3), np.int8, "cpu"), bt.ones(3, 2, "i8").mT:
        assert x.dtype == "i8" and x.tolist() == [[1, 1, 1]] * 2
    assert bt.zeros(2, dtype=None).dtype == "f32" and not x.is_contiguous() and x.mT.is_contiguous()


def test_a_number_in_an_array_keeps_its_fraction():
    for number in np.array(1.5), np.float32(1.5), bt.full((), 1.5):
        assert bt.full(1, number).tolist() == bt.pad(bt.zeros(0), (0, 1), value=number).tolist() == [1.5]
        assert bt.arange(0, 2, number).tolist() == [0, 1.5]
        with pytest.raises(bt.InvalidType):
            bt.softmax(X, number)


def test_a_dtype_and_a_device_equal_torchs(torch):
    assert bt.zeros(1).dtype == torch.float32 != bt.zeros(1, torch.int64).dtype
    assert bt.zeros(1).device == torch.device("cpu") == bt.zeros(1).device != torch.device("meta")


def test_a_device_equals_its_name(device):
    assert device == str(device) == device == str(device).removesuffix(":0") and device in {str(device)}
    assert device not in (None, 0, "", "cuda:7", "\udc80")


def test_numpys_reductions_stay_numpys():
    x = bt.arange(4)
    assert (np.mean(x), np.var(x), np.sum(x), np.argmax(x)) == (1.5, 1.25, 6, 3)
    assert isinstance(np.cumsum(x), np.ndarray) and isinstance(np.concatenate([x, x]), np.ndarray)
    assert (x.tolist(), x[1].item(), type(x[1].item())) == ([0, 1, 2, 3], 1, int)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: bt.softmax(X, "last"), "softmax: axis is 'last', but must be an integer"),
        (lambda: bt.softmax(X, dim=2**70), "dim is .* at most 64 bits"),
        (lambda: bt.matmul(X, X, transpose_a="yes"), "transpose_a is 'yes', but must be True or False"),
        (lambda: bt.relu(X, tuning=3), "relu: tuning is 3, but must be a string or None"),
        (lambda: bt.relu(X, orchestrator="cpu"), "orchestrator is 'cpu'"),
        (lambda: bt.relu(X, stream="default"), "stream of Baton, PyTorch or CuPy"),
        (lambda: bt.sum(X, keepdims="no"), "keepdims is 'no'"),
        (lambda: bt.full(2, "one"), "full: value is 'one', but must be a number"),
        (lambda: bt.asarray(X).reshape(4 / 2, 2), "reshape: shape is 2.0, but must be an integer"),
        (lambda: bt.empty(2, 3), "no dtype 3"),
        (lambda: bt.Graph(None), "Graph: name is None, but must be a string"),
        (lambda: bt.Graph("g", threads="two"), "threads is 'two'"),
        (lambda: bt.Graph("g").run({0: X}), "inputs is .* each key a string"),
        (lambda: bt.Graph("g").run(outputs="y"), "outputs is 'y', but must be a list"),
        (lambda: bt.Graph("g").add_fill(X, 256, 4), "byte=256"),
        (lambda: bt.Orchestrator(route=1), "route is 1"),
        (lambda: bt.MemoryAdvisor().allocate(1.5), "bytes is 1.5"),
        (lambda: bt.Device(0), "Device takes a name"),
        (lambda: bt.Stream(None), "Stream takes a device"),
        (lambda: bt.Stream.wrap("cpu", None), "Stream.wrap takes"),
        (lambda: bt.Stream("cpu").synchronize(1), "Stream.synchronize takes no arguments"),
        (lambda: bt.Graph("g").add_graph("model.onnx"), "part is 'model.onnx', but must be a Graph"),
        (lambda: bt.concat(3), "parts is 3, but must be a list"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, complaint):
    with pytest.raises(bt.InvalidType, match=complaint):
        call()


def public_callables():
    """The package's functions and classes, and the methods of an object of each class."""
    graph, advisor = bt.Graph("g", "cpu"), bt.MemoryAdvisor("cpu")
    graph.output("y", graph.input("x", (2, 2)) + 1)
    graph.build()
    orchestrator, cores, task = bt.Orchestrator("cpu"), bt.TensorCores("cpu"), graph.run_async({"x": X})
    objects = [bt.asarray(X), graph.state({"y": "x"}), task, orchestrator, advisor, cores, bt.CancelToken()]
    objects += [bt.Device("cpu"), bt.Stream("cpu"), bt.Kernel.from_function(lambda group: None, 0)]
    objects += [graph.explain(), graph.profile({"x": X}), graph.analyze(), graph.statistics(), graph.inputs[0]]
    objects += [bt.explain(bt.relu, X), orchestrator.metrics(), advisor.statistics(), cores.statistics(), graph]
    methods = [getattr(one, name) for one in objects for name in dir(type(one)) if not name.startswith("_")]
    found = [getattr(bt, name) for name in bt.__all__] + methods
    is_plain_data = lambda one: isinstance(one, type) and issubclass(one, Exception | dict)  # noqa: E731
    return [one for one in found if callable(one) and not is_plain_data(one) and one.__name__ != "close"]


def calls_with_one_wrong_argument(function):
    wrongs = object(), 2**70, "\udc80", None, [None]
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # The extension's own functions and classes have no signature.
        return [(given, {}) for wrong in wrongs for given in ((), (wrong,), (wrong, wrong))]
    right = {"str": "y", "int": 1, "float": 1.0, "Ints": 1, "bool": False, "Any": X, "ArrayLike": X}
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    usual = {
        p.name: right.get(getattr(p.annotation, "__name__", str(p.annotation)), 1)
        for p in named
        if p.default is p.empty
    }
    return [((), usual | {p.name: wrong}) for p in named for wrong in wrongs]


def test_a_wrong_argument_anywhere_gives_an_error_of_batons():
    refused, raw = 0, {}
    for function in public_callables():
        for given, named in calls_with_one_wrong_argument(function):
            try:
                function(*given, **named)
            except bt.Error:
                refused += 1
            except Exception as error:
                raw[function.__qualname__, str(error)[:80]] = given, named
    assert not raw, "\n".join(map(str, raw.items()))
    assert refused > 1500


def test_any_librarys_stream_or_its_handle_is_taken(device):
    if not str(device).startswith("cuda"):
        pytest.skip("other libraries' streams are CUDA's")
    own = bt.Stream(device)
    forms = [
        own.handle,
        types.SimpleNamespace(ptr=own.handle, device_id=0),
        types.SimpleNamespace(__cuda_stream__=lambda: (0, own.handle)),
    ]
    graph = bt.Graph("g", device)
    graph.output("y", graph.input("x", (2, 2)) + 1)
    graph.build()
    for stream in forms:
        x = bt.empty((2, 2), device=device)
        bt.copy(X, x, stream=stream)
        assert_array_equal(graph.run({"x": bt.tril(x, stream=stream)}, stream=stream)["y"].numpy(), np.tril(X) + 1)


def test_work_goes_to_the_torch_or_cupy_stream_that_is_given(torch, device):
    if not str(device).startswith("cuda"):
        pytest.skip("other libraries' streams are CUDA's")
    x = torch.zeros(1000, device="cuda")
    wrapped = bt.asarray(x)
    bt.add(wrapped, 1).numpy()
    theirs = torch.cuda.Stream()
    for value, stream in enumerate([theirs, pytest.importorskip("cupy").cuda.ExternalStream(theirs.cuda_stream)]):
        with torch.cuda.stream(theirs):
            torch.cuda._sleep(50_000_000)
            x.fill_(value + 5)
        assert (bt.add(wrapped, 1, stream=stream).numpy() == value + 6).all()


def test_an_op_on_torchs_tensors_has_finished_when_it_returns(torch, device):
    if str(device) == "cpu":
        pytest.skip("the CPU has no streams to order")
    large, out = torch.ones(4096, 4096, device="cuda"), torch.zeros(4096, 4096, device="cuda")
    for factor in 1, 2, 3:
        torch.cuda._sleep(50_000_000)
        bt.matmul(large.fill_(factor), large, out=out)
        with torch.cuda.stream(torch.cuda.Stream()):
            assert out[-1, -1].item() == 4096 * factor**2


def test_a_wrapper_outlives_a_change_of_the_torch_tensors_storage(torch):
    theirs = torch.full((100_000,), 7.0)
    wrapped = bt.asarray(theirs)
    theirs.data = torch.zeros(100_000)
    assert torch.zeros(100_000).sum() == 0 and (wrapped.numpy() == 7).all()
