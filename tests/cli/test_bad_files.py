"""Files that are damaged, mistaken or made to do harm. Each gets a quick message that names the cause."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node


def refusal(baton, model, *flags, status=2):
    return baton("run", model, "--once", *flags, status=status, timeout=30)


def checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}, 2))
    return file.getvalue()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387630\n"
MISTAKES = {
    "Git LFS pointer": POINTER,
    "HTML": b"\xef\xbb\xbf\r\n<!DOCTYPE html>\r\n<html><head><title>model.onnx</title></head></html>",
    "PyTorch checkpoint or": checkpoint(),
    "pickle, such as a PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "safetensors": (16).to_bytes(8, "little") + b'{"w":{}}        ',
    "JSON": b'{"error": "Repository not found"}',
    "empty": b"",
}


@pytest.mark.parametrize("words", MISTAKES)
def test_another_kind_of_file_is_named_as_a_model_and_as_an_input(baton, words):
    (baton.folder / "given").write_bytes(MISTAKES[words])
    assert words in refusal(baton, "given")
    model = baton.save([make_node("Neg", ["x"], ["y"])], {"x": [1]}, {"y": [1]})
    assert words in refusal(baton, model, "--input", "x=given")


def test_a_model_that_is_cut_off_anywhere_says_so(baton):
    model = baton.save([make_node("Neg", ["w"], ["y"])], {}, {"y": [1]}, {"w": np.float32([1])})
    whole = model.read_bytes()
    for length in range(1, len(whole)):
        model.write_bytes(whole[:length])
        assert "cut short" in refusal(baton, model), length


def test_a_folder_or_a_pipe_is_no_model(baton):
    os.mkfifo(baton.folder / "pipe")
    assert "no regular file" in refusal(baton, "pipe")
    assert "it is a folder" in refusal(baton, ".")


def external(name, location, count=1):
    weight = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[count], data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    return weight


def model_in(baton, folder, location, count=1):
    """It gives the external tensor as it is."""
    saved = baton.save([make_node("Identity", ["w"], ["y"])], {}, {"y": [count]}, {"w": external("w", location, count)})
    (baton.folder / folder).mkdir(parents=True, exist_ok=True)
    return saved.rename(baton.folder / folder / "model.onnx")


def test_external_weights_lie_in_the_models_folder_by_name_and_by_link(baton):
    secret = baton.folder / "secret"
    secret.write_bytes(np.float32(7).tobytes())
    folder = baton.folder / "model"
    (folder / "inner").mkdir(parents=True)
    (folder / "inner/weights").write_bytes(np.float32(3).tobytes())
    (folder / "near").symlink_to("inner/weights")
    (folder / "far").symlink_to("../secret")
    (folder / "up").symlink_to("..")
    for location in "inner/weights", "./near":
        assert baton.run(model_in(baton, "model", location))["y"] == 3
    for location in "../secret", "inner/../near", str(secret), "far", "up/secret", "near\0":
        assert "outside the model's folder" in refusal(baton, model_in(baton, "model", location)), location


def test_a_hugging_face_cache_may_link_into_its_blobs_and_nowhere_else(baton):
    repository = baton.folder / "hub/models--owner--name"
    snapshot = repository / "snapshots/revision/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(model_in(baton, repository / "blobs", "data"))
    (baton.folder / "hub/blobs/ab").mkdir(parents=True)
    for file in "hub/blobs/ab/cdef", "hub/token":
        (baton.folder / file).write_bytes(np.float32(5).tobytes())
    (repository / "blobs/1234").symlink_to("../../blobs/ab/cdef")
    (snapshot / "data").symlink_to("../../../blobs/1234")
    assert baton.run(snapshot / "model.onnx")["y"] == 5
    (snapshot / "data").unlink()
    (snapshot / "data").symlink_to(baton.folder / "hub/token")
    assert "outside the model's folder" in refusal(baton, snapshot / "model.onnx")


def test_weights_that_are_a_pointer_are_named(baton):
    (baton.folder / "data").write_bytes(POINTER)
    assert "Git LFS pointer" in refusal(baton, model_in(baton, ".", "data", 1000))


def test_a_small_file_cannot_ask_for_much_memory(baton):
    (baton.folder / "data").write_bytes(bytes(4 << 20))
    weights = {f"w{i}": external(f"w{i}", "data", 1 << 20) for i in range(1000)}
    assert "loading this model takes at least" in refusal(baton, baton.save([], {}, {"w0": [1 << 20]}, weights))


@pytest.mark.parametrize(
    ("shape", "then", "words"),
    [
        ([1 << 31], make_node("Exp", ["big"], ["y"]), "computing with this model's constants takes at least"),
        ([1 << 39], make_node("ReduceSum", ["big"], ["y"]), "computing with this model's constants takes at least"),
        ([1 << 20, 1 << 20], make_node("MatMul", ["big", "big"], ["y"]), "the limit for files of its size"),
        ([1 << 62, 4], make_node("Identity", ["big"], ["y"]), "too many elements: the limit is"),
        ([1] * 13, make_node("Identity", ["big"], ["y"]), "the limit is 12"),
        ([1 << 30], make_node("Resize", ["big", "", "big"], ["y"]), "the limit for a list"),
    ],
)
def test_constants_cannot_ask_for_much_memory_or_time(baton, shape, then, words):
    nodes = [make_node("ConstantOfShape", ["shape"], ["big"]), then]
    assert words in refusal(baton, baton.save(nodes, {}, {"y": None}, {"shape": np.array(shape)}))


@pytest.mark.parametrize(
    ("operator", "attributes", "words"),
    [
        ("MaxPool", {"auto_pad": "SAME_UPPER", "kernel_shape": [-(2**63), 3]}, "the limit is 1073741824"),
        ("MaxPool", {"auto_pad": "SAME_UPPER", "kernel_shape": [3, 3], "strides": [2**63 - 1, 2]}, "the limit is"),
        ("ConvTranspose", {"pads": [1, -(2**63), 1, 2]}, "the limit is 1073741824"),
        ("Attention", {}, "0 heads"),
    ],
)
def test_extreme_numbers_overflow_nothing(baton, operator, attributes, words):
    inputs = {"MaxPool": ["w"], "ConvTranspose": ["w", "w"], "Attention": ["none", "w", "w"]}[operator]
    weights = {"w": np.ones((1, 1, 3, 3), np.float32), "none": np.ones((1, 0, 3, 3), np.float32)}
    model = baton.save([make_node(operator, inputs, ["y"], **attributes)], {}, {"y": None}, weights, opset=23)
    assert words in refusal(baton, model)


def test_planning_takes_no_longer_for_a_huge_image(baton):
    model = baton.save([make_node("MaxPool", ["x"], ["y"], kernel_shape=[2])], {"x": [1, 1, 1 << 39]}, {"y": None})
    assert "the limit is this machine's memory" in refusal(baton, model, "--device", "cpu", status=1)


def test_too_many_nodes_or_bytes_are_refused_at_once(baton):
    model = baton.save([], {}, {})
    nodes = b"\x0a\x00" * (1 << 20)
    model.write_bytes(model.read_bytes() + b"\x3a\x80\x80\x80\x01" + nodes)
    assert "too many nodes: the limit is 1000000" in refusal(baton, model)
    os.truncate(model, 3 << 30)
    assert "the limit for a model's own file is 2 GiB" in refusal(baton, model)


def test_subgraphs_that_nest_without_end_are_refused(baton):
    def field(tag, payload):
        size = len(payload)
        return bytes([tag, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + payload

    graph = b""
    for _ in range(20_000):
        graph = field(0x0A, field(0x22, b"If") + field(0x2A, field(0x32, graph)))
    model = baton.save([], {}, {})
    model.write_bytes(model.read_bytes() + field(0x3A, graph))
    assert "nested too deeply: the limit is 64" in refusal(baton, model)


def test_names_stay_text_in_every_report(baton):
    name = '"]; */ \x1b[2J\n#error ../größe'
    nodes = [make_node("Relu", [name + "x"], [name], name=name)]
    model = baton.save(nodes, {name + "x": [name]}, {name: [name]})
    flags = [model, "--shape", f"{name}=3"]
    for text in (
        baton("run", *flags, "--profile", "--trace", "trace.json", "--output-dir", "out"),
        baton("explain", *flags),
        refusal(baton, model),
    ):
        assert "größe" in text
        assert "\x1b" not in text
        assert "\n#error" not in text
    assert baton.json("run", *flags, "--once")["outputs"][0]["name"] == name
    assert json.loads((baton.folder / "trace.json").read_text("utf-8"))["traceEvents"][0]["name"] == name
    assert len(list((baton.folder / "out").iterdir())) == 1
