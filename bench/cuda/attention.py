"""Times Baton's attention beside the three back ends of PyTorch's scaled_dot_product_attention.

python bench/cuda/attention.py [--filter REGEX] [--tuning measure]
"""

import argparse
import contextlib
import functools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import baton as bt
import torch
from timing import Graphs, print_summary
from torch.nn.attention import SDPBackend, sdpa_kernel

PEERS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
MAX_ERROR = {"float16": 2e-3, "bfloat16": 1e-2, "float32": 1e-5}
CHECKED_ROWS = 192


@dataclass(frozen=True)
class Shape:
    group: str
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    mask: str = ""  # "causal", or a tensor: "causal tensor" or "padding".
    dtype: str = "bfloat16"
    heads_per_key: int = 1

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.heads // self.heads_per_key}" if self.heads_per_key > 1 else self.heads
        return f"{self.batch}x{heads}x{self.queries}x{self.keys}x{self.size} {self.dtype} {self.mask}".strip()

    def calls(self) -> int:
        """The number of calls that takes about a millisecond."""
        scores = self.batch * self.heads * max(self.queries, 128 // self.heads_per_key) * self.keys
        return max(2, min(50, int((1e10 if self.dtype == "float32" else 1e11) / (scores * self.size))))


def shapes() -> list[Shape]:
    # FlashAttention's own benchmark: 16,384 tokens of 2,048 elements.
    sweep = [
        Shape(f"Heads of {size}", 16384 // length, 2048 // size, length, length, size, mask)
        for size in (64, 128, 256)
        for mask in ("", "causal")
        for length in (128, 512, 2048, 16384)
    ]
    half = "float16"
    return [
        *sweep,
        Shape("Models", 1, 12, 128, 128, 64, dtype=half),
        Shape("Models", 1, 12, 512, 512, 64, dtype=half),
        Shape("Models", 8, 12, 512, 512, 64, dtype=half),
        Shape("Models", 32, 12, 197, 197, 64, dtype=half),
        Shape("Models", 1, 8, 1500, 1500, 64, dtype=half),
        Shape("Models", 4, 16, 4096, 4096, 64, dtype=half),
        Shape("Models", 1, 24, 4608, 4608, 128),
        Shape("Models", 2, 16, 8192, 8192, 128, "causal"),
        Shape("Models", 1, 32, 2048, 2048, 64, "causal", half, heads_per_key=4),
        Shape("Models", 1, 32, 1024, 1024, 128, "causal", heads_per_key=4),
        Shape("Other heads", 16, 12, 256, 256, 32, dtype=half),
        Shape("Other heads", 2, 8, 4096, 4096, 40, dtype=half),
        Shape("Other heads", 2, 16, 1024, 1024, 72),
        Shape("Other heads", 1, 32, 2048, 2048, 80, "causal", half),
        Shape("One query", 1, 8, 1, 8192, 128, dtype=half),
        Shape("One query", 1, 12, 1, 128, 64, dtype=half),
        Shape("One query", 1, 32, 1, 1024, 64, dtype=half, heads_per_key=4),
        Shape("One query", 1, 32, 1, 16384, 128, heads_per_key=4),
        Shape("One query", 16, 32, 1, 2048, 128, heads_per_key=4),
        Shape("One query", 8, 32, 1, 4096, 128),
        Shape("Mask tensors", 1, 32, 2048, 2048, 64, "causal tensor", half),
        Shape("Mask tensors", 2, 16, 4096, 4096, 128, "causal tensor"),
        Shape("Mask tensors", 16, 12, 512, 512, 64, "padding", half),
        Shape("f32", 1, 12, 128, 128, 32, "padding", "float32"),
        Shape("f32", 16, 12, 512, 512, 64, dtype="float32"),
        Shape("f32", 1, 8, 1500, 1500, 64, dtype="float32"),
        Shape("f32", 1, 16, 4096, 4096, 128, "causal", "float32"),
        Shape("f32", 1, 8, 1, 8192, 128, dtype="float32"),
    ]  # fmt: skip


def mask_for(shape: Shape, dtype: torch.dtype) -> torch.Tensor | None:
    """The mask as an exporter writes it: added to the scores, with the lowest number where a key is hidden."""
    keys = torch.arange(shape.keys, device="cuda")
    if shape.mask == "causal tensor":
        hidden = (keys > torch.arange(shape.queries, device="cuda")[:, None])[None, None]
    elif shape.mask == "padding":
        hidden = keys >= torch.linspace(shape.keys, shape.keys // 4, shape.batch, device="cuda")[:, None, None, None]
    else:
        return None
    return torch.zeros(hidden.shape, device="cuda", dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)


class Trial:
    """One shape's operands, and CUDA graphs of calls on them."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        dtype = getattr(torch, shape.dtype)
        groups = shape.heads // shape.heads_per_key
        self.query = torch.randn(shape.batch, shape.heads, shape.queries, shape.size, device="cuda", dtype=dtype)
        self.key, self.value = torch.randn(2, shape.batch, groups, shape.keys, shape.size, device="cuda", dtype=dtype)
        self.mask = mask_for(shape, dtype)
        self.out = torch.empty_like(self.query)
        self.rows = torch.linspace(0, shape.queries - 1, min(shape.queries, CHECKED_ROWS), device="cuda").long()
        self.expected = self.reference()
        self.graphs = Graphs(shape.calls())

        # For Baton, grouped heads have an axis of their own, along which the keys broadcast.
        def wrapped(tensor: torch.Tensor) -> bt.Tensor:
            return bt.asarray(tensor.unflatten(1, (groups, -1)) if groups < shape.heads else tensor)

        self.operands = [
            wrapped(tensor) for tensor in (self.query, self.key, self.value, self.mask) if tensor is not None
        ]
        self.wrapped_out = wrapped(self.out)
        self.stream = bt.Stream.wrap(self.wrapped_out.device, torch.cuda.current_stream().cuda_stream)

    def reference(self) -> torch.Tensor:
        key, value = (x.float().repeat_interleave(self.shape.heads_per_key, 1) for x in (self.key, self.value))
        scores = self.query[:, :, self.rows].float() @ key.mT * self.shape.size**-0.5
        if self.mask is not None:
            scores += self.mask.expand(-1, -1, self.shape.queries, -1)[:, :, self.rows]
        if self.shape.mask == "causal":
            scores.masked_fill_(torch.arange(self.shape.keys, device="cuda") > self.rows[:, None], -torch.inf)
        return scores.softmax(-1) @ value

    def peer(self, backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                self.query, self.key, self.value, self.mask,
                is_causal=self.shape.mask == "causal", enable_gqa=self.shape.heads_per_key > 1,
            )  # fmt: skip

    def explain(self, tuning: str) -> bt.Explanation:
        is_causal = self.shape.mask == "causal"
        return bt.explain(bt.attention, *self.operands, is_causal=is_causal, out=self.wrapped_out, tuning=tuning)

    def own(self, route: str) -> torch.Tensor:
        query, key, value, *mask = self.operands
        bt.attention(
            query, key, value, mask[0] if mask else None,
            is_causal=self.shape.mask == "causal", out=self.wrapped_out, route=route, stream=self.stream, tuning="off",
        )  # fmt: skip
        return self.out

    def enter(self, name: str, call: Callable[[], torch.Tensor]) -> None:
        """Checks the result, and adds the call to those that are timed."""
        self.out.fill_(torch.nan)
        error = float((call()[:, :, self.rows] - self.expected).norm() / self.expected.norm())
        if not error < MAX_ERROR[self.shape.dtype]:
            raise ArithmeticError(f"{self.shape}: {name} differs from the reference by {error:.3g}")
        self.graphs.add(name, call)

    def enter_peers(self) -> None:
        for name, backend in PEERS.items():
            with contextlib.suppress(RuntimeError):  # The back end does not take this shape.
                self.enter(name, functools.partial(self.peer, backend))


def compare(shape: Shape, tuning: str) -> float:
    """Prints the shape's row, and returns the speed-up."""
    trial = Trial(shape)
    torch.cuda.synchronize()
    route = trial.explain(tuning).chosen
    trial.enter_peers()
    trial.enter(route, functools.partial(trial.own, route))
    times = trial.graphs.microseconds()
    peer = min(PEERS.keys() & times.keys(), key=times.__getitem__)
    speedup = times[peer] / times[route]
    print(f"{shape!s:44} {peer:9} {times[peer]:7.1f}  own {times[route]:7.1f} {speedup:5.2f}x  {route}", flush=True)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="a regular expression that a row's group and shape must match")
    parser.add_argument("--tuning", default="off", choices=["off", "measure"], help="how Baton chooses its route")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch explains each shape that a back end refuses.
    speedups: dict[str, list[float]] = {}
    with torch.cuda.stream(torch.cuda.Stream()):
        for shape in shapes():
            if re.search(arguments.filter, f"{shape.group} {shape}"):
                speedups.setdefault(shape.group, []).append(compare(shape, arguments.tuning))
    plain = [speedup for group, rows in speedups.items() if group not in ("Mask tensors", "f32") for speedup in rows]
    print_summary(speedups | {"All in 16 bits without a mask tensor": plain})


if __name__ == "__main__":
    main()
