"""Greedy decoding on the CPU, from Python and with default settings, beside ONNX Runtime.

Each runner gets a process and an empty store of its own. It reads a short prompt and decodes, and then reads a prompt
of 256 tokens. ONNX Runtime keeps its caches in its own tensors, and shares one buffer between past and present where
the model allows that, except by hand. The runners take turns, and the medians count.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
RUNNERS = "baton", "baton_by_hand", "peer", "peer_by_hand"
SHORT_PROMPT, LONG_PROMPT = 8, 256


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text("ascii").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def step_inputs(ids: Array, past: int) -> dict[str, Array]:
    total = past + ids.shape[1]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(past, total)[None],
    }


class Caches:
    """The shapes of a model's caches at a batch of 1. A cross-attention cache, which has no output, is seeded."""

    def __init__(self, path: str, head_size: int) -> None:
        import onnx

        graph = onnx.load(path, load_external_data=False).graph
        self.input_names = {port.name for port in graph.input}
        self.shares_buffers = any(node.op_type == "GroupQueryAttention" for node in graph.node)
        self.links = {port.name: port.name.replace("present", "past_key_values") for port in graph.output[1:]}
        self.shapes, self.cross = {}, {}
        for port in graph.input:
            if port.name.startswith("past"):
                _, heads, length, size = (axis.dim_value for axis in port.type.tensor_type.shape.dim)
                self.shapes[port.name] = heads, size or head_size
                if port.name not in self.links.values():
                    self.cross[port.name] = np.random.default_rng(0).standard_normal(
                        (1, heads, length, size), np.float32
                    )

    def zeros(self, length: int) -> dict[str, Array]:
        shapes = {name: self.shapes[name] for name in self.links.values()}
        return {name: np.zeros((1, heads, length, size), np.float32) for name, (heads, size) in shapes.items()}


class WithState:
    def __init__(self, path: str, caches: Caches) -> None:
        import baton

        self.model, self.caches = baton.load(path, "cpu"), caches

    def start(self, _capacity: int) -> None:
        self.state = self.model.state()
        for name, array in self.caches.cross.items():
            self.state[name] = array

    def step(self, feed: dict[str, Array]) -> Array:
        return self.model.run(feed, state=self.state)["logits"].numpy()


class ByHand(WithState):
    def start(self, _capacity: int) -> None:
        self.past: dict[str, Any] = self.caches.zeros(0)

    def step(self, feed: dict[str, Array]) -> Array:
        outputs = self.model.run(feed | self.past | self.caches.cross)
        self.past = {name: outputs[output] for output, name in self.caches.links.items()}
        return outputs["logits"].numpy()


class Peer:
    def __init__(self, path: str, caches: Caches) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.caches, self.wrap = caches, onnxruntime.OrtValue.ortvalue_from_numpy

    def start(self, capacity: int) -> None:
        arrays = self.caches.zeros(capacity if self.caches.shares_buffers else 0) | self.caches.cross
        self.past = {name: self.wrap(array) for name, array in arrays.items()}
        self.binding = self.session.io_binding()
        self.binding.bind_output("logits")
        for output, name in self.caches.links.items():
            self.binding.bind_ortvalue_input(name, self.past[name])
            self.binding.bind_ortvalue_output(output, self.past[name])

    def step(self, feed: dict[str, Array]) -> Any:
        if self.caches.shares_buffers:
            for name, array in feed.items():
                self.binding.bind_cpu_input(name, array)
            self.binding.bind_output("logits")
            self.session.run_with_iobinding(self.binding)
            return self.binding.get_outputs()[0].numpy()
        values = {name: self.wrap(array) for name, array in feed.items()}
        logits, *presents = self.session.run_with_ort_values(["logits", *self.caches.links], values | self.past)
        self.past.update(zip(self.caches.links.values(), presents, strict=True))
        return logits.numpy()


def measure(name: str, path: str, steps: int, head_size: int) -> dict[str, Any]:
    """Runs in a process of its own."""
    __import__("onnxruntime" if name.startswith("peer") else "baton")
    caches = Caches(path, head_size)
    caches.shares_buffers &= name == "peer"
    prompt = np.random.default_rng(0).integers(
        100, 4000, (1, LONG_PROMPT)
    )  # It imports numpy.random, which takes 4 MB.
    before = resident_bytes()
    runner: WithState | Peer = (
        Peer(path, caches) if name.startswith("peer") else (WithState if name == "baton" else ByHand)(path, caches)
    )

    def next_token(ids: Array, past: int) -> int:
        feed = {key: array for key, array in step_inputs(ids, past).items() if key in caches.input_names}
        return int(runner.step(feed)[0, -1].argmax())

    runner.start(SHORT_PROMPT + steps)
    tokens = [next_token(prompt[:, :SHORT_PROMPT], 0)]
    start = time.perf_counter()
    for past in range(SHORT_PROMPT, SHORT_PROMPT + steps):
        tokens.append(next_token(np.array([tokens[-1:]]), past))
    token_ms, growth = (time.perf_counter() - start) / steps * 1e3, resident_bytes() - before

    prompt_ms = []
    for _ in range(3):
        runner.start(LONG_PROMPT)
        start = time.perf_counter()
        next_token(prompt, 0)
        prompt_ms.append((time.perf_counter() - start) * 1e3)
    held = sum(array.nbytes for array in (caches.zeros(SHORT_PROMPT + steps) | caches.cross).values())
    held += sum(file.stat().st_size for file in Path(path).parent.glob(f"{Path(path).name}*"))
    return {"token": token_ms, "prompt": statistics.median(prompt_ms), "memory": growth / held, "tokens": tokens}


def measure_apart(runner: str, arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, __file__, arguments.model, "--measure", runner]
        command += ["--steps", str(arguments.steps), "--head-size", str(arguments.head_size)]
        return dict(json.loads(subprocess.check_output(command, env=os.environ | {"BATON_CACHE_DIR": store})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a decoder with f32 caches, as decoder_exports.py writes")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--head-size", type=int, default=64, help="where the file leaves it free")
    parser.add_argument("--measure", choices=RUNNERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, arguments.model, arguments.steps, arguments.head_size)))
        return
    rounds = [{runner: measure_apart(runner, arguments) for runner in RUNNERS} for _ in range(arguments.rounds)]
    print("| Runner | A token, ms | The long prompt, ms | Memory over weights and cache | Tokens as the peer's |")
    for runner in RUNNERS:
        token, prompt, memory = (
            statistics.median(one[runner][key] for one in rounds) for key in ("token", "prompt", "memory")
        )
        agree = np.cumprod(np.equal(rounds[0][runner]["tokens"], rounds[0]["peer"]["tokens"])).sum()
        print(f"| {runner} | {token:.2f} | {prompt:.0f} | {memory:.2f} | the first {agree} of {arguments.steps + 1} |")


if __name__ == "__main__":
    main()
