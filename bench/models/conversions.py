"""The zoo's models that are made from others, mostly by ONNX Runtime's tools. Each function writes one file."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import samples
from onnx import version_converter
from onnxruntime import quantization
from onnxruntime.transformers import float16, optimizer


def to_f16(source: Path, path: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def dynamic(source: Path, path: Path) -> None:
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)


def dynamic_signed(source: Path, path: Path) -> None:
    quantization.quantize_dynamic(source, path)


def optimised(source: Path, path: Path) -> None:
    optimizer.optimize_model(str(source), "bert").save_model_to_file(str(path))


def static(source: Path, path: Path, form: str, activations: str) -> None:
    feeds = ({"x": samples.centred(image[None])} for image in samples.photographs(4, 224, 224))
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[activations],
    )


def static_products(source: Path, path: Path) -> None:
    """A text encoder with only its products in QDQ. Eight bits can't hold a score and its mask at once."""
    random = np.random.default_rng(0)
    feeds = (samples.sentence(random, length) for length in (16, 32, 64, 128))
    # Scales for each channel need opset 13.
    onnx.save(version_converter.convert_version(onnx.load(source), 13), path)
    quantization.quantize_static(
        path,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def before_the_phase(source: Path, path: Path) -> None:
    """A vocoder, up to where it sums its frequencies into phases. The outputs are those, and the rest of its input."""
    model = onnx.load(source)
    last_sum = max(place for place, node in enumerate(model.graph.node) if node.op_type == "CumSum")
    earlier, later = model.graph.node[:last_sum], model.graph.node[last_sum:]
    read_later = {name for node in later for name in node.input}
    names = [name for node in earlier for name in node.output if name in read_later]
    del model.graph.node[last_sum:], model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(model, path)


def four_bits(source: Path, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
