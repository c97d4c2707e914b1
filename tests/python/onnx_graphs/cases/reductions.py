"""Reductions, norms, losses, prefix scans and sorting."""

import numpy as np

from onnx_graphs.cases.case import (
    IMAGE,
    case,
    combinations,
    f32,
    i32,
    i64,
    node_case,
    weights,
)

case(
    "ArgMin",
    lambda g, x: [g.ArgMin(x, axis=1, select_last_index=last) for last in (0, 1)],
    x=("b s", i32, -(2**31), 2 - 2**31),
)
node_case("ReduceLogSum", [1], x=("b s", f32, 0.1, 2))
node_case("ReduceProd", [0, -1], attributes={"keepdims": 0}, x=("b 3 s", f32, 0.5, 1.5), is_symbolic=False)
case("ReduceProd of a shape", lambda g, x: g.Reshape(x, g.ReduceProd(g.Shape(x))), x="b s 3")
node_case("CumProd", i64(1), attributes={"exclusive": 1, "reverse": 1}, x="b 9", opset=26, uses_evaluator=True)
node_case("LogCumSumExp", attributes={"axis": 1}, x=("b 9", f32, -200, 200), opset=29, uses_evaluator=True)
for opset in 11, 13:
    node_case("Hardmax", name=f"opset {opset}", attributes={"axis": 1}, x="b s 3", opset=opset)
for p in 1, 2:
    node_case("LpNormalization", attributes={"p": p, "axis": 1}, x="b s 3")
node_case("GlobalLpPool", attributes={"p": 3}, x=IMAGE, opset=21)
node_case("LpPool", attributes={"p": 3, "kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "strides": [2, 1]}, x=IMAGE)
node_case("LRN", attributes={"size": 3, "alpha": 0.5}, x=IMAGE)
node_case("MeanVarianceNormalization", x=IMAGE)
for op in "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
    for attributes in combinations(reduction=["mean", "none"], ignore_index=[-1]):
        node_case(op, np.abs(weights(5)), attributes=attributes, x="b 5 s", targets=("b s", i64, -1, 5))

for flags in combinations(exclusive=[0, 1], reverse=[0, 1]):
    node_case("CumSum", i64(1), name="of a long axis", attributes=flags, x="b s*100 3")
for largest in 0, 1:
    node_case(
        "TopK",
        i64([1]),
        name="of one",
        outputs=2,
        attributes={"axis": -2, "largest": largest},
        x=("b s*9 w", i64, -5, 5),
    )
    node_case("TopK", i64([2]), outputs=2, attributes={"axis": 1, "largest": largest}, x=("b s*9 w", i64, -5, 5))
case("TopK of a free k", lambda g, x, y: g.TopK(x, g.Shape(y), outputs=2), x="b s*50", y="s")
