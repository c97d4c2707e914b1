"""Checks each family of models, from both of PyTorch's exporters, against ONNX Runtime. It prints lines of JSON."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import baton
import numpy as np
import onnxruntime
import zoo

FAMILIES = "resnet18 mobilenet_v2 mobilenet_v3_small efficientnet_b0 vit_b_16 bert minilm gpt2 whisper unet detector"
TOLERANCES = {"f32": 1e-4, "f16": 2e-2}


def agrees(spec: str, exporter: str, device: str) -> bool:
    model = zoo.make(spec)
    inputs = {name: tensor.numpy() for name, tensor in model.inputs.items()}
    errors = {}
    with tempfile.TemporaryDirectory() as folder:
        model.export(Path(folder), dynamo=exporter == "dynamo")
        path = Path(folder, "model.onnx")
        expected = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
        for precision in TOLERANCES:
            loaded = baton.load(path, device, precision=precision)
            result = loaded.run(inputs)[loaded.outputs[0].name].numpy()
            errors[precision] = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    steps = Counter(step.route.problem.split()[0] for step in loaded.explain(inputs).steps)
    print(json.dumps({"model": spec, "exporter": exporter, "relative_errors": errors, "steps": steps}), flush=True)
    return all(errors[precision] <= most for precision, most in TOLERANCES.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=FAMILIES.split())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--exporters", nargs="+", default=["dynamo", "script"], choices=["dynamo", "script"])
    flags = parser.parse_args()
    verdicts = [agrees(spec, exporter, flags.device) for spec in flags.models for exporter in flags.exporters]
    sys.exit(None if all(verdicts) else "Some models disagree.")


if __name__ == "__main__":
    main()
