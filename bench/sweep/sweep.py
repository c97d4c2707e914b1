"""Looks for cliffs: times operators or whole models beside a peer and their floors, and lists the worst first.

The peer is ONNX Runtime on the CPU, in f32, and PyTorch on a GPU, in f16. docs/performance.md has the method.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from typing import Any

import contestants
import operators
import torch
from workload import Workload

TOLERANCES = {"cpu": 1e-4, "cuda": 2e-2}
# On the CPU, an operator that takes less than this mostly measures the call.
LEAST_CPU_MICROSECONDS = 20
# The seconds that a worker waits for the others, one of which may have died.
LONGEST_WAIT = 900


@dataclass
class Result:
    name: str
    times: dict[str, float]
    floor: float
    routes: str

    @property
    def peer(self) -> float:
        return min(value for name, value in self.times.items() if name != "own")

    @property
    def speed_up(self) -> float:
        return self.peer / self.times["own"]

    def __str__(self) -> str:
        own = self.times["own"]
        return f"{self.speed_up:5.2f} {own / self.floor:6.1f} {own:8.1f} {self.peer:8.1f}  {self.name}  {self.routes}"


def workloads(flags: argparse.Namespace) -> list[tuple[Workload, bool]]:
    """Each with whether it is a whole model."""
    batch = flags.batch or (1 if flags.device == "cpu" else 8)
    chosen = [(one, False) for one in operators.draw(flags.draws, flags.seed, batch)]
    if flags.models:
        import architectures

        chosen = [(one, True) for one in architectures.MODELS] + chosen
    return [(one, is_model) for one, is_model in chosen if re.search(flags.filter, one.name)]


def measure(name: str, pair: contestants.Pair, flags: argparse.Namespace) -> Result:
    if not pair.error <= TOLERANCES[flags.device]:
        raise ArithmeticError(f"the result is off by {pair.error:.2g}")
    medians = pair.microseconds()
    profile = pair.model.profile(pair.feeds)
    if flags.profile:
        print(f"{name}: {medians}\n{profile}", file=sys.stderr, flush=True)
    routes = " ".join(step.route for step in profile.steps) if len(profile.steps) < 5 else f"{len(profile.steps)} steps"
    return Result(name, medians, sum(step.floor_microseconds for step in profile.steps), routes)


def work(flags: argparse.Namespace, next_number: Any, prepared: Any, timing: Any, results: Any) -> None:
    """Prepares workloads beside the other workers, and then times them while those wait."""
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    if flags.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())
    chosen, pairs = workloads(flags), []
    deadline = time.monotonic() + flags.seconds
    while time.monotonic() < deadline:
        with next_number.get_lock():
            number, next_number.value = next_number.value, next_number.value + 1
        if number >= len(chosen):
            break
        one, is_model = chosen[number]
        try:
            is_cpu = flags.device == "cpu"
            pairs.append(
                (one.name, contestants.OnCpu(one, flags) if is_cpu else contestants.OnGpu(one, flags, is_model))
            )
        except Exception as error:
            results.append(f"FAILED {one.name}: {error}")
    prepared.wait(LONGEST_WAIT)
    with timing:
        for name, pair in pairs:
            try:
                results.append(measure(name, pair, flags))
            except Exception as error:
                results.append(f"FAILED {name}: {error}")


def report(results: list[Result], flags: argparse.Namespace) -> None:
    print("speed-up, time over floor, Baton's µs, the peer's µs, workload, routes")
    for result in sorted(results, key=lambda one: one.speed_up):
        print(result)
    least = LEAST_CPU_MICROSECONDS if flags.device == "cpu" else 0
    if counted := [one.speed_up for one in results if max(one.times["own"], one.peer) >= least]:
        print(f"{len(counted)} rows: geometric mean {statistics.geometric_mean(counted):.2f}, worst {min(counted):.2f}")
    print("Furthest from their floors:")
    for result in sorted(results, key=lambda one: one.floor / one.times["own"])[:5]:
        print(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=list(TOLERANCES))
    parser.add_argument("--draws", type=int, default=4, help="how many of each kind of operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch", type=int, help="of the operators: by default 1 on the CPU, and 8 on a GPU")
    parser.add_argument("--models", action="store_true", help="also six whole models")
    parser.add_argument(
        "--compile",
        nargs="+",
        default=[],
        choices=list(contestants.COMPILE_MODES),
        help="also time those in these modes of torch.compile",
    )
    parser.add_argument("--filter", default="", help="a regular expression that a workload's name must match")
    parser.add_argument("--tuning", default="auto", choices=["auto", "off", "measure"])
    parser.add_argument("--threads", type=int, default=1, help="on the CPU")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes export and compile")
    parser.add_argument("--seconds", type=float, default=3600, help="after which no more workloads are started")
    parser.add_argument("--profile", action="store_true", help="print each workload's steps to stderr")
    flags = parser.parse_args()
    os.environ["BATON_THREADS"] = str(flags.threads)

    # Nothing has touched the GPU yet, so the workers can be forks, which saves each from importing PyTorch.
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager:
        results = manager.list()
        shared = flags, context.Value("i", 0), context.Barrier(flags.jobs), context.Lock(), results
        workers = [context.Process(target=work, args=shared) for _ in range(flags.jobs)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        report([one for one in results if isinstance(one, Result)], flags)
        failures = [one for one in results if isinstance(one, str)]
    if failures or any(worker.exitcode for worker in workers):
        raise SystemExit("\n".join(failures) or "a worker died")


if __name__ == "__main__":
    main()
