"""Einsum, and other operators on matrices."""

from onnx_graphs.cases.case import case, i64, node_case, weights

for equation, shapes in {
    "bhqd,bhkd->bhqk": ["b 2 s 8", "b 2 w 8"],
    "ij, jk, kl -> li": ["b s", "s h", "h w"],
    "...ii->...i": ["b s s"],
    "ii": ["s s"],
    "i,j": ["s", "h"],
    "db,ca": ["b s", "h w"],
    "abc,cd->d": ["b s h", "h 3"],
    "...ij,...jk": ["b 1 s h", "1 3 h w"],
    "ij,ij->i": ["b s", "b 1"],
    ",i->i": ["", "s"],
}.items():
    node_case("Einsum", attributes={"equation": equation}, **dict(zip("xyz", shapes, strict=False)))
node_case("Einsum", attributes={"equation": "bA,Ba"}, x="b s", y="h w", uses_evaluator=True)
node_case("Det", x="b s 5 5")
for rows, transposes in ("s*9", 0), ("b", 1):
    case(
        f"GroupedMatMul of {rows} rows",
        lambda g, x, i, t=transposes: g.GroupedMatMul(x, weights(20, 6, 6), i, weights(20, 6), transB=t),
        x=f"{rows} 6",
        i=(f"{rows} 2", i64, 0, 20),
        opset=29,
        uses_evaluator=True,
    )
