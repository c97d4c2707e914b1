"""Classifies a photograph with a pretrained ResNet-18, in Baton and in ONNX Runtime, and compares the two.

    pip install torch timm onnx onnxscript onnxruntime scikit-image
    python examples/resnet18.py FOLDER [--device cuda] [--precision f16]

The first run fetches timm/resnet18.a1_in1k and writes it to FOLDER as ONNX, with the photograph and the class names.
Later runs need only NumPy and ONNX Runtime.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

TOLERANCES = {"f32": 1e-4, "f16": 2e-2}


def export(folder: Path) -> None:
    import skimage.data
    import timm
    import torch
    from PIL import Image

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = transform(Image.fromarray(skimage.data.chelsea())).unsqueeze(0)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "cat.npy", image.numpy())
    classes = timm.data.ImageNetInfo()
    (folder / "classes.txt").write_text(
        "\n".join(map(classes.index_to_description, range(classes.num_classes()))), "utf-8"
    )
    path = folder / "resnet18.onnx"
    torch.onnx.export(model, (image,), path, input_names=["image"], output_names=["logits"], verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32", choices=list(TOLERANCES))
    parser.add_argument("--baton", default=str(Path(__file__).parents[1] / "build/release/bin/baton"))
    flags = parser.parse_args()
    model, photo = flags.folder / "resnet18.onnx", flags.folder / "cat.npy"
    if not model.exists():
        export(flags.folder)

    with tempfile.TemporaryDirectory() as outputs:
        settings = ["--device", flags.device, "--precision", flags.precision, "--output-dir", outputs]
        subprocess.run([flags.baton, "run", model, "--input", f"image={photo}", *settings], check=True)
        logits = np.load(Path(outputs) / "logits.npy")[0]
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = session.run(None, {"image": np.load(photo)})[0][0]

    names = (flags.folder / "classes.txt").read_text("utf-8").splitlines()
    top_five, expected_five = np.argsort(-logits)[:5], np.argsort(-expected)[:5]
    for ours, theirs in zip(top_five, expected_five, strict=True):
        print(f"{logits[ours]:8.3f}  {names[ours]:32.32}  ONNX Runtime: {expected[theirs]:8.3f}  {names[theirs]:.32}")
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"The logits differ by {error:.2g}, as a relative norm.")
    if not (error <= TOLERANCES[flags.precision] and np.array_equal(top_five, expected_five)):
        raise SystemExit("That is a mismatch.")


if __name__ == "__main__":
    main()
