"""A published model, unedited, against ONNX Runtime. It is skipped where it can't be downloaded."""

import baton as bt
import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_graphs.builder import operators_in
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

SENTENCES = [
    "Hello.",
    "The ferry was late because fog had settled over the harbour before dawn.",
    "How many litres of paint does a small room need?",
    "Zürich's trams run every seven minutes, even on Sundays, and visitors rarely need a timetable or a car.",
]


def download(file):
    try:
        return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    except Exception as error:
        pytest.skip(f"the model can't be downloaded: {error}")


@pytest.fixture(scope="module")
def inputs():
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.enable_padding()
    tokens = tokenizer.encode_batch(SENTENCES)
    ids, mask = np.array([each.ids for each in tokens]), np.array([each.attention_mask for each in tokens])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def least_cosine(path, model, inputs):
    theirs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
    both = np.stack([theirs, model.run(inputs)["last_hidden_state"].numpy()]).astype(np.float64)
    vectors = (both * inputs["attention_mask"][..., None]).sum(2)
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    cosine = (vectors[0] * vectors[1]).sum(-1).min()
    print(f"cosine {cosine:.7f}")
    return cosine


def kinds(model, inputs):
    return [" ".join(step.route.problem.split()[:2]) for step in model.explain(inputs).steps]


@pytest.mark.parametrize(("precision", "least"), [("f32", 0.99999), ("f16", 0.999)])
def test_padded_sentences_are_embedded_alike(inputs, device, precision, least):
    path = download("onnx/model.onnx")
    model = bt.load(path, device, precision=precision)
    assert least_cosine(path, model, inputs) >= least
    steps = [kind.split()[0] for kind in kinds(model, inputs)]
    if precision != "f32":
        # Each of the six layers has four products and an attention.
        assert model.explain(inputs).passes["autocast"] == 30
    # Each of the 13 norms is one step, and so is each check of a list of indices.
    assert (steps.count("attention"), steps.count("reduce")) == (6, 13 + 2)


def test_it_runs_on_integer_kernels_once_quantised(inputs, device, tmp_path):
    path = tmp_path / "quantised.onnx"
    quantize_dynamic(download("onnx/model.onnx"), path)
    model = bt.load(path, device)
    assert least_cosine(path, model, inputs) >= 0.99
    assert kinds(model, inputs).count("matmul u8") == 36


def test_it_runs_as_onnx_runtime_saves_it_after_optimising(inputs, device, tmp_path):
    path = tmp_path / "optimised.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(download("onnx/model.onnx"), options, ["CPUExecutionProvider"])
    assert {"BiasGelu", "FusedMatMul"} <= operators_in(onnx.load(path).graph)
    assert least_cosine(path, bt.load(path, device), inputs) >= 0.99999
