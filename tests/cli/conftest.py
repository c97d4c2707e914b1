import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

BATON = os.environ.get("BATON_COMMAND", str(Path(__file__).parents[2] / "build/release/bin/baton"))


class Baton:
    """The command, in a folder and with a store of its own."""

    command = BATON

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, launcher=(), stderr=subprocess.PIPE, **environment):
        settings = os.environ | {"BATON_CACHE_DIR": str(self.folder / "store")} | environment
        command = [*map(str, launcher), BATON, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.folder, env=settings, **pipes)

    def outputs(self, *arguments, status=0, timeout=600, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, errors = process.communicate(timeout=timeout)
            finally:
                process.terminate()
        assert process.returncode == status, out + errors
        return out, errors

    def __call__(self, *arguments, status=0, **options):
        return self.outputs(*arguments, status=status, **options)[0 if status == 0 else 1]

    def json(self, *arguments, **options):
        return json.loads(self.outputs(*arguments, "--json", **options)[0])

    def save(self, nodes, inputs, outputs, weights=(), opset=20, ir=10, **save_options):
        """`inputs` and `outputs` map a name to a shape, or to a dtype and a shape. Returns the file's path."""

        def port(name, spec):
            dtype, shape = spec if isinstance(spec, tuple) else (np.float32, spec)
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

        tensors = [numpy_helper.from_array(v, k) if isinstance(v, np.ndarray) else v for k, v in dict(weights).items()]
        ports = [[port(*item) for item in side.items()] for side in (inputs, outputs)]
        graph = helper.make_graph(nodes, "test", *ports, tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir)
        onnx.save(model, self.folder / "model.onnx", **save_options)
        return self.folder / "model.onnx"

    def run(self, model, *flags, **inputs):
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            flags += ("--input", f"{name}={name}.npy")
        report = self.json("run", model, "--output-dir", "out", "--once", *flags)
        return {output["name"]: np.load(self.folder / output["file"]) for output in report["outputs"]}


@pytest.fixture
def baton(tmp_path):
    return Baton(tmp_path)
