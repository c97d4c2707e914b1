"""What ONNX Runtime's optimiser writes, but for its attentions."""

from onnx_graphs.cases.case import IDS, IMAGE, MS, TOKENS, case, i32, node_case, weights

node_case("Gelu", domain=MS, x=TOKENS)
for op in "BiasGelu", "FastGelu":
    node_case(op, weights(16), domain=MS, x=TOKENS)
node_case("FusedMatMul", domain=MS, attributes={"alpha": 0.5, "transA": 1, "transB": 1}, x="b 8 s", y="b w 8")
node_case(
    "FusedMatMul", domain=MS, attributes={"transBatchA": 1, "transBatchB": 1, "transB": 1}, x="s b 2 8", y="w b 2 8"
)
node_case(
    "FusedGemm",
    weights(5, 8),
    weights(5),
    domain=MS,
    attributes={"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1},
    x="s 8",
)
for attributes in [
    {"activation": "Relu"},
    {"activation": "Clip", "activation_params": [-0.5, 1.0]},
    {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
]:
    node_case(
        "FusedConv", domain=MS, attributes={"pads": [1] * 4, **attributes}, x=IMAGE, w="4 4 3 3", bias="4", z=IMAGE
    )
case(
    "SkipLayerNormalization",
    lambda g, x, skip: g.contrib("SkipLayerNormalization", x, skip, *weights(3, 16), outputs=4)[::3],
    x=TOKENS,
    skip="1 s 16",
)


def embeddings(g, ids, segments, mask, positions=None):
    tables = weights(30, 16), weights(40, 16), weights(2, 16)
    return g.contrib("EmbedLayerNormalization", ids, segments, *tables, *weights(2, 16), mask, positions, outputs=3)


case("EmbedLayerNormalization", embeddings, **IDS)
case("EmbedLayerNormalization with positions", embeddings, **IDS, positions=("1 s", i32, 0, 40))
