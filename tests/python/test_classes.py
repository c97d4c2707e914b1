"""The five classes, kernels, tasks and logs, as Python sees them."""

import asyncio
import json
import logging
import signal
import subprocess
import sys
import threading
import time

import baton as bt
import numpy as np
import pytest
from numpy.testing import assert_array_equal

ONES = np.ones((4, 4), np.float32)


@pytest.mark.parametrize("value", [True, False])
def test_a_misspelt_option_is_refused_whatever_its_value(value):
    with pytest.raises(bt.InvalidArgument, match="fuze"):
        bt.Graph("g", passes={"fuze": value})
    with pytest.raises(bt.InvalidArgument, match="pined"):
        bt.MemoryAdvisor().best_mode(pined=value)
    with pytest.raises(TypeError, match="takes no keyword argument 'out'"):
        bt.map(lambda x: bt.relu(x, out=ONES), ONES)


def test_a_linear_layer_keeps_its_own_precision_in_a_narrow_graph():
    x = np.full((64, 64), 1 + 2**-12, np.float32)
    graph = bt.Graph("g", precision="bf16")
    graph.output("y", bt.linear(graph.input("x", x.shape), graph.constant(np.eye(64, dtype="f")), precision="f32"))
    graph.build()
    assert_array_equal(graph.run({"x": x})["y"].numpy(), x)
    assert graph.explain().passes["autocast"] == 0
    with pytest.raises(bt.InvalidArgument, match="f17"):
        bt.linear(x, x, precision="f17")


def test_explain_names_routes_that_can_be_asked_for():
    why = bt.explain(bt.matmul, ONES, ONES)
    assert why.chosen in repr(why)
    assert json.loads(why.to_json())["chosen"] == why.chosen
    assert repr(why.candidates[0]).startswith("Candidate(name=")
    assert_array_equal(bt.matmul(ONES, ONES, route=why.candidates[1].name), 4 * ONES)
    with pytest.raises(NotImplementedError, match="no route"):
        bt.matmul(ONES, ONES, route="none such")


def test_an_orchestrator_counts_its_calls_until_it_is_closed(device):
    out = np.zeros((3, 3, 1), np.float32)
    with bt.Orchestrator(device) as orchestrator:
        orchestrator.conv2d(ONES[..., None], ONES[None, :2, :2, None], out, layout="channels_last")
        assert orchestrator.metrics().by_op["conv2d"].calls == 1
    assert (out == 4).all()
    with pytest.raises(ValueError, match="closed"):
        orchestrator.relu(ONES)


def test_capabilities_are_values(device):
    assert len({device.capabilities, bt.Device(str(device)).capabilities}) == 1
    assert device.capabilities.family in repr(device.capabilities)
    assert str(bt.devices()[-1]) == "cpu"


def test_advised_and_registered_memory_is_shared_with_the_host(device):
    advisor = bt.MemoryAdvisor(device)
    shared = advisor.allocate(16, mapped=True, zeroed=True).view("f32")
    assert shared.storage_mode == advisor.best_mode("streaming") == "shared"
    own = np.float32([1, 2, 3, 4])
    bt.add(advisor.register_host(own), shared + 1, out=shared)
    assert_array_equal(np.asarray(shared), own + 1)


def test_a_task_can_be_awaited_or_cancelled(device):
    a, c = bt.full((64, 64), 1, "f16", device), bt.full((64, 64), 0, "f32", device)
    token = bt.CancelToken()

    async def multiply():
        return await cores.matmul_async(a.data_ptr(), a.data_ptr(), c.data_ptr(), 64, 64, 64, beta=1, cancel=token)

    with bt.TensorCores(device) as cores:
        assert asyncio.run(multiply()).microseconds > 0
        token.cancel()
        assert asyncio.run(multiply()).cancelled
    assert (c.numpy() == 64).all()


def test_a_graph_fuses_a_map_and_takes_new_sizes(device):
    graph = bt.Graph("block", device)
    x = graph.input("x", ("tokens", 4))
    graph.output("y", bt.map(lambda p, q: bt.relu(p - 5) * 2 + q, x @ graph.constant(ONES), x))
    graph.build()
    for tokens in 1, 3:
        assert (np.asarray(graph.run({"x": np.full((tokens, 4), 2, np.float32)})["y"]) == 8).all()
    assert len(graph.explain({"x": ONES}).steps) == 1
    assert "matmul" in repr(graph.profile({"x": ONES}))
    assert graph.inputs[0].shape == ["tokens", 4]
    assert "x: f32 [tokens, 4]" in repr(graph)
    with pytest.raises(TypeError, match=r"takes x: f32 \[tokens, 4\], but got f64"):
        graph.run({"x": np.ones((1, 4))})


def test_a_kernel_runs_between_a_fill_and_a_copy(device):
    def add(group):
        group.array(0, 4)[group.index[0]] += group.array(1)

    source = "__global__ void add(float* x, float y) { x[blockIdx.x] += y; }"
    kernel = bt.Kernel.from_function(add, 2) if str(device) == "cpu" else bt.Kernel(device, "add", source)
    result = bt.empty(4, device=device)
    graph = bt.Graph("steps", device)
    scratch = graph.scratch(4)
    graph.add_fill(scratch, 0, 16)
    node = graph.add_kernel(kernel, 4, 1, [bt.writes(scratch), bt.parameter("y", 1.0)])
    graph.add_copy(scratch, result, 16)
    graph.build()
    graph.run_async(parameters={"y": 2.5}).wait(timeout=60)
    assert_array_equal(result.numpy(), [2.5] * 4)
    assert graph.find_node(node).kind == "kernel"


def test_what_a_kernel_raises_the_launch_raises():
    with pytest.raises(ZeroDivisionError):
        bt.Kernel.from_function(lambda group: 1 / 0, 0).launch(8, 1, [])


def test_after_a_kernel_fails_the_gpu_is_said_to_be_lost_and_the_cpu_works(device):
    if str(device) == "cpu":
        pytest.skip("only a GPU can be lost")
    program = """if True:
        import baton as bt, pytest
        gpu = bt.Device("cuda")
        x = bt.empty(4, device=gpu)
        with pytest.raises(bt.DeviceError, match="device is lost"):
            bt.Kernel(gpu, "stop", "__global__ void stop(float*) { __trap(); }").launch(1, 1, [bt.writes(x)])
            x.numpy()
        with pytest.raises(bt.DeviceError, match="device is lost"):
            bt.relu(x).numpy()
        assert bt.relu(bt.empty(4, device="cpu")).numpy().shape == (4,)
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_logs_go_to_logging(caplog):
    graph = bt.Graph("quiet", "cpu", logger=logging.getLogger("mine"))
    graph.output("y", -graph.input("x", [1]))
    with caplog.at_level(logging.DEBUG):
        graph.build()
    assert any(record.name == "mine" and "compiled 1" in record.message for record in caplog.records)


@pytest.fixture(scope="module")
def long_graph():
    """It runs for some seconds on any CPU."""
    graph = bt.Graph("long", "cpu", tuning="off")
    x = graph.input("x", (1024, 1024))
    for _ in range(2000):
        x = x @ x
    graph.output("y", x)
    graph.build()
    return graph


@pytest.fixture
def interruptible():
    """A shell starts a background job with SIGINT ignored, and Python then installs no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_from_another_thread_stops_a_long_run(long_graph):
    """The other thread only gets to send it because the run has let go of the GIL."""
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        long_graph.run({"x": np.zeros((1024, 1024), np.float32)})
    assert time.monotonic() - start < 5
    assert long_graph.statistics().failures == 1
