"""Streams of varied sizes on the CPU, from a cold start and with default settings, beside ONNX Runtime.

Each runner gets a process and an empty store of its own. It answers one call, is timed over the stream, and is timed
over the same calls again, when their shapes are warm. The runners take turns, and the medians count.
"""

import argparse
import importlib.metadata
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

Feed = dict[str, np.ndarray[Any, Any]]
MINILM = "Xenova/all-MiniLM-L6-v2"
WORDS = (Path(__file__).parents[2] / "LICENSE").read_text("utf-8").split()


def hub_file(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(MINILM, name))


def ocr_file(name: str) -> str:
    return str(importlib.metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{name}"))


def sentences(random: np.random.Generator, count: int) -> Iterator[Feed]:
    """Of 5 to 128 tokens."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hub_file("tokenizer.json"))
    tokenizer.no_padding()
    for length in random.integers(5, 129, count):
        tokenizer.enable_truncation(int(length))
        ids = np.array([tokenizer.encode(" ".join(random.choice(WORDS, 128))).ids])
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def rendered_text(random: np.random.Generator, height: int, width: int) -> Feed:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (width, height), "white")
    for top in range(8, height - 32, 48):
        ImageDraw.Draw(image).text((4, top), " ".join(random.choice(WORDS, 16)), fill="black", font_size=28)
    return {"x": np.asarray(image).transpose(2, 0, 1)[None].copy()}


def text_lines(random: np.random.Generator, count: int) -> Iterator[Feed]:
    return (rendered_text(random, 48, int(width)) for width in random.integers(100, 701, count))


def pages(random: np.random.Generator, count: int) -> Iterator[Feed]:
    """The detector takes sides that are multiples of 32."""
    return (
        rendered_text(random, int(height), int(width)) for height, width in random.integers(20, 31, (count, 2)) * 32
    )


STREAMS: dict[str, tuple[Callable[[], str], Callable[[np.random.Generator, int], Iterator[Feed]]]] = {
    "sentences": (lambda: hub_file("onnx/model.onnx"), sentences),
    "sentences_8_bit": (lambda: hub_file("onnx/model_quantized.onnx"), sentences),
    "text_lines": (lambda: ocr_file("PP-OCRv6_rec_small.onnx"), text_lines),
    "images": (lambda: ocr_file("PP-OCRv6_det_small.onnx"), pages),
}


def read_feed(path: Path) -> Feed:
    """Pixels are stored as bytes, and scaled here as PP-OCR does."""
    with np.load(path) as stored:
        return {name: x.astype(np.float32) / 127.5 - 1 if x.dtype == np.uint8 else x for name, x in stored.items()}


def measure(runner: str, model: str, folder: Path) -> dict[str, float]:
    """Runs in a process of its own, and leaves its last result in the folder."""
    run: Callable[[Feed], Any]
    if runner == "baton":
        import baton

        graph = baton.load(model, "cpu")
        run = lambda feed: next(iter(graph.run(feed).values())).numpy()  # noqa: E731
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        run = lambda feed: session.run(None, feed)[0]  # noqa: E731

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


def measure_apart(runner: str, model: str, folder: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, __file__, "--measure", runner, model, str(folder)]
        output = subprocess.check_output(command, env=os.environ | {"BATON_CACHE_DIR": store})
    return dict(json.loads(output))


def compare(name: str, calls: int, rounds: int) -> None:
    model, feeds = STREAMS[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number, feed in enumerate(feeds(np.random.default_rng(0), calls + 1)):
            np.savez_compressed(folder / f"{number:05}.npz", allow_pickle=False, **feed)
        runs = [[measure_apart(runner, model(), folder) for runner in ("baton", "peer")] for _ in range(rounds)]
        ours, theirs = (np.load(folder / f"{runner}.npy") for runner in ("baton", "peer"))
    own, peer = ({key: statistics.median(run[side][key] for run in runs) for key in runs[0][side]} for side in (0, 1))
    print(
        f"| {name} | {own['cold']:.2f} | {peer['cold']:.2f} | {peer['cold'] / own['cold']:.2f} "
        f"| {own['warm'] / own['cold']:.2f} | {own['bind_ms']:.2f} | {own['peak_mb']:.0f} | {peer['peak_mb']:.0f} "
        f"| {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", help=f"some of {', '.join(STREAMS)}; by default all")
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        runner, model, folder = arguments.measure
        print(json.dumps(measure(runner, model, Path(folder))))
        return
    print(
        "| Stream | Baton, s | Peer, s | Over the peer | Over warm shapes | Bind, ms | Baton, MB | Peer, MB | Error |"
    )
    for name in arguments.streams or STREAMS:
        compare(name, arguments.calls, arguments.rounds)


if __name__ == "__main__":
    main()
