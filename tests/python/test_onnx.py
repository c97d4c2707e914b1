"""ONNX's own cases, and loaded models as Python objects."""

import collections
import concurrent.futures
import multiprocessing
import pickle
import re
from pathlib import Path

import baton as bt
import numpy as np
import onnx
import pytest
from baton import onnx_backend
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs.builder import MANUAL, RANDOM_OPERATORS, documented_operators, operators_in
from packaging.version import Version

OPERATORS = documented_operators()
# Each is a line under "What is refused" in the manual.
OUTSIDE_OUR_DTYPES = r"dtype \w+|not a tensor"
REFUSALS = r"window over 3|optional output|training_mode|opset [1-6] |Scan of opset 8"
# The manual states this count, which is for this release of ONNX.
COUNTED_RELEASE = (1, 24)
# Cases whose expected values don't follow from their models within their tolerances, with the tolerances that do.
BEYOND_THEIR_MODELS = {
    # The model spells out log(1 + 3e-8), which is 0 in ONNX's own evaluator too.
    r"small_log_probability.*expanded": (1e-3, 1e-7),
    # The expected values were rounded to f16 after each step, and are up to two steps off.
    r"attention.*fp16": (2e-3, 1e-7),
    # NumPy's own rounding in f32 left 1.9e-7 where the exact value is 0.
    r"test_dft_inverse(_opset19)?$": (1e-3, 3e-7),
}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def verdict(case, device):
    try:
        prepared = onnx_backend.prepare(case.model, str(device))
        results = [(prepared.run(inputs), outputs) for inputs, outputs in case.data_sets]
    except bt.Unsupported as error:
        if "operator " in str(error) and not operators_in(case.model.graph) <= OPERATORS:
            return "other operator"
        if re.search(OUTSIDE_OUR_DTYPES, str(error)):
            return "other dtype"
        return "refused" if re.search(REFUSALS, str(error)) else f"{case.name}: {error}"
    except bt.Error as error:
        return f"{case.name}: {error}"
    for actual, expected in (pair for got, wanted in results for pair in zip(got, map(as_array, wanted), strict=True)):
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{case.name}: gives {actual.dtype} {actual.shape} for {expected.dtype} {expected.shape}"
        if operators_in(case.model.graph) & RANDOM_OPERATORS:
            return "expects NumPy's random numbers"
        # As ONNX's own runner, which allows bf16 two steps.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        rtol, atol = next(
            (pair for name, pair in BEYOND_THEIR_MODELS.items() if re.search(name, case.name)), (rtol, case.atol)
        )
        if not np.allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True):
            return f"{case.name}: is wrong"
    return "passed"


def test_each_of_onnxs_cases_passes_or_is_refused_by_name(device, node_cases):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(lambda case: verdict(case, device), node_cases))
    assert [line for line in verdicts if ":" in line] == []
    print(collections.Counter(verdicts))
    passed = verdicts.count("passed")
    assert passed > 0.7 * len(verdicts)
    if Version(onnx.__version__).release[:2] == COUNTED_RELEASE:
        assert f"passes {passed:,} of the {len(verdicts):,} node tests" in MANUAL.read_text("utf-8")


def model_of(nodes, inputs, outputs, weights=(), opset=None):
    def ports(side):
        return [helper.make_tensor_value_info(name, *kind) for name, kind in side.items()]

    tensors = [numpy_helper.from_array(array, name) for name, array in dict(weights).items()]
    opsets = opset and [helper.make_opsetid("", opset)]
    return helper.make_model(
        helper.make_graph(nodes, "test", ports(inputs), ports(outputs), tensors), opset_imports=opsets
    )


def test_nearest_resize_of_opset_10_rounds_up_only_on_an_axis_that_shrinks(device):
    ports = [{name: (TensorProto.FLOAT, [None] * 2)} for name in "xy"]
    nodes = [helper.make_node("Resize", ["x", "scales"], ["y"])]
    model = model_of(nodes, *ports, {"scales": np.float32([1.5, 0.6])}, opset=10)
    (y,) = onnx_backend.prepare(model, str(device)).run([np.float32([[1, 2, 3, 4], [5, 6, 7, 8]])])
    assert_array_equal(y, [[1, 3], [1, 3], [5, 7]])


def test_nodes_may_come_in_any_order_but_not_in_a_cycle():
    def run(first_input):
        nodes = [helper.make_node("Neg", ["b"], ["y"]), helper.make_node("Add", ["a", "x"], ["b"])]
        ports = [{name: (TensorProto.FLOAT, [1])} for name in "xy"]
        model = model_of([*nodes, helper.make_node("Abs", [first_input], ["a"])], *ports)
        return onnx_backend.prepare(model, "cpu").run([np.float32([3])])[0]

    assert run("x") == -6
    with pytest.raises(ValueError, match="cycle"):
        run("b")


def test_batch_normalization_takes_a_vector_as_one_channel():
    weights = {name: np.float32([value]) for name, value in {"scale": 2, "bias": 1, "mean": 3, "variance": 4}.items()}
    node = helper.make_node("BatchNormalization", ["x", *weights], ["y"], epsilon=0.0)
    model = model_of([node], *({name: (TensorProto.FLOAT, [2])} for name in "xy"), weights)
    assert_array_equal(onnx_backend.prepare(model, "cpu").run([np.float32([3, 5])])[0], [1, 3])


def test_an_input_that_decides_a_shape_is_a_constant_in_a_larger_graph(tmp_path):
    inputs = {"x": (TensorProto.FLOAT, [3, 4]), "sizes": (TensorProto.INT64, [2])}
    nodes = [helper.make_node("Reshape", list(inputs), ["y"])]
    onnx.save(model_of(nodes, inputs, {"y": (TensorProto.FLOAT, [None] * 2)}), tmp_path / "model.onnx")
    model, graph = bt.load(tmp_path / "model.onnx", "cpu"), bt.Graph("larger", "cpu")
    x = graph.input("x", (3, 4))
    with pytest.raises(bt.Unsupported, match="as a constant"):
        graph.add_graph(model, {"x": x, "sizes": graph.input("sizes", (2,), "i64")})
    assert graph.add_graph(model, {"x": x, "sizes": graph.constant(np.array([2, 6]))})["y"].shape == (2, 6)


@pytest.fixture
def embedding(tmp_path):
    """Its weights are in a second file."""
    nodes = [helper.make_node("Gather", ["table", "ids"], ["rows"], name="lookup")]
    table = np.arange(60000, dtype=np.float32).reshape(-1, 2)
    model = model_of(
        nodes, {"ids": (TensorProto.INT64, ["n"])}, {"rows": (TensorProto.FLOAT, ["n", 2])}, {"table": table}
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


def test_a_model_is_sent_to_another_process_after_its_files_are_gone(embedding):
    model = bt.load(embedding, "cpu")
    for file in embedding.parent.iterdir():
        file.unlink()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply(bt.Graph.run, [model, {"ids": np.array([2])}])["rows"], [[4, 5]])


def test_a_model_that_was_changed_is_not_pickled_as_something_else(embedding):
    edited = bt.load(embedding, "cpu")
    edited.add_barrier()
    with pytest.raises(TypeError, match="only a model"):
        pickle.dumps(edited)


def test_a_bad_index_names_its_node(embedding, device):
    with pytest.raises(ValueError, match='node "lookup": index 30000 is out of range for an axis of size 30000'):
        bt.load(embedding, device).run({"ids": np.array([0, 30000])})


def test_a_model_is_a_part_of_a_larger_graph(embedding, device):
    graph = bt.Graph("larger", device)
    ids = graph.input("ids", ["n"], "i64")
    graph.output("y", bt.sum(graph.add_graph(bt.load(embedding, "cpu"), {"ids": ids + 1})["rows"]))
    graph.build()
    assert_allclose(graph.run({"ids": np.array([0, 1])})["y"], 14)


def test_each_value_of_an_input_that_decides_a_shape_gets_its_own_plan(device):
    inputs = {"x": (TensorProto.FLOAT, [6]), "shape": (TensorProto.INT64, [2])}
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    prepared = onnx_backend.prepare(model_of(nodes, inputs, {"y": (TensorProto.FLOAT, [None, None])}), str(device))
    for shape in (2, 3), (3, 2), (2, 3):
        assert prepared.run([np.zeros(6, np.float32), np.array(shape)])[0].shape == shape


def test_many_small_files_of_weights_hold_no_descriptors(tmp_path):
    weights = {f"w{i}": np.full(300, i, np.float32) for i in range(50)}
    nodes = [helper.make_node("Sum", ["x", *weights], ["y"])]
    model = model_of(nodes, *[{name: (TensorProto.FLOAT, [300])} for name in "xy"], weights)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    before = len(list(Path("/dev/fd").iterdir()))
    loaded = bt.load(tmp_path / "model.onnx", "cpu")
    assert len(list(Path("/dev/fd").iterdir())) - before < 5
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).run({"x": np.zeros(300, np.float32)})["y"], [1225] * 300)
