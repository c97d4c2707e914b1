"""Rotary embeddings, and the attentions beside the standard one."""

from onnx_graphs.cases.case import MASKS, MS, TOKENS, case, combinations, f32, i32, i64, node_case, weights

for attributes in combinations(interleaved=[0, 1], rotary_embedding_dim=[0, 4]):
    tables = weights(2, 50, (attributes["rotary_embedding_dim"] or 8) // 2)
    case(
        f"RotaryEmbedding {attributes}",
        lambda g, x, y, ids, tables=tables, attributes=attributes: [
            g.RotaryEmbedding(x, *tables, ids, **attributes),
            g.RotaryEmbedding(y, *tables, ids, num_heads=2, **attributes),
        ],
        x="b 2 s 8",
        y="b s 16",
        ids=("b s", i64, 0, 50),
    )

# A row whose keys are all masked has scores near -10000, where f32 has steps of 0.001.
MASKED = {"tolerance": 2e-3}
for name, mask in MASKS.items():
    case(
        f"contrib Attention, mask of {name}",
        lambda g, x, mask: g.contrib(
            "Attention", x, weights(16, 40), weights(40), mask, num_heads=2, qkv_hidden_sizes=[16, 16, 8]
        ),
        x=TOKENS,
        mask=mask,
        **MASKED,
    )
    case(
        f"MultiHeadAttention, mask of {name}",
        lambda g, q, k, v, mask: g.contrib("MultiHeadAttention", q, k, v, weights(40), mask, num_heads=2, scale=0.2),
        q=TOKENS,
        k=TOKENS,
        v="b s 8",
        mask=mask,
        **MASKED,
    )
case(
    "contrib Attention, mask of ends and starts",
    lambda g, x, ends, starts: g.contrib(
        "Attention",
        x,
        weights(16, 48),
        weights(48),
        g.Concat(ends, starts, axis=0),
        num_heads=2,
        mask_filter_value=-2.0,
    ),
    x=TOKENS,
    ends=("b", i32, 2, "s+1"),
    starts=("b", i32, 0, 2),
)
case(
    "contrib Attention with a past",
    lambda g, x, past: g.contrib(
        "Attention", x, weights(16, 48), weights(48), None, past, num_heads=2, unidirectional=1, outputs=2
    ),
    x=TOKENS,
    past="2 b 2 h 8",
)
case(
    "contrib Attention with a bias",
    lambda g, x, bias: g.contrib("Attention", x, weights(16, 48), weights(48), None, None, bias, num_heads=2),
    x=TOKENS,
    bias="1 2 s s",
)
case(
    "contrib Attention, causal and padded",
    lambda g, x, mask: g.contrib("Attention", x, weights(16, 48), weights(48), mask, num_heads=2, unidirectional=1),
    x=TOKENS,
    mask=MASKS["keys"],
    **MASKED,
)
case(
    "MultiHeadAttention with a past",
    lambda g, q, k, v, *past: g.contrib(
        "MultiHeadAttention", q, k, v, None, None, None, *past, num_heads=2, unidirectional=1, outputs=3
    ),
    q=TOKENS,
    k=TOKENS,
    v=TOKENS,
    keys="b 2 h 8",
    values="b 2 h 8",
)
node_case(
    "MultiHeadAttention",
    weights(48),
    name="with a cross cache",
    domain=MS,
    attributes={"num_heads": 2},
    q=TOKENS,
    k="b 2 h 8",
    v="b 2 h 8",
)
for heads, widths in ({"q_num_heads": 4}, (16, 8, 6, 2)), ({"q_num_heads": 2, "v_num_heads": 4}, (8, 8, 12, 4)):
    node_case(
        "LinearAttention",
        outputs=3,
        attributes={"kv_num_heads": 2, **heads},
        q=f"b s {widths[0]}",
        k=(f"b s {widths[1]}", f32, -0.5, 0.5),
        v=f"b s {widths[2]}",
        past=f"b {widths[3]} 4 3",
        decay=(f"b s {widths[3] * 4}", f32, -1, 0),
        beta=("b s 1", f32, 0, 1),
        opset=29,
        uses_evaluator=True,
        compilations=0,
    )


def flex_attention(g, q, k, v):
    capped, squared = g.subgraph(g.Tanh, f32), g.subgraph(lambda p: g.Mul(p, p), f32)
    return g.FlexAttention(q, k, v, score_mod=capped, prob_mod=squared, domain="ai.onnx.preview")


case("FlexAttention", flex_attention, q="b 4 s 8", k="b 2 h 8", v="b 2 h 3", uses_evaluator=True)
