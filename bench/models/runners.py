"""Baton and its peers, each as an output to check and a way to time runs with their waits."""

import copy
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from networks import Model

Array = np.ndarray[Any, Any]
BUFFERS = 4


@dataclass
class Runner:
    output: Array
    times: Callable[[int], list[float]]
    first_answer: float | None = None
    # The drop in the GPU's free memory, divided by the bytes of the weights and the arena.
    memory_share: float | None = None


def timed(run: Callable[[int], object]) -> Callable[[int], list[float]]:
    def times(count: int) -> list[float]:
        seconds = []
        for i in range(count):
            start = time.perf_counter()
            run(i % BUFFERS)
            seconds.append(time.perf_counter() - start)
        return seconds

    return times


def baton(command: list[str], folder: Path, threads: int, is_on_gpu: bool) -> Runner:
    environment = os.environ | {"BATON_THREADS": str(threads), "BATON_CACHE_DIR": str(folder / "store")}
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)

    def read() -> list[float]:
        assert process.stdout is not None
        if not (line := process.stdout.readline()):
            raise RuntimeError(f"{command[0]} ended with status {process.wait()}")
        return [float(word) for word in line.split()]

    def times(count: int) -> list[float]:
        print(count, file=process.stdin, flush=True)
        return read()

    def free_bytes() -> int:
        return int(torch.cuda.mem_get_info()[0]) if is_on_gpu else 0

    read()
    free_before = free_bytes()
    print(file=process.stdin, flush=True)
    first_answer, planned_bytes = read()
    memory_share = (free_before - free_bytes()) / planned_bytes
    return Runner(np.load(folder / "baton.npy"), times, first_answer, memory_share)


def feeds_of(model: Model) -> list[dict[str, Array]]:
    return [{name: tensor.numpy().copy() for name, tensor in model.inputs.items()} for _ in range(BUFFERS)]


def onnx_runtime(model: Model, folder: Path, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    feeds = feeds_of(model)
    return Runner(session.run(None, feeds[0])[0], timed(lambda i: session.run(None, feeds[i])))


def open_vino(model: Model, folder: Path, threads: int, precision: str) -> Runner:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    # Left to itself it takes one thread a core, which on a small machine is fewer than the others get.
    settings["ENABLE_HYPER_THREADING"] = True
    request = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings).create_infer_request()
    feeds = feeds_of(model)
    output = request.infer(feeds[0])[0]
    return Runner(output, timed(lambda i: request.infer(feeds[i], share_inputs=True, share_outputs=True)))


def torch_graph(model: Model, dtype: torch.dtype, compile_mode: str | None = None) -> Runner:
    """PyTorch as a CUDA graph, on its best layout, with the inputs already where the graph reads them."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    module: Any = copy.deepcopy(model.faster_module or model.module)
    module = module.to("cuda", dtype, memory_format=torch.channels_last)
    inputs = [tensor.to("cuda", dtype if tensor.is_floating_point() else None) for tensor in model.inputs.values()]
    inputs = [x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs]
    if compile_mode:
        torch.compiler.reset()  # Or a second batch size of one model would be compiled as a dynamic one.
        module = torch.compile(module, options=torch._inductor.list_mode_options(compile_mode) | {"freezing": True})
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                module(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            output = module(*inputs)

    def run(_: int, keep: object = (module, inputs, output)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    run(0)
    return Runner(output.float().cpu().numpy(), timed(run))
