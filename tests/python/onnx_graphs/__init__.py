"""ONNX graphs for tests: a builder, and a seeded generator of random ones."""
