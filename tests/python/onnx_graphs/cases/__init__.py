"""Small models with free axes, one for each form of an operator that the random graphs don't cover."""

# Importing a subject adds its cases.
from onnx_graphs.cases import (  # noqa: F401
    attention,
    control_flow,
    elementwise,
    fused,
    indexing,
    ml,
    products,
    quantised,
    recurrent,
    reductions,
    resampling,
    spectra,
    windows,
)
from onnx_graphs.cases.case import CASES, weights

__all__ = ["CASES", "weights"]
