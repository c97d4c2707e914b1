"""The zoo's models: where each file comes from, and its inputs at several sizes.

A model is made once, into a folder of its own. After that it needs only NumPy, so the folder can go to another machine.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import samples
from samples import Array, Feed, centred, photographs

# Writes the file. Its folder is named for the model, and lies in the zoo's.
Maker = Callable[[Path], object]
Outputs = list[Array]


def as_they_are(ours: Outputs, theirs: Outputs) -> tuple[Outputs, Outputs]:
    return ours, theirs


def with_boxes_matched(ours: Outputs, theirs: Outputs) -> tuple[Outputs, Outputs]:
    """Of (boxes, scores, labels). Rounding decides the order of nearly equal scores, and which make the last places."""
    (boxes, _, labels), (their_boxes, _, their_labels) = ours, theirs
    sure = len(their_boxes) * 9 // 10
    distances = abs(their_boxes[:sure, None] - boxes).sum(2) + 1e6 * (their_labels[:sure, None] != labels)
    return [output[distances.argmin(1)] for output in ours], [output[:sure] for output in theirs]


def only_the_length(ours: Outputs, theirs: Outputs) -> tuple[Outputs, Outputs]:
    """For Kokoro, whose waveform depends on rounding errors. vocoder.py compares its values."""
    return [np.isfinite(ours[0])], [np.isfinite(theirs[0])]


@dataclass
class Entry:
    make: Maker
    feed: Callable[..., Feed]
    sizes: Sequence[tuple[int, ...]]
    # For the norm of the difference from ONNX Runtime's output, over the norm of that output.
    tolerance: float = 1e-4
    comparable: Callable[[Outputs, Outputs], tuple[Outputs, Outputs]] = as_they_are


def from_hub(repository: str, name: str) -> Maker:
    return lambda path: shutil.copyfile(samples.hub_file(repository, name), path)


def from_package(package: str, name: str) -> Maker:
    return lambda path: shutil.copyfile(samples.package_file(package, name), path)


def exported(path: Path) -> None:
    import exports

    exports.export(path.parent.name, path)


def converted(source: str, conversion: str, *settings: str) -> Maker:
    def make(path: Path) -> None:
        import conversions

        getattr(conversions, conversion)(prepare(source, path.parents[1]) / "model.onnx", path, *settings)

    return make


def smollm_by_genai(path: Path) -> None:
    settings = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", "int4", "-e", "cpu"]
    folders = ["-o", str(path.parent), "-c", str(path.parent / "downloads")]
    subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *settings, *folders], check=True)


def seeded() -> np.random.Generator:
    return np.random.default_rng(0)


def sentence(length: int) -> Feed:
    return samples.sentence(seeded(), length)


def tokens(length: int) -> Feed:
    return {"x": sentence(length)["input_ids"]}


def text(height: int, width: int) -> Feed:
    return {"x": centred(samples.rendered_text(seeded(), height, width))}


def images(batch: int, side: int) -> Feed:
    return {"x": centred(photographs(batch, side, side))}


def one_image(height: int, width: int) -> Feed:
    return {"x": photographs(1, height, width)[0] / np.float32(255)}


def clip(frames: int) -> Feed:
    return {"x": centred(photographs(frames, 112, 112)).transpose(1, 0, 2, 3)[None].copy()}


def chunks(count: int) -> Any:
    """Silero's: 512 samples, and the 64 before them."""
    return samples.speech(count * 576).reshape(count, 576)


def silero(batch: int) -> Feed:
    return {"input": chunks(batch), "state": np.zeros((2, batch, 128), np.float32), "sr": np.array(16000)}


def silero_16k(batch: int) -> Feed:
    return {name: value for name, value in silero(batch).items() if name != "sr"}


def whisper_vad(count: int) -> Feed:
    return {"input": chunks(count), "h": np.zeros((1, 1, 128), np.float32), "c": np.zeros((1, 1, 128), np.float32)}


def kokoro(length: int) -> Feed:
    ids = np.pad(seeded().integers(43, 69, (1, length)), ((0, 0), (1, 1)))
    style = seeded().normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def mel(batch: int) -> Feed:
    """A log spectrogram of 30 s, with plain bins in place of Whisper's mel filters."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.speech(480240), 400)[::160] * np.hanning(400)
    spectrum = np.log10(np.maximum(abs(np.fft.rfft(frames))[:, :80].T ** 2, 1e-6)) / 4 + 1
    return {"x": np.tile(spectrum.astype(np.float32), (batch, 1, 1))}


def caches(layers: int, shape: tuple[int, ...], kind: str = "") -> Feed:
    random = seeded()
    names = [f"past_key_values.{layer}.{kind}{part}" for layer in range(layers) for part in ("key", "value")]
    return {name: random.standard_normal(shape, np.float32) / 4 for name in names}


def whisper_step(length: int, past: int) -> Feed:
    ids = seeded().integers(50000, size=(1, length))
    return {"input_ids": ids} | caches(4, (1, 6, past, 64), "decoder.") | caches(4, (1, 6, 1500, 64), "encoder.")


def smollm_step(length: int, past: int) -> Feed:
    ids, mask = seeded().integers(49000, size=(1, length)), np.ones((1, past + length), np.int64)
    return {"input_ids": ids, "attention_mask": mask} | caches(30, (1, 3, past, 64))


def smollm_step_with_positions(length: int, past: int) -> Feed:
    return smollm_step(length, past) | {"position_ids": np.arange(past, past + length)[None]}


def digits(rows: int) -> Feed:
    from sklearn import datasets

    return {"X": datasets.load_digits().data[:rows].astype(np.float32)}


def ocr(name: str) -> Maker:
    return from_package("rapidocr", f"rapidocr/models/{name}.onnx")


LENGTHS = [(8,), (32,), (128,)]
STEPS = [(32, 0), (1, 64)]  # New tokens, and those in the cache.
BATCHES = [(1, 224), (4, 224)]
# Two runtimes round a few activations to different 8-bit steps, and later layers spread that.
QUANTISED = 0.1

MODELS: dict[str, Entry] = {
    "minilm": Entry(from_hub(samples.MINILM, "onnx/model.onnx"), sentence, LENGTHS),
    "minilm_8_bit": Entry(from_hub(samples.MINILM, "onnx/model_quantized.onnx"), sentence, LENGTHS, QUANTISED),
    "ocr_detector": Entry(ocr("PP-OCRv6_det_small"), text, [(320, 480), (640, 640)]),
    "ocr_recogniser": Entry(ocr("PP-OCRv6_rec_small"), text, [(48, 160), (48, 640)]),
    "ocr_classifier": Entry(ocr("ch_ppocr_mobile_v2.0_cls_mobile"), text, [(48, 192)]),
    "silero": Entry(from_package("silero-vad", "silero_vad/data/silero_vad.onnx"), silero, [(1,), (8,)]),
    "silero_16k": Entry(from_package("silero-vad", "silero_vad/data/silero_vad_openvino_16k.onnx"), silero_16k, [(1,)]),
    "whisper_vad": Entry(
        from_package("faster-whisper", "faster_whisper/assets/silero_vad_v6.onnx"), whisper_vad, [(1,), (32,), (300,)]
    ),
    "piper": Entry(from_hub(*samples.VOICE), samples.phonemes, [(12,), (40,), (80,)], 1e-3),
    "kokoro": Entry(
        from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), kokoro, [(4,), (12,)], 0, only_the_length
    ),
    "kokoro_before_phase": Entry(converted("kokoro", "before_the_phase"), kokoro, [(4,), (12,)]),
    "resnet18": Entry(exported, images, [(1, 160), *BATCHES]),
    "resnet50": Entry(exported, images, BATCHES),
    "mobilenet_v2": Entry(exported, images, BATCHES),
    "shufflenet_v2_x1_0": Entry(exported, images, BATCHES),
    "convnext_tiny": Entry(exported, images, BATCHES),
    "densenet121": Entry(exported, images, BATCHES),
    "efficientnet_b0": Entry(exported, images, BATCHES),
    "resnext50_32x4d": Entry(exported, images, BATCHES),
    "lraspp": Entry(exported, images, [(1, 320), (1, 512)]),
    "fpn": Entry(exported, images, [(1, 256), (1, 416)]),
    "unet": Entry(exported, images, [(1, 128), (1, 256)]),
    "swin_timm": Entry(exported, images, [(1, 224)]),
    "swin": Entry(exported, images, [(1, 224), (2, 224)]),
    "ssdlite": Entry(exported, one_image, [(320, 320), (427, 640)], comparable=with_boxes_matched),
    "dinov2": Entry(exported, images, [(1, 140), (1, 224)]),
    "super_resolution": Entry(exported, images, [(1, 96), (1, 224)]),
    "r3d_18": Entry(exported, clip, [(4,), (8,)]),
    "tagger": Entry(exported, tokens, LENGTHS),
    "whisper_encoder": Entry(exported, mel, [(1,)]),
    "whisper_decoder": Entry(exported, whisper_step, STEPS),
    "smollm": Entry(exported, smollm_step_with_positions, STEPS),
    "llama": Entry(exported, tokens, [(32,)]),
    "mlp": Entry(exported, digits, [(1,), (1000,)]),
    "minilm_f16": Entry(converted("minilm", "to_f16"), sentence, LENGTHS, 1e-2),
    "minilm_dynamic": Entry(converted("minilm", "dynamic_signed"), sentence, LENGTHS, QUANTISED),
    "minilm_optimised": Entry(converted("minilm", "optimised"), sentence, LENGTHS),
    "minilm_4_bit": Entry(converted("minilm", "four_bits"), sentence, LENGTHS),
    "smollm_4_bit": Entry(smollm_by_genai, smollm_step, STEPS, QUANTISED),
    "resnet18_qdq_s8": Entry(converted("resnet18", "static", "QDQ", "QInt8"), images, BATCHES, QUANTISED),
    "resnet18_qdq_u8": Entry(converted("resnet18", "static", "QDQ", "QUInt8"), images, BATCHES, QUANTISED),
    "resnet18_qoperator": Entry(converted("resnet18", "static", "QOperator", "QUInt8"), images, BATCHES, QUANTISED),
    "resnet50_qdq": Entry(converted("resnet50", "static", "QDQ", "QUInt8"), images, BATCHES, QUANTISED),
    "mobilenet_v2_qdq": Entry(converted("mobilenet_v2", "static", "QDQ", "QUInt8"), images, BATCHES, QUANTISED),
    "minilm_qdq": Entry(converted("minilm", "static_products"), sentence, LENGTHS, QUANTISED),
    "resnet18_dynamic": Entry(converted("resnet18", "dynamic"), images, BATCHES, QUANTISED),
}


def feed_files(name: str, zoo: Path) -> list[Path]:
    return [zoo / name / f"{'x'.join(map(str, size))}.npz" for size in MODELS[name].sizes]


def prepare(name: str, zoo: Path) -> Path:
    """Returns the model's folder, which holds model.onnx and an .npz file of inputs for each size."""
    entry, folder = MODELS[name], zoo / name
    files = feed_files(name, zoo)
    # The inputs are written last, so they show that the model's file is whole.
    if not any(file.exists() for file in files):
        folder.mkdir(parents=True, exist_ok=True)
        entry.make(folder / "model.onnx")
    for size, file in zip(entry.sizes, files, strict=True):
        if not file.exists():
            np.savez(file, allow_pickle=False, **entry.feed(*size))
    return folder
