"""The host's time for a small op on PyTorch's CUDA tensors, beside PyTorch's own op and Baton's on wrapped tensors."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import baton as bt
import torch

CALLS, ROUNDS = 500, 15


def microseconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS * 1e6


def compare(name: str, arity: int) -> None:
    tensors = [torch.randn(128, 128, dtype=torch.float16, device="cuda") for _ in range(arity)]
    wrapped = [bt.asarray(tensor) for tensor in tensors]
    theirs, ours, stream = getattr(torch, name), getattr(bt, name), torch.cuda.current_stream()
    calls: dict[str, Callable[[], Any]] = {
        "PyTorch": lambda: theirs(*tensors),
        "PyTorch, waiting": lambda: (theirs(*tensors), stream.synchronize()),
        "Baton on PyTorch's tensors": lambda: ours(*tensors),
        "Baton on wrapped tensors": lambda: ours(*wrapped),
    }
    rounds = [{label: microseconds(call) for label, call in calls.items()} for _ in range(ROUNDS)]
    print(name + ":", "; ".join(f"{label} {statistics.median(r[label] for r in rounds):.1f} µs" for label in calls))


if __name__ == "__main__":
    for op in ("relu", 1), ("add", 2), ("matmul", 2):
        compare(*op)
