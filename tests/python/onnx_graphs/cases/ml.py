"""The domain ai.onnx.ml."""

from onnx_graphs.cases.case import i32, i64, node_case

ML = "ai.onnx.ml"
node_case("Scaler", domain=ML, attributes={"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}, x=("b 3", i64, -9, 9))
node_case("Scaler", domain=ML, attributes={"offset": [1.0], "scale": [0.5]}, x="b s")
for norm in "MAX", "L1", "L2":
    node_case("Normalizer", domain=ML, attributes={"norm": norm}, x=("s 2", i32, -2, 2))
node_case("ArrayFeatureExtractor", domain=ML, x="b s", indices=("2 h", i64, 0, "s"))
node_case("ArrayFeatureExtractor", name="of a vector", domain=ML, x=("s", i32, 0, 99), indices=("h 1", i64, 0, "s"))
node_case("Binarizer", domain=ML, attributes={"threshold": 0.3}, x="b s")
