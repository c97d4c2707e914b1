"""Times torch.compile on cuda_bench's fused product, by the same method, and prints microseconds."""

import statistics

import torch

M, N, K = 4096, 3072, 768
COPIES = 36


def layer(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(torch.nn.functional.linear(x, weights, bias) + residual)


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(1e3 * start.elapsed_time(end) / COPIES)


def main() -> None:
    x, bias, residual = random(M, K), random(N), random(M, N)
    copies = [random(N, K) for _ in range(COPIES)]
    compiled = torch.compile(layer)
    compiled(x, copies[0], bias, residual)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for weights in copies:
            compiled(x, weights, bias, residual)
    print(f"{statistics.median(microseconds(graph) for _ in range(9)):.2f}")


if __name__ == "__main__":
    main()
