"""Spectra."""

from onnx_graphs.cases.case import case, f32, i64, node_case, weights

# The lengths take one product, two and three levels of them, and Bluestein's algorithm.
for length in 30, 400, 8192, 1042:
    node_case("DFT", name=f"of {length}", x=f"b s {length} 2", uses_evaluator=True, tolerance=2e-6)
    for flags in {"onesided": 1}, {"inverse": 1}:
        node_case(
            "DFT", i64(length), i64(1), name=f"to {length}", attributes=flags, x="b s*20 2 1", uses_evaluator=True
        )
for length in 521, 100:
    irfft = {"inverse": 1, "onesided": 1}
    node_case("DFT", i64(length), name=f"to {length}", attributes=irfft, x="b s*9 2", uses_evaluator=True)
node_case("DFT", name="of a free length", x="b s*29 1", opset=17, uses_evaluator=True, tolerance=2e-6)
node_case("STFT", i64(160), weights(400), x="b s*200 1", tolerance=2e-4)
node_case("STFT", i64(5), None, i64(20), attributes={"onesided": 0}, x="b s*11 2", uses_evaluator=True)
case(
    "MelWeightMatrix",
    lambda g, x: g.MatMul(x, g.MelWeightMatrix(i64(80), i64(400), i64(16000), f32(20), f32(8000))),
    x="b s 201",
)
