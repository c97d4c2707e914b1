"""Elementwise operators, and those on bits."""

import numpy as np

from onnx_graphs.builder import type_code
from onnx_graphs.cases.case import (
    case,
    f32,
    i8,
    i32,
    i64,
    node_case,
    u8,
)

for op in "Expm1", "Log1p", "Swish":
    node_case(op, x=("b s", f32, -0.9, 3), opset=29, uses_evaluator=True)
for op in "GeGLU", "SwiGLU":
    node_case(op, x="b s", y="b s", opset=29, uses_evaluator=True)
node_case("Shrink", x="b s", attributes={"bias": 0.2, "lambd": 0.7})
node_case("ThresholdedRelu", x="b s", attributes={"alpha": 0.3})
node_case("Xor", x=("b s", bool, 0, 2), y=("s", bool, 0, 2))
case("IsInf", lambda g, x: g.IsInf(g.Div(f32(1), g.Round(x)), detect_negative=0), x="b s")
for dtype in u8, i8, i32, i64:
    whole_range = ("b s", dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)
    case(
        f"bitwise {dtype.__name__}",
        lambda g, x, y: [g.BitwiseAnd(x, y), g.BitwiseOr(x, y), g.BitwiseXor(x, y), g.BitwiseNot(x)],
        x=whole_range,
        y=whole_range,
    )
    for direction in "LEFT", "RIGHT":
        node_case(
            "BitShift",
            name=dtype.__name__,
            attributes={"direction": direction},
            x=whole_range,
            y=("b s", dtype, 0, 8 * dtype().itemsize + 2),
            opset=28,
            uses_evaluator=True,
        )
for op in "BlackmanWindow", "HammingWindow", "HannWindow":
    case(op, lambda g, x, op=op: [g.node(op, g.Size(x), periodic=periodic) for periodic in (0, 1)], x="s+1")

for packing in {"bits": 3}, {"radix": 3, "group_size": 21}:
    case(
        f"Pack and Unpack {packing}",
        lambda g, x, how=packing: [
            words := g.Pack(x, axis=0, output_type=type_code(np.uint32), **how),
            g.Unpack(words, g.Gather(g.Shape(x), i64(0)), axis=0, **how),
        ],
        x=("s*13 b", u8, 0, 3),
        opset=29,
        uses_evaluator=True,
    )
case(
    "BitCast",
    lambda g, x: g.Neg(g.BitCast(g.Add(g.BitCast(g.Abs(x), to=type_code(i32)), i32(1 << 23)), to=type_code(f32))),
    x="b s",
    opset=26,
    uses_evaluator=True,
    tolerance=0,
)
