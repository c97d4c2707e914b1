"""Quantised models on a GPU, beside Baton's own f16: a token of a Llama in 4 bits, and ResNet-50 and BERT-base in QDQ.

The graphs are written here with seeded weights and fixed scales, so no exporter or calibration is needed. Their values
mean nothing: tests/python/test_quantised.py checks results.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from decoding_gpu import time_baton
from onnx import TensorProto, helper, numpy_helper

f8, f16, f32 = ml_dtypes.float8_e4m3fn, np.float16, np.float32


class Writer:
    """A value is its name. Large weights of one dtype all start at the same place of one file, but are each loaded."""

    def __init__(self, folder: Path, is_quantised: bool, is_fp8: bool = False) -> None:
        self.folder, self.is_quantised, self.is_fp8 = folder, is_quantised, is_fp8
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.names = (f"v{number}" for number in itertools.count())
        self.real: Any = f32
        self.random = np.random.default_rng(0)

    def __call__(self, op: str, *inputs: Any, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [next(self.names)]
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs[0]

    def constant(self, array: Any) -> str:
        self.tensors.append(numpy_helper.from_array(np.asarray(array), next(self.names)))
        return str(self.tensors[-1].name)

    def weights(self, dtype: Any, *shape: int) -> str:
        file = self.folder / np.dtype(dtype).name
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if not file.exists() or file.stat().st_size < size:
            some = self.random.normal(0, 40 if np.dtype(dtype).itemsize == 1 else 0.02, 1_000_003)
            np.resize(some.astype(dtype if dtype != np.uint8 else np.int8), shape).tofile(file)
        tensor = TensorProto(name=next(self.names), dims=shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        tensor.external_data.add(key="location", value=file.name)
        self.tensors.append(tensor)
        return str(tensor.name)

    def activations(self, x: str, zero_point: int) -> str:
        if not self.is_quantised:
            return x
        parameters = self.real(0.05), np.zeros((), f8) if self.is_fp8 else np.uint8(zero_point)
        return self("DequantizeLinear", self("QuantizeLinear", x, *parameters), *parameters)

    def filters(self, *shape: int, axis: int) -> str:
        if not self.is_quantised:
            return self.weights(self.real, *shape)
        codes = self.weights(f8 if self.is_fp8 else np.int8, *shape)
        return self("DequantizeLinear", codes, np.full(shape[axis], 5e-4, self.real), axis=axis)

    def save(self, inputs: dict[str, tuple[int, list[Any]]], outputs: list[str]) -> Path:
        ports = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "model", ports, results, self.tensors)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.folder / "model.onnx")
        return self.folder / "model.onnx"


def llama(g: Writer, layers: int) -> Path:
    """With the sizes of Llama 3.2 1B, in the operators of ONNX Runtime's model builder. The head is tied."""
    width, hidden, words = 2048, 8192, 128256
    contrib: dict[str, Any] = {"domain": "com.microsoft"}

    def matrix(k: int, n: int) -> list[str]:
        if not g.is_quantised:
            return [g.weights(f16, n, k)]
        return [g.weights(np.uint8, n, k // 2), g("Mul", g.weights(f16, n, k // 32), f16(0.2))]

    def linear(x: str, k: int, n: int, weights: list[str] | None = None) -> str:
        weights = weights or matrix(k, n)
        if g.is_quantised:
            return g("MatMulNBits", x, *weights, K=k, N=n, bits=4, block_size=32, **contrib)
        return g("MatMul", x, g("Transpose", *weights))

    def norm(x: str) -> str:
        return g("SimplifiedLayerNormalization", x, np.ones(width, f16))

    table = matrix(width, words)
    if g.is_quantised:
        x = g("GatherBlockQuantized", table[0], "input_ids", table[1], block_size=32, **contrib)
    else:
        x = g("Gather", *table, "input_ids")
    last = g("Cast", g("Sub", g("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=TensorProto.INT32)
    total = g("Cast", g("Gather", g("Shape", "attention_mask"), 1), to=TensorProto.INT32)
    angles = np.outer(np.arange(4096), 1e4 ** -np.linspace(0, 1, 32))
    rotation = [g.constant(function(angles).astype(f16)) for function in (np.cos, np.sin)]
    inputs: dict[str, tuple[int, list[Any]]] = {
        name: (TensorProto.INT64, [1, axis])
        for name, axis in {"input_ids": "new", "attention_mask": "total", "position_ids": "new"}.items()
    }
    outputs = ["logits"]
    for layer in range(layers):
        past, present = ([f"{name}.{layer}.{part}" for part in ("key", "value")] for name in ("past", "present"))
        inputs |= dict.fromkeys(past, (TensorProto.FLOAT16, [1, 8, "past", 64]))
        outputs += present
        heads: dict[str, Any] = {"num_heads": 32, "kv_num_heads": 8, "do_rotary": 1, **contrib}
        results = [next(g.names), *present]
        packed = linear(norm(x), width, 3072)
        attended = g("GroupQueryAttention", packed, "", "", *past, last, total, *rotation, outputs=results, **heads)
        x = g("Add", x, linear(attended, width, width))
        normal = norm(x)
        gate = linear(normal, width, hidden)
        gated = g("Mul", g("Mul", gate, g("Sigmoid", gate)), linear(normal, width, hidden))
        x = g("Add", x, linear(gated, hidden, width))
    g("Identity", linear(norm(x), width, words, table), outputs=["logits"])
    return g.save(inputs, outputs)


def resnet50(g: Writer, batch: int) -> tuple[Path, list[int]]:
    """Quantised where ONNX Runtime's quantiser does it."""

    def conv(x: str, channels: int, filters: int, size: int, stride: int = 1, has_relu: bool = True) -> str:
        operands = g.filters(filters, channels, size, size, axis=0), np.full(filters, 0.1, f32)
        y = g("Conv", x, *operands, pads=[size // 2] * 4, strides=[stride] * 2)
        return g.activations(g("Relu", y), 0) if has_relu else g.activations(y, 128)

    x = g("MaxPool", conv(g.activations("x", 128), 3, 64, 7, 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x, channels = g.activations(x, 0), 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = x if block > 0 else conv(x, channels, 4 * width, 1, stride, False)
            branch = conv(conv(conv(x, channels, width, 1), width, width, 3, stride), width, 4 * width, 1, 1, False)
            x, channels = g.activations(g("Relu", g("Add", branch, shortcut)), 0), 4 * width
    features = g.activations(g("Flatten", g("GlobalAveragePool", x)), 0)
    shape = [batch, 3, 224, 224]
    return g.save({"x": (TensorProto.FLOAT, shape)}, [g("MatMul", features, g.filters(2048, 1000, axis=1))]), shape


def bert(g: Writer, batch: int) -> tuple[Path, list[int]]:
    """The encoder's twelve layers on 128 tokens. Its linear layers are quantised, and the rest is f16."""
    g.real = f16

    def linear(x: str, k: int, n: int) -> str:
        return g("Add", g("MatMul", x, g.filters(k, n, axis=1)), np.full(n, 0.1, f16))

    def norm(x: str) -> str:
        return g("LayerNormalization", x, np.ones(768, f16), np.zeros(768, f16))

    def heads(x: str, order: list[int]) -> str:
        return g("Transpose", g("Reshape", linear(x, 768, 768), [0, 0, 12, 64]), perm=order)

    x = g("Cast", "x", to=TensorProto.FLOAT16)
    for _ in range(12):
        codes = g.activations(x, 128)
        scores = g("Mul", g("MatMul", heads(codes, [0, 2, 1, 3]), heads(codes, [0, 2, 3, 1])), f16(0.125))
        attended = g("Transpose", g("MatMul", g("Softmax", scores), heads(codes, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = norm(g("Add", x, linear(g.activations(g("Reshape", attended, [0, 0, 768]), 128), 768, 768)))
        hidden = g("Gelu", linear(g.activations(x, 128), 768, 3072))
        x = norm(g("Add", x, linear(g.activations(hidden, 128), 3072, 768)))
    shape = [batch, 128, 768]
    return g.save({"x": (TensorProto.FLOAT, shape)}, [x]), shape


def time_batches(paths: dict[str, Path], shape: list[int], warm_seconds: float) -> None:
    """The models take turns, both while they are tuned and while they are timed."""
    import baton as bt

    models = {name: bt.load(path, "cuda", precision="f16") for name, path in paths.items()}
    feed = {"x": bt.asarray(np.random.default_rng(0).standard_normal(shape, f32), device="cuda")}

    def milliseconds(model: bt.Graph) -> float:
        start = time.perf_counter()
        for _ in range(10):
            model.run(feed)
        return (time.perf_counter() - start) * 100

    def one_round() -> list[float]:
        return [milliseconds(model) for model in models.values()]

    one_round()
    end = time.perf_counter() + warm_seconds
    while time.perf_counter() < end:
        one_round()
    medians = np.median([one_round() for _ in range(15)], axis=0)
    for name, median in zip(models, medians, strict=True):
        print(f"{name}: {median:.3f} ms, {1e3 * shape[0] / median:,.0f} a second, speed-up {medians[0] / median:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["llama", "resnet50", "bert"])
    parser.add_argument("--warm-seconds", type=float, default=30, help="for the default tuning")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:

        def writer(form: str) -> Writer:
            Path(root, form).mkdir()
            return Writer(Path(root, form), is_quantised=form != "f16", is_fp8=form == "fp8")

        if arguments.model == "llama":
            for form in "f16", "4 bits":
                print(f"{form}:", flush=True)
                time_baton(llama(writer(form), 16), steps=200, rounds=9)
            return
        write, batch = (bert, 32) if arguments.model == "bert" else (resnet50, 128)
        written = {form: write(writer(form), batch) for form in ("f16", "int8", "fp8")}
        time_batches({form: path for form, (path, _) in written.items()}, written["f16"][1], arguments.warm_seconds)


if __name__ == "__main__":
    main()
