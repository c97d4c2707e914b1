"""Indexing, rearranging and scatters."""

from onnx_graphs.builder import type_code
from onnx_graphs.cases.case import IMAGE, f32, i32, i64, node_case

node_case("OneHot", i64(4), f32([2, 7]), attributes={"axis": 1}, x=("b s", i64, -6, 6))
node_case("EyeLike", attributes={"k": -1, "dtype": type_code(i32)}, x="h w")
node_case("ReverseSequence", attributes={"batch_axis": 0, "time_axis": 1}, x="b s 3", lengths=("b", i64, 1, "s+1"))
node_case("CenterCropPad", [6, 7], attributes={"axes": [2, 3]}, x=IMAGE)
node_case("SpaceToDepth", attributes={"blocksize": 2}, x="b 3 2*h 2*w")
for reduction in "add", "mul", "max", "min":
    node_case("ScatterND", attributes={"reduction": reduction}, x="h w 3", i=("b s 2", i64, -4, 4), y="b s 3")
    node_case(
        "ScatterElements", attributes={"axis": 1, "reduction": reduction}, x="b h w", i=("b s 2", i32, -4, 4), y="b s 2"
    )
node_case("ScatterND", name="of one element", x=("h w", i64, 0, 9), i=("2", i64, -4, 4), y=("", i64, 10, 20))
node_case("Scatter", opset=10, x="h w", i=("1 w", i64, 0, 4), y="1 w")
