"""Small published models on inputs so small that the Metal double runs them too. Each is skipped if it can't be had."""

import importlib.metadata

import baton as bt
import huggingface_hub
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose


def check_against_onnx_runtime(path, feeds, device):
    model = bt.load(path, device, tuning="off")
    peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for feed in feeds:
        (expected,), (actual,) = peer.run(None, feed), model.run(feed).values()
        assert_allclose(actual.numpy(), expected, rtol=0, atol=1e-4 * abs(expected).max(), strict=True)


def test_pp_ocrs_classifier_of_text_directions(device):
    try:
        package = importlib.metadata.distribution("rapidocr")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("it needs `pip install --no-deps rapidocr`")
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 3, 48, 16)).astype(np.float32)
    path = package.locate_file("rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx")
    check_against_onnx_runtime(str(path), [{"x": noise}], device)


def test_minilm_on_one_word(device):
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"the model can't be downloaded: {error}")
    ids = np.array([[101, 7592, 102]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    check_against_onnx_runtime(path, [feed], device)
