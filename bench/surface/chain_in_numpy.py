"""Times the elementwise chain in NumPy, in turns with `surface_bench cpu chain`, whose path is the argument."""

import json
import statistics
import subprocess
import sys
import time

import numpy as np


def numpy_microseconds(elements: int) -> float:
    p, q = np.random.default_rng(0).uniform(-1, 1, (2, elements)).astype(np.float32)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        _ = 1 / (1 + np.exp(0.5 - np.maximum(p * 1.5 + q, 0))) * p + np.tanh(q)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    ours, theirs = [], []
    for _ in range(3):
        line = json.loads(subprocess.check_output([sys.argv[1], "cpu", "chain"]))
        ours.append(line["microseconds"])
        theirs.append(numpy_microseconds(line["elements"]))
    print(json.dumps({"baton_microseconds": statistics.median(ours), "numpy_microseconds": statistics.median(theirs)}))


if __name__ == "__main__":
    main()
