"""Recurrent layers."""

import numpy as np

from onnx_graphs.cases.case import (
    case,
    f32,
    i8,
    i32,
    weights,
)


def recurrent_case(op, name="", *, states=True, lengths=False, peepholes=False, units=20, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    columns = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * units
    is_batch_first = attributes.get("layout", 0) == 1
    state_shape = f"b {directions} {units}" if is_batch_first else f"{directions} b {units}"
    inputs = {"x": "b s 7" if is_batch_first else "s b 7"}
    inputs |= {"lengths": ("b", i32, 0, "s+1")} if lengths else {}
    inputs |= dict.fromkeys(["hidden", "cell"] if op == "LSTM" else ["hidden"], state_shape) if states else {}

    def write(g, *names):
        operands = ["x", weights(directions, columns, 7), weights(directions, columns, units)]
        operands += [weights(directions, 2 * columns) if states else None]
        operands += [one if one in names else None for one in ["lengths", "hidden", "cell"][: 3 if op == "LSTM" else 2]]
        operands += [weights(directions, 3 * units)] if peepholes else []
        return g.node(op, *operands, outputs=3 if op == "LSTM" else 2, hidden_size=units, **attributes)

    # ONNX Runtime has no batch-first layout.
    case(f"{op} {name} {attributes}", write, uses_evaluator=is_batch_first, tolerance=5e-5, **inputs)


for op, flags in ("RNN", {}), ("GRU", {"linear_before_reset": 1}), ("GRU", {}), ("LSTM", {}):
    recurrent_case(op, "from zeros", states=False, direction="reverse", **flags)
    recurrent_case(op, "with lengths", lengths=True, direction="bidirectional", **flags)
    recurrent_case(op, clip=0.6, **flags)
    recurrent_case(op, states=False, layout=1, **flags)
recurrent_case("LSTM", "with peepholes", peepholes=True, units=70, direction="bidirectional")
recurrent_case("LSTM", input_forget=1)
recurrent_case(
    "LSTM",
    direction="bidirectional",
    activations=["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
    activation_alpha=[0.3, 0.1, 0.8, 0.7],
    activation_beta=[0.4, 1.2],
)


def quantised_lstm(g, x):
    codes = [(weights(2, rows, 64) * 100).astype(i8) for rows in (7, 16)]
    by_column, by_direction = [np.full((2, 64), 0.01, f32), np.zeros((2, 64), i8)], [f32([0.004, 0.008]), i8([3, -2])]
    operands = [x, *codes, weights(2, 128), None, None, None, None, *by_column, *by_direction]
    return g.contrib("DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=16, direction="bidirectional")


# ONNX Runtime also rounds the input and the hidden state to 8 bits.
case("DynamicQuantizeLSTM", quantised_lstm, x="s b 7", tolerance=0.03)
