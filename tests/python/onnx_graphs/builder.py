"""Writes an ONNX graph as nested calls, such as `g.Floor(g.Div(x, np.float32(41)))`."""

import functools
import itertools
import re
import tempfile
from pathlib import Path

import numpy as np
from onnx import TypeProto, helper, numpy_helper

MANUAL = Path(__file__).parents[3] / "docs/onnx.md"
OTHER_OPSETS = {"com.microsoft": 1, "ai.onnx.ml": 1, "ai.onnx.preview": 1, "local": 1}
# No peer draws the same numbers, so test_onnx_random.py tests these by their distributions.
RANDOM_OPERATORS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def documented_operators():
    manual = MANUAL.read_text("utf-8").split("## Operators")[1].split("\n## ")[0]
    return set(
        re.findall(r"\b[A-Z]\w+", "".join(row.split("|")[2] for row in manual.splitlines() if row[:2] == "| "))
    ) - {"Operators"}


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def tensor_type(dtype, shape=None):
    return helper.make_tensor_type_proto(type_code(dtype), shape)


class Builder:
    """A value is its name. An array or a list given as an input becomes an initializer, and None is left out."""

    def __init__(self, opset=23):
        self.opset = opset
        self.nodes, self.inputs, self.initializers, self.functions = [], [], [], []
        self.serial_numbers = itertools.count()

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, type_code(dtype), shape))
        return name

    def constant(self, array):
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        serial = next(self.serial_numbers)
        results = [f"v{serial}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def contrib(self, op_type, *inputs, **attributes):
        return self.node(op_type, *inputs, domain="com.microsoft", **attributes)

    def subgraph(self, write, *dtypes):
        """The graph of `write(*inputs)`, which may use outer values. An input is a dtype, or a TypeProto."""
        ports = [
            helper.make_value_info(
                f"p{next(self.serial_numbers)}",
                dtype if isinstance(dtype, TypeProto) else tensor_type(dtype),
            )
            for dtype in dtypes
        ]
        outer_nodes, self.nodes = self.nodes, []
        results = as_list(write(*(port.name for port in ports)))
        outputs = [helper.make_empty_tensor_value_info(self.Identity(result)) for result in results]
        nodes, self.nodes = self.nodes, outer_nodes
        return helper.make_graph(nodes, "subgraph", ports, outputs)

    def loop_body(self, write, *dtypes):
        """`write` takes the iteration, the condition, and a state of these dtypes."""
        return self.subgraph(write, tensor_type(np.int64, []), tensor_type(bool, []), *dtypes)

    def branch(self, condition, if_true, if_false, outputs=1):
        return self.If(
            condition, then_branch=self.subgraph(if_true), else_branch=self.subgraph(if_false), outputs=outputs
        )

    def __getattr__(self, op_type):
        return functools.partial(self.node, op_type)

    def cast(self, value, dtype):
        return self.Cast(value, to=type_code(dtype))

    def model(self, *outputs):
        """The outputs have names and no types."""
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.initializers)
        opsets = [helper.make_opsetid(*pair) for pair in {"": self.opset, **OTHER_OPSETS}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions)


def as_list(outputs):
    return [outputs] if isinstance(outputs, str) else list(outputs)


def operators_in(graph):
    """The types of its nodes and of its subgraphs' nodes."""
    inner = (operators_in(one.g) for node in graph.node for one in node.attribute if one.HasField("g"))
    return {node.op_type for node in graph.node}.union(*inner)


def load(model, device="cpu", **options):
    import baton as bt  # The fuzz seeds use this module where Baton is not installed.

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return bt.load(path, device, **options)


def build(write, feed, opset=23):
    """The model of `write(g, *inputs)`, whose inputs have the shapes and dtypes of the arrays in `feed`."""
    g = Builder(opset)
    outputs = write(g, *(g.input(name, array.shape, array.dtype) for name, array in feed.items()))
    return g.model(*as_list(outputs))


def run(write, feed, device="cpu", opset=23, **options):
    """The first output of `build(write, feed)`, and the plan that computed it."""
    model = load(build(write, feed, opset), device, **options)
    return model.run(feed)[model.outputs[0].name].numpy(), model.explain(feed)
