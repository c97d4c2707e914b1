"""A process can always fork and exit. Each test is a program of its own, which must end silently with status 0."""

import os
import subprocess
import sys
import textwrap

import onnx
import pytest

PRELUDE = """
import baton as bt
import asyncio, logging, os, signal, threading, time, warnings
import numpy as np
warnings.simplefilter("ignore", DeprecationWarning)  # From 3.12, Python warns of each fork beside a thread.

def chain(width=64, layers=4, rows="n", **options):
    graph = bt.Graph("chain", "cpu", **options)
    y = graph.input("x", (rows, width))
    for _ in range(layers):
        y = bt.relu(y @ graph.constant(np.eye(width, dtype="f")))
    graph.output("y", y)
    graph.build()
    return graph

def is_right(graph, rows):
    return (graph.run({"x": np.ones((rows, 64), "f")})["y"].numpy() == 1).all()

def graph_of(body):
    graph = bt.Graph("kernel", "cpu")
    graph.add_kernel(bt.Kernel.from_function(lambda group: body(), 1), 1, 1, [bt.writes(np.zeros(1, "f"))])
    graph.build()
    return graph

def holds_in_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0
"""


def run(program, before=""):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    source = textwrap.dedent(before) + PRELUDE + textwrap.dedent(program)
    ended = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, timeout=120, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def test_fork_returns_while_the_tuner_logs(tmp_path):
    run(f"""
        os.environ["BATON_CACHE_DIR"] = {str(tmp_path)!r}
        logged_in_background = threading.Event()
        class Handler(logging.Handler):
            def emit(self, record):
                if threading.current_thread() is not threading.main_thread():
                    logged_in_background.set()
        logging.getLogger("baton").addHandler(Handler())
        logging.getLogger("baton").setLevel(logging.DEBUG)
        graph = chain(rows=256)  # With a free axis, only one route could read the weights, and nothing would be tuned.
        while not logged_in_background.is_set():
            for _ in range(200):
                assert is_right(graph, 256)
            assert holds_in_child(lambda: True)
        assert holds_in_child(lambda: is_right(graph, 256))
    """)


def test_a_child_runs_a_graph_that_another_thread_was_running_at_new_shapes():
    run("""
        graph = chain()
        def serve():
            while True:
                for rows in range(1, 300):
                    is_right(graph, rows)
        threading.Thread(target=serve, daemon=True).start()
        assert all(holds_in_child(lambda: is_right(graph, 333)) for _ in range(20))
    """)


def test_a_task_that_is_pending_at_a_fork_fails_in_the_child_and_ends_in_the_parent():
    run("""
        began, may_end, parent = threading.Event(), threading.Event(), os.getpid()
        graph = graph_of(lambda: os.getpid() == parent and (began.set(), may_end.wait()))
        tasks = [graph.run_async(), graph.run_async()]
        began.wait()
        def check():
            for task in tasks:
                try:
                    task.wait()
                    return False
                except bt.Error as error:
                    assert "forked" in str(error)
            graph.run_async().wait()
            graph.close()
            return True
        assert holds_in_child(check)
        may_end.set()
        assert not any(task.wait().cancelled for task in tasks)
    """)


def test_exit_after_an_awaited_run_timed_out():
    assert "timed out" in run("""
        graph = graph_of(lambda: time.sleep(0.2))
        async def main():
            try:
                await asyncio.wait_for(graph.run_async(), 0.001)
            except TimeoutError:
                print("timed out")
        asyncio.run(main())
    """)


def test_exit_with_queued_tasks_that_have_callbacks_or_raise():
    run("""
        graph, failing = chain(256), graph_of(lambda: 1 / 0)
        for _ in range(50):
            graph.run_async({"x": np.ones((256, 256), "f")}).on_done(lambda task: None)
            failing.run_async().on_done(lambda task: None)
    """)


@pytest.mark.parametrize("stuck", ["threading.Event().wait()", "[time.sleep(0.001) for _ in iter(int, 1)]"])
def test_exit_while_a_callback_never_returns(stuck):
    run(f"""
        has_callback, began = threading.Event(), threading.Event()
        graph = graph_of(has_callback.wait)
        graph.run_async().on_done(lambda task: (began.set(), {stuck}))
        has_callback.set()
        began.wait()
    """)


def test_exit_while_daemon_threads_are_in_calls():
    run("""
        graph, kernel, began = chain(), graph_of(lambda: None), threading.Barrier(4)
        def repeat(call):
            began.wait()
            for rows in range(1, 10**9):
                try:
                    call(rows % 500 + 1)
                except bt.Error as error:
                    assert "exits" in str(error)
        calls = lambda n: bt.relu(np.ones(n)), lambda n: is_right(graph, n), lambda n: kernel.run_async().wait()
        for call in calls:
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        began.wait()
        time.sleep(0.1)
    """)


def test_an_exit_function_that_was_registered_before_the_import_can_use_callbacks():
    program = """
        async def at_exit():
            await graph_of(lambda: print("ran")).run_async()
    """
    assert run(program, before="import atexit; atexit.register(lambda: asyncio.run(at_exit()))") == "ran\n"


def test_a_model_loads_after_a_subinterpreter_has_existed(tmp_path):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    )
    onnx.save(model, tmp_path / "model.onnx")
    run(f"""
        import {module} as interpreters
        interpreters.destroy(interpreters.create())
        with bt.load({str(tmp_path / "model.onnx")!r}, "cpu") as model:
            assert model.run({{"x": np.ones(1, "f")}})["y"].numpy() == -1
    """)


def test_a_kernel_that_waits_for_a_later_run_of_its_graph_gets_an_error():
    assert "can't wait for a later task" in run("""
        signal.alarm(60)
        is_first = iter([True, False])
        graph = graph_of(lambda: next(is_first) and graph.run_async().wait())
        try:
            graph.run_async().wait()
        except bt.Error as error:
            print(error)
    """)


def test_a_kernel_that_waits_so_on_a_thread_of_the_pool_gets_the_error_too():
    program = """
        signal.alarm(60)
        both_run = threading.Barrier(2)
        has_waited = threading.Event()

        def body(group):
            if has_waited.is_set():
                return
            both_run.wait()
            if group.index[0] == 1:
                has_waited.set()
                graph.run_async().wait()

        graph = bt.Graph("kernel", "cpu")
        graph.add_kernel(bt.Kernel.from_function(body, 1), 2, 1, [bt.writes(np.zeros(1, "f"))])
        graph.build()
        try:
            graph.run_async().wait()
        except bt.Error as error:
            print(error)
    """
    assert "can't wait for a later task" in run(program, before="import os; os.environ['BATON_THREADS'] = '2'")


WAITS = {
    "wait": "later.wait()",
    "poll": "while not later.is_done(): pass",
    "event": "event = threading.Event(); later.on_done(lambda task: event.set()); event.wait()",
    "await": "asyncio.run(asyncio.wait_for(later, None))",
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS.keys())
def test_a_callback_can_wait_for_a_later_task(wait):
    run(f"""
        signal.alarm(60)
        has_callbacks, returned = threading.Event(), threading.Semaphore(0)
        graph = graph_of(has_callbacks.wait)
        def follow(task):
            later = graph.run_async()
            {wait}
            returned.release()
        for _ in range(10):
            graph.run_async().on_done(follow)
        has_callbacks.set()
        for _ in range(10):
            returned.acquire()
        assert graph.statistics().runs == 20
    """)
