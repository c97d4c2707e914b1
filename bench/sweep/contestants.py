"""Baton and its peer on one workload: their results, and their times."""

import argparse
import copy
import functools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baton as bt
import torch
from workload import Workload

sys.path.append(str(Path(__file__).parents[1] / "cuda"))
from timing import Graphs

# The seconds that Baton may take to compile the kernels that replace its standby ones.
LONGEST_COMPILE = 20

# Inductor's options for each mode of `torch.compile`, less its own CUDA graphs, since the timing makes those.
COMPILE_MODES = {"default": {}, "max-autotune": {"max_autotune": True, "coordinate_descent_tuning": True}}


def compiled(module: Any, inputs: list[torch.Tensor], mode: str) -> Any:
    """With frozen weights, and ready to run."""
    torch.backends.cudnn.benchmark = True
    # The models share code, which Dynamo would soon compile for any sizes, and then not at all.
    torch._dynamo.config.recompile_limit = 64
    made = torch.compile(copy.deepcopy(module), dynamic=False, options={"freezing": True} | COMPILE_MODES[mode])
    made(*inputs)
    return made


class Pair:
    """Making one does the slow work of exporting, compiling and tuning. `microseconds` needs the device to itself."""

    def __init__(self, workload: Workload, flags: argparse.Namespace, dtype: torch.dtype) -> None:
        self.flags = flags
        self.module, self.inputs = workload.build(flags.device, dtype)
        self.file = workload.export(self.module, self.inputs)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.onnx").write_bytes(self.file)
            self.model = bt.load(Path(folder, "model.onnx"), flags.device, tuning=flags.tuning)
            self.feeds = {f"x{i}": bt.asarray(x) for i, x in enumerate(self.inputs)}
            expected = copy.deepcopy(self.module).float()(*(x.float() for x in self.inputs))
            self.output = torch.full(expected.shape, torch.nan, dtype=dtype, device=flags.device)
            self.out = {"y": bt.asarray(self.output)}
            if self.output.is_cuda:
                torch.cuda.synchronize()
            self.model.run(self.feeds, out=self.out)
        self.error = float((self.output.float() - expected).norm() / expected.norm())

    def microseconds(self) -> dict[str, float]:
        """The medians of rounds in shuffled order. Baton's is "own". The best of the others is the peer."""
        raise NotImplementedError


class OnCpu(Pair):
    """Against ONNX Runtime, in f32, on one thread if BATON_THREADS is 1. Both allocate their outputs."""

    def __init__(self, workload: Workload, flags: argparse.Namespace) -> None:
        import onnxruntime

        super().__init__(workload, flags, torch.float32)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = flags.threads
        self.session = onnxruntime.InferenceSession(self.file, options, providers=["CPUExecutionProvider"])

    def microseconds(self) -> dict[str, float]:
        def once(call: Callable[[], object]) -> float:
            start = time.perf_counter()
            call()
            return (time.perf_counter() - start) * 1e6

        arrays = {name: x.numpy() for name, x in zip(self.feeds, self.inputs, strict=True)}
        calls: dict[str, Callable[[], object]] = {
            "own": lambda: self.model.run(arrays),
            "peer": lambda: self.session.run(None, arrays),
        }
        times: dict[str, list[float]] = {side: [] for side in calls}
        for _ in range(self.flags.rounds):
            for side in random.sample(list(calls), len(calls)):
                times[side].append(statistics.median(once(calls[side]) for _ in range(3)))
        return {side: statistics.median(values) for side, values in times.items()}


class OnGpu(Pair):
    """Against PyTorch, in f16, with both sides in CUDA graphs. PyTorch gets the better of two layouts."""

    def __init__(self, workload: Workload, flags: argparse.Namespace, is_model: bool) -> None:
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = False
        super().__init__(workload, flags, torch.float16)
        self.calls = 1 if is_model else 10
        self.peers: dict[str, tuple[Any, list[torch.Tensor]]] = {"eager": (self.module, self.inputs)}
        if self.inputs[0].dim() == 4:
            last = copy.deepcopy(self.module).to(memory_format=torch.channels_last)
            given = [x.contiguous(memory_format=torch.channels_last) for x in self.inputs] if is_model else self.inputs
            self.peers["eager, channels last"] = last, given
        module, given = list(self.peers.values())[-1]
        for mode in flags.compile if is_model else []:
            self.peers[f"compiled, {mode}"] = compiled(module, given, mode), given
        self.stream = bt.Stream.wrap(self.out["y"].device, torch.cuda.current_stream().cuda_stream)
        deadline = time.monotonic() + LONGEST_COMPILE
        while self.uses_standby() and time.monotonic() < deadline:
            self.run()
            time.sleep(0.05)

    def run(self) -> None:
        self.model.run(self.feeds, out=self.out, stream=self.stream)

    def uses_standby(self) -> bool:
        return any(",any" in step.route.chosen for step in self.model.explain(self.feeds).steps)

    def microseconds(self) -> dict[str, float]:
        def run_peer(module: Any, inputs: list[torch.Tensor]) -> None:
            # An operator that gives a view has done no work until that is laid out as Baton's output is.
            module(*inputs).contiguous()

        torch.backends.cudnn.benchmark = True
        for _ in range(20):
            self.run()
        graphs = Graphs(self.calls)
        peers = {name: functools.partial(run_peer, *arguments) for name, arguments in self.peers.items()}
        for name, call in ({"own": self.run} | peers).items():
            call()
            torch.cuda.synchronize()
            graphs.add(name, call)
        return graphs.microseconds(self.flags.rounds)
