"""Writes an ONNX graph as nested calls, such as `g.Floor(g.Div(x, np.float32(41)))`."""

import functools
import re
import tempfile
from pathlib import Path

import baton as bt
import numpy as np
from onnx import helper, numpy_helper


def documented_operators():
    manual = (Path(__file__).parents[3] / "docs/onnx.md").read_text("utf-8")
    return set(
        re.findall(r"\b[A-Z]\w+", "".join(row.split("|")[2] for row in manual.splitlines() if row[:2] == "| "))
    ) - {"Operators"}


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """A value is its name. An array or a list given as an input becomes an initializer, and None is left out."""

    def __init__(self, opset=23):
        self.opset = opset
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, type_code(dtype), shape))
        return name

    def constant(self, array):
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op_type):
        return functools.partial(self.node, op_type)

    def cast(self, value, dtype):
        return self.Cast(value, to=type_code(dtype))

    def model(self, *outputs):
        """The outputs have names and no types."""
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def load(model, device="cpu", **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return bt.load(path, device, **options)


def build(write, feed, opset=23):
    """The model of `write(g, *inputs)`, whose inputs have the shapes and dtypes of the arrays in `feed`."""
    g = Builder(opset)
    outputs = write(g, *(g.input(name, array.shape, array.dtype) for name, array in feed.items()))
    return g.model(*([outputs] if isinstance(outputs, str) else outputs))


def run(write, feed, device="cpu", opset=23, **options):
    """The first output of `build(write, feed)`, and the plan that computed it."""
    model = load(build(write, feed, opset), device, **options)
    return model.run(feed)[model.outputs[0].name].numpy(), model.explain(feed)
