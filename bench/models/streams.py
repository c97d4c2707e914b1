"""Streams of varied sizes on the CPU, from a cold start and with default settings, beside ONNX Runtime and OpenVINO.

Each runner gets a process and an empty store of its own. It answers one call, is timed over the stream, and is timed
over the same calls again, when their shapes are warm. The runners take turns, and the medians count.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import samples
from samples import Feed

Run = Callable[[Feed], Any]


def minilm_file(name: str) -> str:
    return str(samples.hub_file(samples.MINILM, name))


def ocr_file(name: str) -> str:
    return str(samples.package_file("rapidocr", f"rapidocr/models/{name}"))


def sentences(random: np.random.Generator, count: int) -> Iterator[Feed]:
    return (samples.sentence(random, int(length)) for length in random.integers(5, 129, count))


def text_lines(random: np.random.Generator, count: int) -> Iterator[Feed]:
    return ({"x": samples.rendered_text(random, 48, int(width))} for width in random.integers(100, 701, count))


def pages(random: np.random.Generator, count: int) -> Iterator[Feed]:
    """The detector takes sides that are multiples of 32."""
    return (
        {"x": samples.rendered_text(random, *sides)} for sides in (random.integers(20, 31, (count, 2)) * 32).tolist()
    )


def utterances(random: np.random.Generator, count: int) -> Iterator[Feed]:
    return (samples.phonemes(int(length)) for length in random.integers(5, 81, count))


STREAMS: dict[str, tuple[Callable[[], str], Callable[[np.random.Generator, int], Iterator[Feed]]]] = {
    "sentences": (lambda: minilm_file("onnx/model.onnx"), sentences),
    "sentences_8_bit": (lambda: minilm_file("onnx/model_quantized.onnx"), sentences),
    "text_lines": (lambda: ocr_file("PP-OCRv6_rec_small.onnx"), text_lines),
    "images": (lambda: ocr_file("PP-OCRv6_det_small.onnx"), pages),
    "utterances": (lambda: str(samples.hub_file(*samples.VOICE)), utterances),
}


def read_feed(path: Path) -> Feed:
    """Pixels are stored as bytes, and scaled here as PP-OCR does."""
    with np.load(path) as stored:
        return {name: samples.centred(x) if x.dtype == np.uint8 else x for name, x in stored.items()}


def with_baton(model: str, threads: int) -> tuple[Run, Any]:
    os.environ["BATON_THREADS"] = str(threads)
    import baton

    graph = baton.load(model, "cpu")
    return lambda feed: next(iter(graph.run(feed).values())).numpy(), graph


def with_onnx_runtime(model: str, threads: int) -> tuple[Run, Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0], session


def with_openvino(model: str, threads: int) -> tuple[Run, Any]:
    """In f32: by default it would compute in bf16 where the processor has that."""
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0], request


RUNNERS = {"baton": with_baton, "onnxruntime": with_onnx_runtime, "openvino": with_openvino}


def measure(runner: str, model: str, folder: Path, threads: int) -> dict[str, float]:
    """Runs in a process of its own, and leaves its last result in the folder."""
    run, graph = RUNNERS[runner](model, threads)

    def seconds_of(path: Path) -> float:
        feed = read_feed(path)
        start = time.perf_counter()
        run(feed)
        return time.perf_counter() - start

    first, *calls = sorted(folder.glob("*.npz"))
    seconds_of(first)
    figures = {"cold": sum(map(seconds_of, calls))}
    if runner == "baton":
        figures["bind_ms"] = graph.statistics().mean_bind_microseconds / 1e3
        figures["warm"] = sum(map(seconds_of, calls))
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    np.save(folder / f"{runner}.npy", run(read_feed(calls[-1])))
    return figures


def measure_apart(runner: str, model: str, folder: Path, threads: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, __file__, "--measure", runner, model, str(folder), f"--threads={threads}"]
        output = subprocess.check_output(command, env=os.environ | {"BATON_CACHE_DIR": store})
    return dict(json.loads(output))


def compare(name: str, flags: argparse.Namespace) -> None:
    """Prints a row for each runner. The error is that of Baton's last result against the runner's."""
    model, feeds = STREAMS[name]
    runners = ["baton", *flags.peers]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number, feed in enumerate(feeds(np.random.default_rng(0), flags.calls + 1)):
            np.savez_compressed(folder / f"{number:05}.npz", allow_pickle=False, **feed)
        rounds = [
            {runner: measure_apart(runner, model(), folder, flags.threads) for runner in runners}
            for _ in range(flags.rounds)
        ]
        results = {runner: np.load(folder / f"{runner}.npy") for runner in runners}

    def median(runner: str, key: str) -> float:
        return statistics.median(figures[runner][key] for figures in rounds)

    own = median("baton", "cold")
    for runner, result in results.items():
        seconds = median(runner, "cold")
        error = np.linalg.norm(results["baton"] - result) / np.linalg.norm(result)
        cells = [name, runner, f"{seconds:.2f}", f"{median(runner, 'peak_mb'):.0f}"]
        if runner == "baton":
            cells += ["", "", f"{median(runner, 'warm') / own:.2f}", f"{median(runner, 'bind_ms'):.2f}"]
        else:
            cells += [f"{seconds / own:.2f}", f"{error:.1e}", "", ""]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", help=f"some of {', '.join(STREAMS)}; by default all")
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peers", nargs="+", default=["onnxruntime"], choices=["onnxruntime", "openvino"])
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        runner, model, folder = arguments.measure
        print(json.dumps(measure(runner, model, Path(folder), arguments.threads)))
        return
    print("| Stream | Runner | Seconds | Peak MB | Baton's speed-up | Error | Over warm shapes | Bind, ms |")
    for name in arguments.streams or STREAMS:
        compare(name, arguments)


if __name__ == "__main__":
    main()
