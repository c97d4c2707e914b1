"""`load` from memory, metadata, the limit on threads, and runs that choose their outputs."""

import io
import os
import pickle
import subprocess
import sys
import types

import baton as bt
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs.builder import Builder, build

f32 = np.float32
WEIGHT = np.random.default_rng(0).standard_normal((160, 160), f32)  # Large enough to be kept on disk.
X = {"x": np.eye(2, 160, dtype=f32)}


def product():
    return build(lambda g, x: g.MatMul(x, WEIGHT), X)


def only(outputs):
    (result,) = outputs.values()
    return result.numpy()


def written(proto):
    file = io.BytesIO()
    onnx.save(proto, file, format="protobuf")
    return file


@pytest.mark.parametrize(
    "form",
    [
        lambda proto: proto,
        lambda proto: proto.SerializeToString(),
        lambda proto: memoryview(proto.SerializeToString()),
        lambda proto: types.SimpleNamespace(model_proto=proto),
        lambda proto: io.BufferedReader(io.BytesIO(proto.SerializeToString())),
        written,
    ],
)
def test_a_model_in_memory_loads_and_pickles(form):
    model = pickle.loads(pickle.dumps(bt.load(form(product()), "cpu")))
    assert_array_equal(only(model.run(X)), WEIGHT[:2])


def test_the_bytes_may_change_after_loading():
    data = bytearray(product().SerializeToString())
    model = bt.load(data, "cpu")
    data[:] = bytes(len(data))
    assert_array_equal(only(model.run(X)), WEIGHT[:2])


def test_a_model_in_memory_finds_external_data_only_in_the_folder_given(tmp_path):
    onnx.save(product(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    data = (tmp_path / "m.onnx").read_bytes()
    with pytest.raises(bt.InvalidArgument, match=r'the model in memory: .*"m.data".*weights_folder'):
        bt.load(data, "cpu")
    for model in bt.load(data, "cpu", weights_folder=tmp_path), bt.load(os.fsencode(tmp_path / "m.onnx"), "cpu"):
        assert_array_equal(only(pickle.loads(pickle.dumps(model)).run(X)), WEIGHT[:2])


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (b"", "it is empty"),
        (product().SerializeToString()[:-20], "cut short"),
        (b"<html>\n", "HTML"),
        (5, "takes a path"),
    ],
    ids=["empty", "cut", "page", "number"],
)
def test_what_is_no_model_is_named(given, complaint):
    with pytest.raises(bt.InvalidArgument, match=complaint):
        bt.load(given, "cpu")


def test_metadata_is_the_files():
    proto = product()
    assert bt.load(proto, "cpu").metadata == {}
    onnx.helper.set_model_props(proto, {"character": "a\né\n字", "empty": ""})
    assert bt.load(proto, "cpu").metadata == {"character": "a\né\n字", "empty": ""}


def two_heads():
    g = Builder()
    x = g.input("x", ["n", 160])
    hidden = g.MatMul(x, WEIGHT)
    outputs = g.Relu(hidden), g.MatMul(hidden, WEIGHT)
    return g.model(*outputs), outputs


def test_a_run_computes_only_the_outputs_that_it_names(device):
    proto, (near, far) = two_heads()
    model = bt.load(proto, device, tuning="off")
    assert_allclose(only(model.run(X, outputs=[near])), np.maximum(WEIGHT[:2], 0), atol=1e-5)
    launches = model.statistics().launches
    assert list(model.run(X, outputs=[far, near])) == [far, near]
    assert model.statistics().launches - launches > launches
    assert list(model.run_async(X, outputs=[near]).wait().outputs) == [near]
    assert model.statistics().compilations == 2
    with pytest.raises(bt.InvalidArgument, match='no output "logits"'):
        model.run(X, outputs=["logits"])
    with pytest.raises(bt.InvalidArgument, match="is no output"):
        model.run(X, outputs=[near], out={far: np.empty((2, 160), f32)})


def test_chosen_outputs_skip_the_segments_that_they_do_not_need(device):
    g = Builder()
    x = g.input("x", ["n"])
    positions = g.NonZero(x)
    failing = g.Reshape(g.NonZero(positions), [7])
    count = g.ReduceSum(positions, keepdims=0)
    model = bt.load(g.model(failing, count), device)
    feed = {"x": f32([0, 1, 1, 0, 1])}
    with pytest.raises(bt.InvalidArgument, match="reshape"):
        model.run(feed)
    assert only(model.run(feed, outputs=[count])) == 7


def test_a_state_moves_on_whatever_outputs_are_chosen(device):
    graph = bt.Graph("g", device)
    cache = bt.concat([graph.input("past", (1, "past")), graph.input("x", (1, "n"))], 1)
    for name, value in {"present": cache, "total": bt.sum(cache), "most": bt.max(cache)}.items():
        graph.output(name, value)
    graph.build()
    state = graph.state()
    for name, expected in ("total", 3), ("most", 2), ("total", 9):
        assert only(graph.run({"x": f32([[1, 2]])}, outputs=[name], state=state)) == expected
    with pytest.raises(bt.InvalidArgument, match="stays in the state"):
        graph.run({"x": f32([[1]])}, outputs=["present"], state=state)


COUNT_WORKERS = """
import os, sys, numpy as np, baton as bt
graph = bt.Graph("g", "cpu", tuning="off", route="own", threads=int(sys.argv[1]))
x = graph.input("x", ("n", 512))
graph.output("y", x @ graph.input("w", (512, 512)))
graph.build()
ones = np.ones((512, 512), np.float32)
before = len(os.listdir("/proc/self/task"))
for _ in range(10):
    assert (graph.run({"x": ones, "w": ones})["y"].numpy() == 512).all()
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_threads_replaces_the_processs_default():
    def workers(default, threads):
        command = [sys.executable, "-c", COUNT_WORKERS, str(threads)]
        settings = os.environ | {"BATON_THREADS": str(default), "PYTHONPATH": os.pathsep.join(sys.path)}
        return int(subprocess.run(command, env=settings, capture_output=True, check=True).stdout)

    # The background thread may start too.
    assert workers(default=6, threads=1) <= 1
    assert workers(default=1, threads=4) in (3, 4)
    with pytest.raises(bt.InvalidArgument, match="threads is 0"):
        bt.Graph("g", "cpu", threads=0)
