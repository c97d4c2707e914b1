"""What ONNX Runtime's quantisers write.

Weights have 7 bits, since some of its kernels for u8 by i8 saturate with more.
"""

import numpy as np

from onnx_graphs.cases.case import (
    IDS,
    IMAGE,
    MASKS,
    MS,
    TOKENS,
    case,
    combinations,
    f32,
    i8,
    i32,
    i64,
    node_case,
    u8,
    weights,
)


def codes(*shape, dtype=i8):
    return (np.random.default_rng(shape).integers(-60, 60, shape) + (100 if dtype == u8 else 0)).astype(dtype)


def scales(count):
    return np.linspace(0.01, 0.02, count, dtype=f32)


def quantised(shape):
    return shape, u8, 0, 256


IN, OTHER, OUT = (f32(0.05), u8(120)), (f32(0.03), u8(7)), (f32(0.11), u8(100))
ONE_STEP = {"tolerance": 1}
for attributes in [{"pads": [1, 2, 0, 1]}, {"group": 2, "strides": [2, 1], "auto_pad": "SAME_LOWER"}]:
    shape = 6, 4 // attributes.get("group", 1), 3, 2
    node_case("ConvInteger", codes(*shape, dtype=u8), u8(120), u8(95), attributes=attributes, x=quantised(IMAGE))
    node_case(
        "QLinearConv",
        *IN,
        codes(*shape),
        scales(6),
        np.zeros(6, i8),
        *OUT,
        i32(range(-300, 300, 100)),
        attributes=attributes,
        x=quantised(IMAGE),
        **ONE_STEP,
    )
node_case(
    "QLinearMatMul", *IN, codes(16, 5, dtype=u8), scales(5), u8(range(98, 103)), *OUT, x=quantised(TOKENS), **ONE_STEP
)
GEMM = [*IN, codes(5, 16), scales(5), np.zeros(5, i8), i32(range(-200, 300, 100))]
node_case("QGemm", *GEMM, *OUT, domain=MS, attributes={"transB": 1, "alpha": 0.5}, x=quantised("s 16"), **ONE_STEP)
node_case("QGemm", *GEMM, domain=MS, attributes={"transA": 1, "transB": 1}, x=quantised("16 s"))
node_case(
    "MatMulIntegerToFloat",
    codes(16, 5),
    IN[0],
    scales(5),
    IN[1],
    i8(range(5)),
    weights(5),
    domain=MS,
    x=quantised(TOKENS),
)
node_case("DynamicQuantizeMatMul", codes(16, 5), scales(5), i8(range(5)), weights(5), domain=MS, x=TOKENS)
NIBBLES = np.random.default_rng(0).integers(0, 256, (5, 1, 8), u8)
node_case("MatMulNBits", NIBBLES, scales(5), attributes={"K": 16, "N": 5, "block_size": 16}, domain=MS, x=TOKENS)
case(
    "GatherBlockQuantized",
    lambda g, ids: g.contrib("GatherBlockQuantized", NIBBLES[:, 0], ids, scales(5)[:, None], block_size=16),
    ids=("b s", i64, -5, 5),
)
case(
    "QAttention",
    lambda g, x, mask: g.contrib(
        "QAttention", x, codes(16, 48), weights(48), f32(0.01), scales(48), mask, IN[1], np.zeros(48, i8), num_heads=2
    ),
    x=quantised(TOKENS),
    mask=MASKS["ends"],
)


def quantised_embeddings(g, ids, segments, mask):
    tables = [codes(*shape, dtype=u8) for shape in [(30, 16), (40, 16), (2, 16), (16,), (16,)]]
    return g.contrib(
        "QEmbedLayerNormalization", ids, segments, *tables, mask, *scales(5), *u8(range(98, 103)), outputs=2
    )


case("QEmbedLayerNormalization", quantised_embeddings, **IDS)
PAIR = {"x": quantised(TOKENS), "y": quantised(TOKENS), **ONE_STEP}
for op in "QLinearAdd", "QLinearMul":
    case(op, lambda g, x, y, op=op: g.contrib(op, x, *IN, y, *OTHER, *OUT), **PAIR)
case("QLinearConcat", lambda g, x, y: g.contrib("QLinearConcat", *OUT, x, *IN, y, *OTHER, axis=1), **PAIR)
case("QLinearWhere", lambda g, x, y: g.contrib("QLinearWhere", g.Less(x, y), x, *IN, y, *OTHER, *OUT), **PAIR)
PROBABILITY = f32(1 / 256), u8(0)
for op, output, options in [
    ("QLinearLeakyRelu", OUT, [{"alpha": 0.2}]),
    ("QLinearSigmoid", PROBABILITY, [{}]),
    ("QLinearSoftmax", PROBABILITY, combinations(axis=[2], opset=[11, 13])),
    ("QLinearGlobalAveragePool", (f32(0.01), u8(128)), combinations(channels_last=[0, 1])),
    ("QLinearAveragePool", OUT, combinations(channels_last=[0, 1], kernel_shape=[[2, 3]], pads=[[1, 1, 0, 1]])),
]:
    for attributes in options:
        node_case(op, *IN, *output, domain=MS, attributes=attributes, x=quantised(IMAGE), **ONE_STEP)
case(
    "contrib QuantizeLinear",
    lambda g, x: g.contrib("DequantizeLinear", g.contrib("QuantizeLinear", x, *IN), *OTHER),
    x=TOKENS,
)
