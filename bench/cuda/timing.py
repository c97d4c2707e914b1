"""Times calls in CUDA graphs, for the benchmarks that set Baton beside PyTorch. They run on a stream of their own."""

import random
import statistics
from collections.abc import Callable

import torch

ROUNDS = 9


class Graphs:
    """For each candidate, a CUDA graph of `calls` calls back to back."""

    def __init__(self, calls: int) -> None:
        self.calls = calls
        self.graphs: dict[str, torch.cuda.CUDAGraph] = {}

    def add(self, name: str, call: Callable[[], object]) -> None:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for _ in range(self.calls):
            call()
        graph.capture_end()
        self.graphs[name] = graph

    def microseconds(self, rounds: int = ROUNDS) -> dict[str, float]:
        """The median time of one call. The GPU's clock throttles under load, so each round has a new order."""
        events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in self.graphs}
        for _ in range(rounds):
            for name in random.sample(list(self.graphs), len(self.graphs)):
                start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                self.graphs[name].replay()
                start.record()
                self.graphs[name].replay()
                end.record()
                events[name].append((start, end))
        torch.cuda.synchronize()
        return {
            name: 1e3 / self.calls * statistics.median(start.elapsed_time(end) for start, end in pairs)
            for name, pairs in events.items()
        }


def print_summary(speedups: dict[str, list[float]]) -> None:
    print("\n| Speed-up | Shapes | Geometric mean | Worst |\n|---|---|---|---|")
    for group, rows in speedups.items():
        if rows:
            print(f"| {group} | {len(rows)} | {statistics.geometric_mean(rows):.2f} | {min(rows):.2f} |")
