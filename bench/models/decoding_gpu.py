"""Decoding on a GPU, from Python: a Llama of 1.2 billion seeded f16 weights, beside torch.compile with a static cache.

Each step takes one token from the host, and brings the greedy next one back. `export` writes the model, and `baton` and
`torch` each time it.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from decoding import LONG_PROMPT, SHORT_PROMPT, step_inputs

PROMPT = np.random.default_rng(0).integers(100, 4000, (1, SHORT_PROMPT))
PROMPT_WARM_SECONDS = 4  # Its own kernels are compiled in the background.


def llama(device: str) -> Any:
    """With the sizes of Llama 3.2 1B."""
    import torch
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
        max_position_embeddings=4096,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def microseconds_per_step(step: Callable[[int, int], int], steps: int) -> float:
    token, start = 1, time.perf_counter()
    for past in range(SHORT_PROMPT, SHORT_PROMPT + steps):
        token = step(token, past)
    return (time.perf_counter() - start) / steps * 1e6


def time_baton(path: Path, steps: int, rounds: int) -> None:
    import baton as bt

    model = bt.load(path, "cuda")
    # The greedy choice joins the graph, so that one token comes back, as it does from PyTorch.
    graph = bt.Graph("greedy", "cuda")
    shapes = {port.name: [axis or "" for axis in port.shape or []] for port in model.inputs}
    inputs = {port.name: graph.input(port.name, shapes[port.name], port.dtype) for port in model.inputs}
    for name, output in graph.add_graph(model, inputs).items():
        graph.output(name, bt.argmax(output[:, -1], axis=-1) if name == "logits" else output)
    graph.build()
    state = graph.state()

    def step(token: int, past: int) -> int:
        return int(graph.run(step_inputs(np.array([[token]]), past), state=state)["logits"].numpy()[0])

    def growing() -> float:
        state.reset()
        graph.run(step_inputs(PROMPT, 0), state=state)
        return microseconds_per_step(step, steps)

    def repeated(token: int, _past: int) -> int:
        state.truncate(SHORT_PROMPT + steps // 2)
        return step(token, SHORT_PROMPT + steps // 2)

    def long_prompt() -> float:
        state.reset()
        start = time.perf_counter()
        graph.run(step_inputs(np.resize(PROMPT, (1, LONG_PROMPT)), 0), state=state)
        return (time.perf_counter() - start) * 1e3

    print(f"Baton, the first {steps} steps: {growing():.0f} us a token", flush=True)
    times = [(growing(), microseconds_per_step(repeated, steps)) for _ in range(rounds)]
    grown, same = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"Baton, later rounds: {grown:.0f} us a token; the middle step repeated: {same:.0f} us", flush=True)
    end = time.perf_counter() + PROMPT_WARM_SECONDS
    while time.perf_counter() < end:
        long_prompt()
    print(
        f"Baton, a prompt of {LONG_PROMPT}: {statistics.median(long_prompt() for _ in range(rounds)):.2f} ms",
        flush=True,
    )


def time_torch(mode: str, steps: int, rounds: int) -> None:
    import torch
    import transformers

    model = llama("cuda")
    cache = transformers.StaticCache(config=model.config, max_cache_len=SHORT_PROMPT + steps)

    def greedy(ids: Any, positions: Any) -> Any:
        return (
            model(ids, position_ids=positions, past_key_values=cache, cache_position=positions[0])
            .logits[:, -1]
            .argmax(-1)
        )

    # One CUDA graph of the whole step, with its copies, is faster than the modes that capture graphs themselves.
    compiled = torch.compile(greedy, mode=mode, fullgraph=True)
    replay = torch.cuda.CUDAGraph()
    given, chosen = (torch.ones(shape, dtype=torch.long, pin_memory=True) for shape in ((2, 1), 1))
    given_array, chosen_array, stream = given.numpy(), chosen.numpy(), torch.cuda.current_stream()

    def queue_step() -> None:
        on_device = given.to("cuda", non_blocking=True)
        chosen.copy_(compiled(on_device[:1], on_device[1:]), non_blocking=True)

    def step(token: int, past: int) -> int:
        given_array[:, 0] = token, past
        replay.replay()
        stream.synchronize()
        return int(chosen_array[0])

    def prompt() -> None:
        cache.reset()
        greedy(torch.tensor(PROMPT, device="cuda"), torch.arange(SHORT_PROMPT, device="cuda")[None])

    def growing() -> float:
        prompt()
        return microseconds_per_step(step, steps)

    with torch.no_grad():
        prompt()
        for _ in range(3):
            queue_step()
        with torch.cuda.graph(replay):
            queue_step()
        growing()
        print(
            f"torch.compile, {mode}: {statistics.median(growing() for _ in range(rounds)):.0f} us a token", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["export", "baton", "torch"])
    parser.add_argument("--model", type=Path, default=Path("llama.onnx"))
    parser.add_argument("--mode", choices=["default", "max-autotune-no-cudagraphs"], default="default")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if arguments.action == "export":
        from decoder_exports import export_causal

        export_causal(llama("cpu"), arguments.model)
    elif arguments.action == "baton":
        time_baton(arguments.model, arguments.steps, arguments.rounds)
    else:
        time_torch(arguments.mode, arguments.steps, arguments.rounds)


if __name__ == "__main__":
    main()
