"""Runs the zoo in ONNX Runtime with Baton as its provider, and prints the error and the time beside `bt.load`'s.

The error is against ONNX Runtime alone, as in zoo.py. The two ways of running Baton share a process and take turns.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import catalogue
import onnxruntime
import zoo


def with_provider(path: Path, flags: argparse.Namespace) -> tuple[zoo.Run, int]:
    """Also returns how many nodes ONNX Runtime keeps."""
    from baton import onnxruntime_ep

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = flags.threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    name = onnxruntime_ep.register()
    session = onnxruntime.InferenceSession(path, options, [(name, {"device": flags.device})], enable_fallback=False)
    kept = sum(len(part.get_nodes()) for part in session.get_provider_graph_assignment_info() if part.ep_name != name)
    return lambda feed: list(session.run(None, feed)), kept


def agrees(name: str, flags: argparse.Namespace) -> bool:
    """Prints a row for each of the model's sizes."""
    entry = catalogue.MODELS[name]
    path = catalogue.prepare(name, flags.folder) / "model.onnx"
    (provider, kept), peer = with_provider(path, flags), zoo.with_onnx_runtime(path, flags)
    direct = zoo.with_baton(path, flags) if flags.seconds > 0 else None
    errors = []
    for file in catalogue.feed_files(name, flags.folder)[: flags.sizes]:
        feed = zoo.read_feed(file)
        ours, theirs = entry.comparable(provider(feed), peer(feed))
        errors.append(max(zoo.relative_error(*pair) for pair in zip(ours, theirs, strict=True)))
        speed = [""] * 4
        if direct:
            inside, loaded = zoo.median_times([provider, direct], feed, flags)
            speed = [f"{loaded * 1e3:.4g}", f"{inside * 1e3:.4g}", f"{inside / loaded:.3f}"]
            speed.append(f"{(inside - loaded) * 1e6:.0f}")
        print("|", " | ".join([name, file.stem, str(kept), f"{errors[-1]:.0e}", *speed]), "|", flush=True)
    return max(errors) <= entry.tolerance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="some of the zoo's; by default all")
    parser.add_argument("--folder", type=Path, default=Path("build/zoo"), help="where the models and their inputs stay")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sizes", type=int, help="how many of each model's sizes to run; by default all")
    parser.add_argument("--seconds", type=float, default=1, help="for each way at each size; 0 times nothing")
    flags = parser.parse_args()

    print("| Model | Size | Nodes left | Error | `bt.load`, ms | Provider, ms | Ratio | More, µs |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as store:
        os.environ.update(BATON_THREADS=str(flags.threads), BATON_CACHE_DIR=store)
        failures = [f"{name} disagrees" for name in flags.models or catalogue.MODELS if not agrees(name, flags)]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
