"""What a sequence length that is new to a published MiniLM costs on top of its run, in milliseconds."""

import json
import statistics
import sys
import time

import baton
import numpy as np
from huggingface_hub import hf_hub_download

model = baton.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), *sys.argv[1:])


def milliseconds(length: int) -> float:
    inputs = {port.name: np.ones((1, length), np.int64) for port in model.inputs}
    start = time.perf_counter()
    model.run(inputs)
    return (time.perf_counter() - start) * 1e3


milliseconds(64)
costs = [milliseconds(length) - milliseconds(length) for length in range(5, 256, 7)]
print(json.dumps({"median": round(statistics.median(costs), 1), "most": round(max(costs), 1)}))
