"""Writes the inputs that each fuzz target starts from. Usage: seeds.py FOLDER"""

import io
import json
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def models():
    """ONNX's own small cases. In each second one the inputs are constants, which the fuzzer can then change."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    for case in cases:
        yield case.model.SerializeToString()
        graph = case.model.graph
        for port, array in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(array, np.ndarray):
                graph.initializer.append(numpy_helper.from_array(array, port.name))
                graph.input.remove(port)
        yield case.model.SerializeToString()
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": "weights.bin", "offset": "8", "length": "16"}.items():
        weight.external_data.add(key=key, value=value)
    output = helper.make_tensor_value_info("w", TensorProto.FLOAT, [4])
    yield helper.make_model(helper.make_graph([], "external", [], [output], [weight])).SerializeToString()


def arrays():
    for dtype in "<f4", ">f8", "|b1", "<i8", "<U1":
        for order, version in ("C", (1, 0)), ("F", (2, 0)):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.arange(6).reshape(2, 3).astype(dtype, order=order), version)
            yield file.getvalue()


def entries():
    times = {"cpu.tiny/1t": 1e-8, "cpu.blas": 2e-7}
    yield json.dumps({"seconds": times, "queueing": times, "dropped": {"cpu.small/packed-1t": "wrong"}}).encode()
    yield b"routes " + b"0" * 32 + b" 5\nvalue"


for reader, inputs in {"onnx": models(), "npy": arrays(), "store": entries()}.items():
    folder = Path(sys.argv[1], reader)
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(dict.fromkeys(data for data in inputs if len(data) <= 2048)):
        (folder / str(number)).write_bytes(data)
