"""Times whole models beside their peers, and prints a JSON line for each. docs/performance.md has the method."""

import argparse
import importlib.util
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np
import runners
import torch
from onnxruntime.quantization import quantize_dynamic

# Long enough for the last runner's threads to stop spinning.
PAUSE = 0.25
TOLERANCES = {"f32": 1e-4, "f16": 2e-2, "bf16": 1e-1}
QUANTISED_TOLERANCE = 1e-1
COMPILE_MODES = ["default", "max-autotune-no-cudagraphs"]  # The runner makes the CUDA graph itself.
TORCH_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class Variant(NamedTuple):
    tuning: str
    route: str = ""
    hides_vendors: bool = False
    cuda_arch: int | None = None


# They share a store, so only the first starts cold, and "reloaded" is a later process that finds what "tuned" measured.
VARIANTS = {
    "untuned": Variant("off"),
    "tuned": Variant("measure"),
    "reloaded": Variant("measure"),
    "own": Variant("measure", "own"),
    "untuned_alone": Variant("off", hides_vendors=True),
    "tuned_alone": Variant("measure", hides_vendors=True),
    **{f"untuned_{arch}": Variant("off", cuda_arch=arch) for arch in (75, 80, 86, 89)},
    **{f"tuned_{arch}": Variant("measure", cuda_arch=arch) for arch in (75, 80, 86, 89)},
}


def command_for(variant: Variant, folder: Path, flags: argparse.Namespace) -> list[str]:
    command = [flags.driver, str(folder), flags.device, flags.precision, variant.tuning, variant.route]
    if variant.cuda_arch:
        return ["env", f"BATON_CUDA_ARCH={variant.cuda_arch}", *command]
    if not variant.hides_vendors:
        return command
    # The loader would only warn of a missing file, and go on without it.
    hider = Path(flags.driver).with_name("hide_vendors.so").resolve(strict=True)
    return ["env", f"LD_PRELOAD={hider}", *command]


def runners_for(model: networks.Model, folder: Path, flags: argparse.Namespace) -> dict[str, runners.Runner]:
    is_on_gpu = flags.device != "cpu"
    all_runners = {
        f"baton {name}": runners.baton(command_for(VARIANTS[name], folder, flags), folder, flags.threads, is_on_gpu)
        for name in flags.variants
    }
    if flags.device == "cpu":
        all_runners["onnxruntime"] = runners.onnx_runtime(model, folder, flags.threads)
        if importlib.util.find_spec("openvino"):
            all_runners["openvino"] = runners.open_vino(model, folder, flags.threads, flags.precision)
        else:
            print("OpenVINO is not installed, so it is left out", file=sys.stderr)
    else:
        dtype = TORCH_DTYPES[flags.precision]
        all_runners["torch cuda graph"] = runners.torch_graph(model, dtype)
        for mode in COMPILE_MODES if flags.compile else []:
            all_runners[f"torch.compile {mode}"] = runners.torch_graph(model, dtype, mode)
    return all_runners


def measure(spec: str, folder: Path, flags: argparse.Namespace) -> dict[str, object]:
    model = networks.make(spec)
    model.export(folder, dynamo=not flags.quantise)
    if flags.quantise:
        quantize_dynamic(folder / "model.onnx", folder / "model.onnx")
    with torch.no_grad():
        expected = model.module(*model.inputs.values()).numpy()
    all_runners = runners_for(model, folder, flags)
    errors = {}
    for name, runner in all_runners.items():
        errors[name] = float(np.linalg.norm(runner.output - expected) / np.linalg.norm(expected))
        if not errors[name] <= (QUANTISED_TOLERANCE if flags.quantise else TOLERANCES[flags.precision]):
            raise SystemExit(f"{spec}: {name} is off by {errors[name]:.2g}")

    counts = {name: max(5, int(flags.turn / min(runner.times(5)))) for name, runner in all_runners.items()}
    times: dict[str, list[float]] = {name: [] for name in all_runners}
    shuffler = random.Random(0)
    for _ in range(flags.turns):
        # The order is random, because a runner inherits the thermal throttling that earlier ones cause.
        for name in shuffler.sample(list(all_runners), len(all_runners)):
            time.sleep(PAUSE if flags.device == "cpu" else 0)
            times[name] += all_runners[name].times(counts[name] + 1)[1:]
    return {
        "model": spec,
        "device": flags.device,
        "precision": "8 bits" if flags.quantise else flags.precision,
        "threads": flags.threads,
        "microseconds": {name: round(statistics.median(seconds) * 1e6, 1) for name, seconds in times.items()},
        "relative_errors": {name: float(f"{error:.2g}") for name, error in errors.items()},
        "first_answer_seconds": {name: r.first_answer for name, r in all_runners.items() if r.first_answer},
        "memory_shares": {name: round(r.memory_share, 2) for name, r in all_runners.items() if r.memory_share},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="NAME or NAME:BATCH, such as resnet50:32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32", choices=list(TOLERANCES))
    parser.add_argument("--quantise", action="store_true", help="to 8 bits, by ONNX Runtime's dynamic quantiser")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--variants", nargs="+", default=["untuned", "tuned"], choices=list(VARIANTS))
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which is slow to start")
    parser.add_argument("--turns", type=int, default=25, help="how many each runner takes")
    parser.add_argument("--turn", type=float, default=0.15, help="how many seconds one lasts")
    parser.add_argument("--driver", default=str(Path(__file__).parents[2] / "build/release/bin/model_driver"))
    parser.add_argument("--keep", type=Path, help="a folder in which the exported models and their stores stay")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for spec in flags.models:
            print(json.dumps(measure(spec, (flags.keep or Path(scratch)) / spec, flags)), flush=True)


if __name__ == "__main__":
    main()
