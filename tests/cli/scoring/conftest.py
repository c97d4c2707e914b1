import pytest
from onnx.helper import make_node

from .jobs import WEIGHTS


@pytest.fixture
def model(baton):
    nodes = [make_node("MatMul", ["x", "w"], ["raw/scores"]), make_node("Relu", ["raw/scores"], ["y"])]
    return baton.save(nodes, {"x": ["n", 32]}, {"y": ["n", 16], "raw/scores": ["n", 16]}, {"w": WEIGHTS})
