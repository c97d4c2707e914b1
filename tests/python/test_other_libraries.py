"""Other libraries' dtypes, streams and functions, and the errors for arguments of the wrong type."""

import inspect
import json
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
        assert own == dtype and dtype == own and own == np.dtype(dtype) and own.numpy == dtype
        assert own != np.float64 and own not in (None, 3, "text", np.complex64)
        assert {str(own): 1}[pickle.loads(pickle.dumps(own))] and json.loads(json.dumps(own)) == str(own)


def test_pytorchs_idioms_for_a_cast_and_a_maximum():
    x = bt.arange(4).reshape(2, 2)
    assert x.to(np.float16).dtype == x.to("f16").dtype == np.float16
    assert x.max(dim=1).values[0].item() == 1


def test_a_number_in_an_array_keeps_its_fraction():
    for number in np.array(1.5), np.float32(1.5), bt.full((), 1.5):
        assert bt.full(1, number).tolist() == bt.pad(bt.zeros(0), (0, 1), value=number).tolist() == [1.5]
        assert bt.arange(0, 2, number).tolist() == [0, 1.5]
        with pytest.raises(bt.InvalidType):
            bt.softmax(X, number)


def test_a_dtype_equals_torchs(torch):
    assert bt.zeros(1).dtype == torch.float32 != bt.zeros(1, torch.int64).dtype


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
        (lambda: bt.zeros(2, 3), "no dtype 3"),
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
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, complaint):
    with pytest.raises(bt.InvalidType, match=complaint):
        call()


def public_callables():
    graph = bt.Graph("g", "cpu")
    objects = [bt.asarray(X), graph, bt.Orchestrator("cpu"), bt.MemoryAdvisor("cpu"), bt.TensorCores("cpu")]
    methods = [getattr(one, name) for one in objects for name in dir(type(one)) if not name.startswith("_")]
    found = [getattr(bt, name) for name in bt.__all__] + methods
    return [one for one in found if isinstance(one, types.FunctionType | types.MethodType) and one.__name__ != "close"]


def test_no_argument_brings_out_the_extensions_own_error():
    """It puts one wrong thing in each place of each public function, among arguments that have the right types."""
    right = {"str": "y", "int": 1, "float": 1.0, "Ints": 1, "bool": False}
    refused = 0
    for function in public_callables():
        parameters = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
        named = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
        hints = {p.name: getattr(p.annotation, "__name__", str(p.annotation)) for p in named}
        usual = {
            p.name: right.get(hints[p.name], X if hints[p.name] in ("Any", "ArrayLike") else 1)
            for p in named
            if p.default is p.empty
        }
        for name, wrong in [(p.name, wrong) for p in named for wrong in (object(), 2**70, "\udc80")]:
            try:
                function(**usual | {name: wrong})
            except (bt.Error, TypeError, ValueError, AttributeError, OverflowError, OSError) as error:
                assert "incompatible function arguments" not in str(error), (function, name)
                refused += isinstance(error, bt.InvalidType)
    assert refused > 500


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
