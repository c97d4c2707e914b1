"""Holds the waveform of the unedited Kokoro against ONNX Runtime's.

Its vocoder reads the angles of a spectrum whose upper bins are mostly rounding noise, so no two runs agree on the
waveform, or even on its spectrogram. The comparison is therefore split at that spectrum. Baton's is compared with ONNX
Runtime's. Then ONNX Runtime computes the waveform from Baton's spectrum, which Baton's unedited run must match.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import baton
import catalogue
import onnx
import onnxruntime
from zoo import read_feed, relative_error

TOLERANCE = 1e-2


def peer_of(model: onnx.ModelProto, optimises: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("build/zoo"), help="the zoo's")
    parser.add_argument("--device", default="cpu", help="Baton's")
    flags = parser.parse_args()

    path = catalogue.prepare("kokoro", flags.folder) / "model.onnx"
    model = onnx.load(path)
    (transform,) = (node for node in model.graph.node if node.op_type == "STFT")
    waveform, spectrum = model.graph.output[0].name, transform.output[0]
    port = onnx.helper.make_tensor_value_info(spectrum, onnx.TensorProto.FLOAT, None)
    model.graph.output.append(port)
    optimised, plain = peer_of(model), peer_of(model, optimises=False)
    # Without tuning, the two files get the same routes, and so the same bits up to the spectrum.
    unedited = baton.load(path, flags.device, tuning="off")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "tapped.onnx"))
        tapped = baton.load(Path(folder, "tapped.onnx"), flags.device, tuning="off")
    model.graph.node.remove(transform)
    model.graph.input.append(port)
    from_spectrum = peer_of(model)

    print("| Size | Spectrum | Waveform, from Baton's spectrum | Waveform | The peer's own two waveforms |")
    print("|---" * 5 + "|")
    worst = 0.0
    for file in catalogue.feed_files("kokoro", flags.folder):
        feed = read_feed(file)
        our_waveform, our_spectrum = unedited.run(feed)[waveform].numpy(), tapped.run(feed)[spectrum].numpy()
        their_waveform, their_spectrum = optimised.run(None, feed)
        errors = [
            relative_error(our_spectrum, their_spectrum),
            relative_error(our_waveform, from_spectrum.run(None, feed | {spectrum: our_spectrum})[0]),
            relative_error(our_waveform, their_waveform),
            relative_error(plain.run(None, feed)[0], their_waveform),
        ]
        print("|", " | ".join([file.stem, *(f"{error:.0e}" for error in errors)]), "|")
        worst = max(worst, *errors[:2])
    sys.exit(None if worst <= TOLERANCE else "kokoro disagrees")


if __name__ == "__main__":
    main()
