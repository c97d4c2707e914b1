"""Fetches or exports real models, and prints Baton's error, speed and memory beside ONNX Runtime's, at several sizes.

Both run with default settings. For the times they share a process and take turns, after a warm-up, and the medians
count. For the memory each gets a process of its own, which runs every size once. The error is the largest among the
outputs: the norm of the difference over the norm of ONNX Runtime's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import catalogue
import numpy as np
from samples import Array, Feed

Run = Callable[[Feed], list[Array]]
TURNS = 5


def with_baton(path: Path, flags: argparse.Namespace) -> Run:
    import baton

    model = baton.load(path, flags.device)
    names = [port.name for port in model.outputs]

    def run(feed: Feed) -> list[Array]:
        results = model.run(feed)
        return [results[name].numpy() for name in names]

    return run


def with_onnx_runtime(path: Path, flags: argparse.Namespace) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = flags.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: list(session.run(None, feed))


RUNTIMES = {"baton": with_baton, "peer": with_onnx_runtime}


def read_feed(file: Path) -> Feed:
    with np.load(file) as stored:
        return dict(stored)


def relative_error(ours: Array, theirs: Array) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    expected = theirs.astype(np.float64)
    error = float(np.linalg.norm(ours - expected) / max(float(np.linalg.norm(expected)), 1e-30))
    return np.inf if np.isnan(error) else error


def times_for(seconds: float, run: Run, feed: Feed) -> list[float]:
    stamps = [time.perf_counter()]
    while len(stamps) < 2 or stamps[-1] - stamps[0] < seconds:
        run(feed)
        stamps.append(time.perf_counter())
    return list(np.diff(stamps))


def median_times(runs: list[Run], feed: Feed, flags: argparse.Namespace) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for run in runs:
        times_for(flags.seconds / 2, run, feed)
    for _ in range(TURNS):
        for run, own_times in zip(runs, times, strict=True):
            # The other runtime's threads spin for a while after its last call.
            time.sleep(0.1 if flags.threads > 1 else 0)
            own_times += times_for(flags.seconds / TURNS, run, feed)
    return [statistics.median(own_times) for own_times in times]


def peak_megabytes(runtime: str, name: str, flags: argparse.Namespace) -> str:
    settings = [f"--{key}={getattr(flags, key)}" for key in ("folder", "device", "threads")]
    return subprocess.check_output([sys.executable, __file__, name, *settings, f"--alone={runtime}"], text=True).strip()


def print_peak_megabytes(name: str, flags: argparse.Namespace) -> None:
    run = RUNTIMES[flags.alone](flags.folder / name / "model.onnx", flags)
    for file in catalogue.feed_files(name, flags.folder):
        run(read_feed(file))
    # On Linux, getrusage would report the parent's peak if that is higher.
    status = Path("/proc/self/status")
    print(int(status.read_text().split("VmHWM:")[1].split()[0]) // 1000 if status.exists() else "")


def agrees(name: str, flags: argparse.Namespace, speed_ups: list[float]) -> bool:
    """Prints a row for each of the model's sizes, and appends its speed-up."""
    entry = catalogue.MODELS[name]
    runs = [load(catalogue.prepare(name, flags.folder) / "model.onnx", flags) for load in RUNTIMES.values()]
    memory = [peak_megabytes(runtime, name, flags) if flags.memory else "" for runtime in RUNTIMES]
    errors = []
    for file in catalogue.feed_files(name, flags.folder):
        feed = read_feed(file)
        ours, theirs = entry.comparable(*(run(feed) for run in runs))
        errors.append(max(relative_error(*pair) for pair in zip(ours, theirs, strict=True)))
        speed = ["", "", ""]
        if flags.seconds > 0:
            own, peer = median_times(runs, feed, flags)
            speed = [f"{own * 1e3:.3g}", f"{peer * 1e3:.3g}", f"{peer / own:.2f}"]
            speed_ups.append(peer / own)
        print("|", " | ".join([name, file.stem, f"{errors[-1]:.0e}", *speed, *memory]), "|", flush=True)
        memory = ["", ""]
    return max(errors) <= entry.tolerance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(catalogue.MODELS)}; by default all")
    parser.add_argument("--folder", type=Path, default=Path("build/zoo"), help="where the models and their inputs stay")
    parser.add_argument("--device", default="cpu", help="Baton's. ONNX Runtime always runs on the CPU")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="for each runtime at each size; 0 times nothing")
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--alone", choices=list(RUNTIMES), help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.alone:
        return print_peak_megabytes(flags.models[0], flags)

    print("| Model | Size | Error | Baton, ms | Peer, ms | Speed-up | Baton, MB | Peer, MB |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as store:
        os.environ.update(BATON_THREADS=str(flags.threads), BATON_CACHE_DIR=store)
        import baton

        failures = []
        speed_ups: list[float] = []
        for name in flags.models or catalogue.MODELS:
            try:
                failures += [] if agrees(name, flags, speed_ups) else [f"{name} disagrees"]
            except baton.Error as error:
                failures.append(f"{name}: {error}")
    if speed_ups:
        mean = statistics.geometric_mean(speed_ups)
        print(f"{len(speed_ups)} rows: geometric mean {mean:.2f}, worst {min(speed_ups):.2f}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
