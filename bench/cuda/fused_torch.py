"""Times torch.compile on cuda_bench's fused product, by the same method, and prints microseconds."""

import itertools

import torch
from timing import Graphs

M, N, K = 4096, 3072, 768
COPIES = 36


def layer(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(torch.nn.functional.linear(x, weights, bias) + residual)


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def main() -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
    x, bias, residual = random(M, K), random(N), random(M, N)
    copies = [random(N, K) for _ in range(COPIES)]
    compiled = torch.compile(layer)
    compiled(x, copies[0], bias, residual)
    weights = itertools.cycle(copies)
    graphs = Graphs(COPIES)
    graphs.add("compiled", lambda: compiled(x, next(weights), bias, residual))
    print(f"{graphs.microseconds()['compiled']:.2f}")


if __name__ == "__main__":
    main()
