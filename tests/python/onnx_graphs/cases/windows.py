"""Windows over three axes, and the rarer operators on windows."""

from onnx_graphs.cases.case import IMAGE, case, i64, node_case, u8, weights

VOLUME = "b 4 s+3 h w"
for attributes in [
    {"pads": [1, 0, 2, 2, 1, 0], "dilations": [2, 1, 1]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 1, 2], "group": 2},
]:
    node_case("Conv", weights(6, 4 // attributes.get("group", 1), 3, 2, 3), weights(6), attributes=attributes, x=VOLUME)
for taps, pads in (1, 0), (1, 1), (2, 0):
    attributes = {"strides": [2, 3, 2], "pads": [pads, 0, 0, 0, 0, 0]}
    node_case("Conv", weights(6, 4, taps, 1, 1), name=f"that skips pixels, {taps}", attributes=attributes, x=VOLUME)
WINDOW = {"kernel_shape": [3, 2, 3], "strides": [2, 1, 2], "pads": [1, 0, 2, 2, 1, 0]}
for op, attributes in ("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {}):
    node_case(op, attributes=WINDOW | attributes, x=VOLUME)

WINDOW = {"strides": [2, 1], "pads": [1, 0, 1, 2], "dilations": [1, 2]}
for order in 0, 1:
    pooling = {"kernel_shape": [2, 3], "storage_order": order, "ceil_mode": order, **WINDOW, "pads": [1, 0, 0, 2]}
    node_case("MaxPool", name="with indices", outputs=2, attributes=pooling, x=("b 3 h w+2", u8, 0, 4))
case(
    "MaxUnpool",
    lambda g, x: g.MaxUnpool(
        *g.MaxPool(x, outputs=2, kernel_shape=[2, 2], strides=[2, 2]), kernel_shape=[2, 2], strides=[2, 2]
    ),
    x=IMAGE,
)
node_case("Col2Im", i64([7, 6]), i64([3, 2]), attributes=WINDOW, x="b s*6 24")
for name, image, block, windows, attributes in [
    ("shifts", [7, 6], [3, 2], 36, {"dilations": [2, 1], "pads": [1, 0, 2, 1]}),
    ("phases", [9, 8], [5, 4], 10, {"strides": [2, 3], "pads": [3, 1, 2, 0]}),
    ("patches", [6, 8], [3, 2], 8, {"strides": [3, 2]}),
    ("patches that leave a rest", [7, 8], [3, 2], 8, {"strides": [3, 2]}),
    ("frames", [1, 45], [1, 12], 7, {"strides": [1, 5]}),
    ("scatter", [9, 80], [2, 70], 44, {"strides": [2, 1], "dilations": [2, 1]}),
]:
    taps = block[0] * block[1]
    node_case("Col2Im", i64(image), i64(block), name=name, attributes=attributes, x=f"b s*{taps} {windows}")
case(
    "DeformConv",
    lambda g, x, offsets, mask: g.DeformConv(
        x, weights(6, 2, 3, 2), offsets, weights(6), mask, group=2, offset_group=2, **WINDOW
    ),
    x=IMAGE,
    offsets="b 24 h//2 w",
    mask="b 12 h//2 w",
)
node_case(
    "CausalConvWithState",
    outputs=2,
    attributes={"activation": "silu", "dilation": 2},
    x="b 4 s",
    w="4 1 3",
    bias="4",
    past="b 4 4",
    opset=29,
    uses_evaluator=True,
)
