"""Baton as a provider inside ONNX Runtime, held against ONNX Runtime alone."""

import collections
import concurrent.futures
import os
import re
import signal
import subprocess
import sys

import baton as bt
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from baton import onnxruntime_ep as ep
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from onnx_graphs import cuts, decoders
from onnx_graphs.builder import Builder, as_list, tensor_type

f32, i64 = np.float32, np.int64
CPU = "CPUExecutionProvider"
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module", autouse=True)
def registered():
    try:
        ep.register()
    except bt.Unsupported as error:
        pytest.skip(str(error))


def normal(*shape):
    return RANDOM.normal(size=shape).astype(f32)


def model_of(write, shape=("n", 64), dtype=f32, opset=21):
    g = Builder(opset)
    return g.model(*as_list(write(g, g.input("x", shape, dtype))))


def session_of(model, pool=1, log_level=3, **options):
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = pool
    settings.log_severity_level = log_level
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    providers = [(ep.get_ep_name(), {"device": "cpu", "take_all": 1, "threads": pool} | options), CPU]
    return ort.InferenceSession(source, settings, providers, enable_fallback=False)


def operators_on(provider, session):
    """The operators of each of the provider's partitions, in subgraphs too."""
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == provider]
    return sorted(sorted(node.op_type for node in part.get_nodes()) for part in parts)


def left_over(session):
    return [op for part in operators_on(CPU, session) for op in part]


def expect_agreement(session, model, *inputs, tolerance=1e-4):
    peer = ort.InferenceSession(model.SerializeToString(), providers=[CPU])
    for x in inputs:
        for actual, expected in zip(session.run(None, {"x": x}), peer.run(None, {"x": x}), strict=True):
            assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def layer(g, x):
    return g.Tanh(g.MatMul(x, normal(64, 64) / 8))


def unknown_to_baton(g, x):
    """The identity, on whole numbers."""
    return g.cast(g.Cast(g.cast(g.Round(x), np.int32), to=TensorProto.STRING), f32)


def test_a_whole_model_is_one_partition_that_takes_any_sizes(device):
    model = model_of(lambda g, x: [hidden := layer(g, x), g.ArgMax(layer(g, hidden), axis=1), g.Shape(x)])
    session = session_of(model, device=device)
    assert len(operators_on(ep.get_ep_name(), session)) == 1
    assert left_over(session) == []
    expect_agreement(session, model, *(normal(rows, 64) for rows in (3, 1, 0, 70, 3)))


@pytest.mark.parametrize(
    ("write", "shape"),
    [
        pytest.param(lambda g, x: [x, y := g.Neg(x), y, g.constant(f32([3]))], [2], id="outputs that alias"),
        pytest.param(lambda g, x: g.Neg(x), None, id="no rank"),
        pytest.param(lambda g, x: g.Concat(g.Unsqueeze(x, [0]), f32([]), axis=0), [], id="a scalar and no elements"),
    ],
)
def test_unusual_ports(write, shape):
    model = model_of(write, shape)
    session = session_of(model)
    assert left_over(session) == []
    expect_agreement(session, model, np.full(shape or (), 2, f32))


def test_no_path_leaves_a_partition_and_comes_back(device):
    def write(g, x):
        before = layer(g, x)
        return g.Add(layer(g, unknown_to_baton(g, g.Abs(x))), before)

    model = model_of(write)
    session = session_of(model, device=device)
    assert operators_on(ep.get_ep_name(), session) == [
        ["Abs", "Cast", "MatMul", "Round", "Tanh"],
        ["Add", "MatMul", "Tanh"],
    ]
    expect_agreement(session, model, normal(5, 64))


def test_a_partition_that_is_too_small_to_gain_stays_with_onnx_runtime():
    model = model_of(lambda g, x: g.MatMul(unknown_to_baton(g, x), normal(64, 2048)))
    session = session_of(model, take_all=0)
    assert operators_on(ep.get_ep_name(), session) == [["MatMul"]]
    expect_agreement(session, model, normal(5, 64))


def test_weights_are_dequantised_in_the_partition_that_multiplies_by_them():
    def write(g, x):
        weights = g.DequantizeLinear(RANDOM.integers(-99, 99, (64, 8), np.int8), f32(0.01))
        return g.MatMul(unknown_to_baton(g, x), weights)

    assert ["DequantizeLinear", "MatMul"] in operators_on(ep.get_ep_name(), session_of(model_of(write)))


def without_rank(g, x):
    return g.Reshape(x, g.Compress(g.Shape(x), g.Greater(g.Shape(x), i64(0))))


def resized_integers(g, x):
    sizes = g.Mul(g.Shape(x), i64([1, 1, 2, 2]))
    return g.Resize(g.cast(x, np.int32), None, None, sizes, mode="linear")


REFUSED = {
    "a dtype, with computed sizes": ("Resize", resized_integers),
    "the same at an unknown rank": ("Resize", lambda g, x: resized_integers(g, without_rank(g, x))),
    "an attribute's value": ("LpPool", lambda g, x: g.LpPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)),
    "an optional output": ("MaxPool", lambda g, x: g.MaxPool(g.Unsqueeze(x, [2]), kernel_shape=[1, 2, 2], outputs=2)),
    "an operator": ("Inverse", lambda g, x: g.contrib("Inverse", g.Add(x, 9 * np.eye(5, dtype=f32)))),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_baton_refuses_stays_with_onnx_runtime(case):
    operator, write = REFUSED[case]
    model = model_of(lambda g, x: write(g, g.Abs(x)), ("n", 2, 5, 5))
    x = 3 * normal(2, 2, 5, 5)
    with pytest.raises(bt.Unsupported):
        bt.load(model.SerializeToString(), "cpu").run({"x": x})
    session = session_of(model)
    assert left_over(session) == [operator]
    expect_agreement(session, model, x)


@pytest.mark.parametrize("name", cuts.MODELS)
def test_control_flow_and_shapes_from_data_run_in_one_partition(name, device):
    model = cuts.model_of(cuts.MODELS[name])
    session = session_of(model, device=device)
    assert left_over(session) == []
    expect_agreement(session, model, f32([1]), f32([-1, -2]), normal(9), normal(40))


@pytest.mark.parametrize("form", ["multi_head", "grouped"])
def test_the_defaults_that_onnx_runtime_gives_its_own_attentions_are_taken(form):
    assert left_over(session_of(decoders.decoder(decoders.FORMS[form]))) == []


def test_a_branch_that_baton_cannot_take_whole_keeps_its_partitions():
    def write(g, x):
        weights = g.constant(normal(64, 64))
        is_positive = g.Greater(g.ReduceSum(x, keepdims=0), f32(0))
        return g.branch(is_positive, lambda: g.MatMul(unknown_to_baton(g, x), weights), lambda: g.MatMul(x, weights))

    model = model_of(write)
    session = session_of(model)
    assert "If" in left_over(session)
    assert "MatMul" not in left_over(session)
    expect_agreement(session, model, abs(normal(2, 64)), -abs(normal(3, 64)))


def test_a_sequence_never_passes_between_the_two():
    g = Builder(21)
    parts = g.SplitToSequence(layer(g, g.input("x", [2, 64])))
    model = g.model(parts, g.Neg(g.SequenceAt(parts, i64(1))))
    session = session_of(model)
    assert left_over(session) == ["SequenceAt", "SplitToSequence"]
    expect_agreement(session, model, normal(2, 64))


def test_the_body_of_a_sequence_map_that_onnx_runtime_keeps_gets_no_partition():
    def write(g, x):
        return g.SequenceMap(g.SplitToSequence(x), body=g.subgraph(lambda row: layer(g, row), f32))

    model = model_of(write, [2, 64])
    expect_agreement(session_of(model), model, normal(2, 64))


def test_external_weights_may_be_deleted_once_the_session_exists(tmp_path):
    def write(g, x):
        weights = g.constant(normal(64, 512))
        is_positive = g.Greater(g.ReduceSum(x, keepdims=0), f32(0))
        return g.MatMul(x, weights), g.branch(is_positive, lambda: g.Gemm(x, weights), lambda: g.Abs(x))

    model = model_of(write)
    saved = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(saved, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    session = session_of(tmp_path / "model.onnx")
    assert left_over(session) == []
    (tmp_path / "weights").write_bytes(b"")
    expect_agreement(session, model, abs(normal(2, 64)), -abs(normal(2, 64)))


def test_4_bit_weights_are_taken():
    def write(g, x):
        codes = RANDOM.integers(-8, 8, 64 * 3)
        g.initializers.append(helper.make_tensor("codes", TensorProto.INT4, [64, 3], codes))
        return g.MatMul(x, g.DequantizeLinear("codes", f32([0.1, 0.2, 0.3]), axis=1))

    model = model_of(write)
    session = session_of(model)
    assert left_over(session) == []
    x = normal(2, 64)
    assert_array_equal(
        session.run(None, {"x": x})[0], *bt.load(model.SerializeToString(), "cpu").run({"x": x}).values()
    )


def test_a_run_may_replace_an_initializer_that_is_also_an_input():
    g = Builder(21)
    x, scale = g.input("x", ["n"]), g.constant(f32([2]))
    g.input(scale, [1])
    session = session_of(g.model(g.Mul(x, scale)))
    assert left_over(session) == []
    assert session.run(None, {"x": f32([3])})[0] == 6
    assert session.run(None, {"x": f32([3]), scale: f32([5])})[0] == 15


def test_a_wrong_declared_shape_between_partitions_does_no_harm():
    g = Builder(21)
    between = unknown_to_baton(g, g.input("x", ["n", 64]))
    model = g.model(layer(g, between))
    model.graph.value_info.append(helper.make_value_info(between, tensor_type(f32, [1, 64])))
    expect_agreement(session_of(model), model, normal(1, 64), normal(4, 64))


def test_an_output_may_be_bound_to_the_memory_of_an_input():
    weights = normal(64, 64)
    session = session_of(model_of(lambda g, x: g.MatMul(x, weights)))
    x = normal(64, 64)
    expected = x @ weights
    binding, value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, value)
    session.run_with_iobinding(binding)
    assert_allclose(value.numpy(), expected, 1e-4, 1e-4)


def test_threads_share_a_session_from_its_first_run(device):
    model = model_of(lambda g, x: layer(g, unknown_to_baton(g, g.Abs(x))))
    session = session_of(model, pool=2, device=device)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: expect_agreement(session, model, x), [normal(1 + i % 9, 64) for i in range(40)]))


def test_an_error_in_a_run_is_onnx_runtimes_and_the_session_goes_on():
    session = session_of(model_of(lambda g, x: g.Gather(f32([5, 6, 7]), x), ["n"], i64))
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument, match=r"index 9 .* out of range"):
        session.run(None, {"x": i64([9])})
    assert session.run(None, {"x": i64([2])})[0] == 7


@pytest.mark.parametrize(("shape", "write"), [(None, lambda g, x: g.Neg(x)), (["n"], lambda g, x: g.Expand(i64(1), x))])
def test_a_run_with_too_many_axes_goes_back_to_onnx_runtime(shape, write):
    model, x = model_of(write, shape, i64), np.ones(13 if shape else [1] * 13, i64)
    session = session_of(model)
    assert left_over(session) == []
    session.disable_fallback()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.EPFail, match="13 axes are too many"):
        session.run(None, {"x": x})
    session.enable_fallback()
    assert session.run(None, {"x": x})[0].shape == (1,) * 13


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"precison": "f16"}, 'no option "precison"'),
        ({"precision": "f8"}, "f8"),
        ({"tuning": "always"}, "always"),
        ({"threads": "0"}, "from 1 to"),
        ({"device": "cuda:99"}, "no .*cuda"),
    ],
)
def test_a_bad_option_is_named(option, message):
    with pytest.raises(Exception, match=message):
        session_of(model_of(layer), **option)


def test_the_precision_is_that_of_a_loaded_model(device):
    model, feed = model_of(lambda g, x: layer(g, layer(g, x))), {"x": normal(64, 64)}
    options = {"precision": "bf16", "tuning": "off", "threads": 1}
    (narrow,) = session_of(model, device=device, **options).run(None, feed)
    assert_array_equal(narrow, *bt.load(model.SerializeToString(), device, **options).run(feed).values())


@pytest.mark.parametrize(
    ("pool", "options", "expected"),
    [(1, {}, "in f32 with 1 thread"), (3, {}, "in f32 with 3 threads"), (1, {"threads": 2}, "in f32 with 2 threads")],
)
def test_it_keeps_to_the_sessions_threads(pool, options, expected, tmp_path):
    onnx.save(model_of(layer), tmp_path / "model.onnx")
    script = f"""if True:
        import numpy as np, onnxruntime as ort
        from baton import onnxruntime_ep as ep
        settings = ort.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = {pool}, 1
        providers = [(ep.register(), {dict(device="cpu", take_all=1, **options)})]
        ort.InferenceSession("model.onnx", settings, providers).run(None, dict(x=np.ones((1, 64), np.float32)))
    """
    command, paths = [sys.executable, "-c", script], os.pathsep.join(map(os.path.abspath, sys.path))
    settings = os.environ | {"BATON_THREADS": "8", "PYTHONPATH": paths}

    def log():
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True, check=True).stderr

    # On a busy machine, a thread of the pool may come too late to be counted.
    assert any(re.findall("runs on cpu (.*)", log()) == [expected] for _ in range(3))


def test_ctrl_c_stays_a_keyboard_interrupt():
    def write(g, x):
        body = g.loop_body(lambda _, go_on, y: (go_on, g.Tanh(y)), f32)
        return g.Loop(g.Squeeze(g.cast(x, i64)), np.True_, x, body=body)

    session = session_of(model_of(write, [1]))
    session.run(None, {"x": f32([1])})
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        while True:
            session.run(None, {"x": f32([50_000])})
    signal.signal(signal.SIGALRM, previous)


def node_verdict(case):
    """ONNX Runtime fills in attributes' defaults and hands over every dtype, which a file alone does not show."""
    ((inputs, _),) = case.data_sets[:1]
    feed = {port.name: value for port, value in zip(case.model.graph.input, inputs, strict=True)}
    case.model.ir_version = min(case.model.ir_version, 10)
    try:
        settings = ort.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        ort.InferenceSession(case.model.SerializeToString(), settings, [CPU]).run(None, feed)
    except Exception:  # Its errors share no other base class.
        return "not for ONNX Runtime"
    try:
        loaded = bt.load(case.model.SerializeToString(), "cpu")
        results = loaded.run(feed)
    except bt.Error:
        results = None
    session = session_of(case.model, log_level=4)
    outputs = session.run(None, feed)
    if results is None:
        return "left"
    if left_over(session):
        return f"{case.name}: leaves {left_over(session)}"
    if not re.search("random|bernoulli|multinomial|dropout", case.name):
        for port, actual in zip(loaded.outputs, outputs, strict=True):
            assert_allclose(actual, results[port.name].numpy(), 2e-3, 1e-6, err_msg=case.name, strict=True)
    return "taken"


def test_of_onnxs_own_cases_it_takes_those_that_baton_runs(node_cases):
    stride = int(os.environ.get("BATON_TEST_CASE_STRIDE", "5"))
    verdicts = collections.Counter(map(node_verdict, node_cases[::stride]))
    print(verdicts)
    assert [line for line in verdicts if ":" in line] == []
    assert verdicts["taken"] > 5 * verdicts["left"] > 0
