"""`baton info`, and the inputs of `baton run` as users save them."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx.helper import make_node

f32 = np.float32
ARRAYS = {"a/b:0": np.asfortranarray(np.arange(6.0).reshape(2, 3)), "ids": np.array([[1, 2, 3]], ">i4"), "gain": 2}
EXPECTED = f32([[2, 6, 10], [8, 12, 16]])


@pytest.fixture
def model(baton):
    nodes = [
        make_node("Cast", ["ids"], ["r"], to=1),
        make_node("Add", ["a/b:0", "r"], ["s"]),
        make_node("Mul", ["s", "gain"], ["y"]),
    ]
    inputs = {"a/b:0": ["batch size", "length"], "ids": (np.int64, [None, "length"]), "gain": []}
    return baton.save(nodes, inputs, {"y": ["batch size", "length"]})


def with_zip64(path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez_compressed(path, **ARRAYS)
    assert b"PK\x06\x06" in path.read_bytes()


def through_a_pipe(path, _):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    np.savez_compressed(pipe := Pipe(), **ARRAYS)
    path.write_bytes(pipe.getvalue())


def with_extras(path, _):
    np.savez(path, **ARRAYS, names=np.array([{}], object))
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b"made by hand"
        archive.writestr("__MACOSX/._ids.npy", b"\0")


@pytest.mark.parametrize("save", [lambda path, _: np.savez(path, **ARRAYS), with_zip64, through_a_pipe, with_extras])
def test_an_archive_gives_every_input(baton, model, monkeypatch, save):
    save(baton.folder / "in.npz", monkeypatch)
    assert_array_equal(baton.run(model, "--input", "in.npz")["y"], EXPECTED, strict=True)


def test_a_folder_of_archives_is_scored(baton, model):
    (baton.folder / "in").mkdir()
    np.savez(baton.folder / "in/first.npz", **ARRAYS)
    baton("run", model, "--inputs", "in", "--output-dir", "out")
    assert_array_equal(np.load(baton.folder / "out/first/y.npy"), EXPECTED)


def test_a_lone_array_needs_no_name(baton):
    model = baton.save([make_node("Neg", ["x"], ["y"])], {"x": ["n"]}, {"y": ["n"]})
    np.savez_compressed(baton.folder / "x.npz", f32([1, 2]))
    np.save(baton.folder / "x.npy", f32([1, 2]))
    for flag in "x.npz", "x=x.npz", "x.npy":
        assert_array_equal(baton.run(model, "--input", flag)["y"], [-1, -2])


def test_a_bad_archive_is_explained(baton, model):
    np.savez_compressed(baton.folder / "good.npz", **ARRAYS)
    np.savez(baton.folder / "stored.npz", **ARRAYS)
    stored = (baton.folder / "stored.npz").read_bytes()
    (baton.folder / "flipped.npz").write_bytes(stored.replace(np.float64(5).tobytes(), np.float64(6).tobytes()))
    (baton.folder / "short.npz").write_bytes((baton.folder / "good.npz").read_bytes()[:-30])
    np.savez(baton.folder / "unnamed.npz", *ARRAYS.values())
    np.savez(baton.folder / "typo.npz", **{name.replace("ids", "id"): x for name, x in ARRAYS.items()})
    expected = {
        "flipped": "damaged",
        "short": "cut short",
        "unnamed": "arr_0, arr_1, arr_2",
        "typo": 'for the array "id"',
    }
    for stem, words in expected.items():
        assert words in baton("run", model, "--input", f"{stem}.npz", status=2)
    assert "twice" in baton("run", model, "--input", "good.npz", "--input", "ids=good.npz", status=2)


@pytest.mark.parametrize(
    ("values", "dtype", "complaint"),
    [
        (np.float64([0.1, np.inf, np.nan]), f32, None),
        (np.uint8([0, 255]), f32, None),
        (np.float64([3, -0.0]), np.int64, None),
        (np.int64([0, 1]), bool, None),
        (f32([0.5, np.nan]), np.float16, None),
        (np.float64([0, 1e300]), f32, "element 1 is 1e+300"),
        (f32([1, 0.1]), np.float16, "element 1 is 0.1"),
        (f32([np.nan]), np.int64, "is nan"),
        (np.int64([2**24 + 1]), f32, "16777217"),
        (np.int64([2**53 + 1]), np.float64, "9007199254740993"),
        (np.int64([-1]), np.uint64, "is -1"),
        (np.int64([2]), bool, "is 2"),
        (np.float64([2**63]), np.int64, "can't hold"),
    ],
)
def test_a_dtype_is_converted_only_where_no_value_changes(baton, values, dtype, complaint):
    model = baton.save([make_node("Identity", ["x"], ["y"])], {"x": (dtype, ["n"])}, {"y": (dtype, ["n"])})
    np.save(baton.folder / "x.npy", values)
    if complaint:
        assert complaint in baton("run", model, "--input", "x=x.npy", status=2)
    else:
        assert_array_equal(baton.run(model, x=values)["y"], values.astype(dtype), strict=True)
        assert "x is converted from" in baton("run", model, "--once", "--input", "x=x.npy")


def test_all_missing_sizes_are_named_at_once(baton, model):
    assert "--shape 'batch size=N' --shape length=N --shape ids=NxN\n" in baton("run", model, status=2)
    assert "with --shape ids=Nx3\n" in baton("run", model, "--shape", "a/b:0=2x3", status=2)


def test_info_describes_a_model(baton, model):
    proto = onnx.load(model)
    onnx.helper.set_model_props(proto, {"alphabet": "字\n" * 100})
    onnx.save(proto, model)
    report = baton.json("info", model)
    assert report["inputs"][1] == {"name": "ids", "dtype": "i64", "shape": [None, "length"], "is_optional": False}
    assert (report["operators"], report["missing"], report["opset"]) == ({"Add": 1, "Cast": 1, "Mul": 1}, [], 20)
    assert report["metadata"] == {"alphabet": "字\n" * 100}
    text = baton("info", model)
    assert all(words in text for words in ["[batch size, length]", "Cast", "alphabet", "has every operator"])


def test_info_lists_what_baton_lacks(baton):
    nodes = [make_node("Unheard", ["x"], ["h"], domain="elsewhere"), make_node("Relu", ["h"], ["y"], fancy=1)]
    model = baton.save(nodes, {"x": (np.complex64, [2])}, {"y": [2]})
    report = baton.json("info", model)
    assert report["inputs"][0]["dtype"] is None
    assert len(report["missing"]) == 3
    text = baton("info", model)
    assert all(words in text for words in ["operator elsewhere.Unheard (1 node)", '"fancy" of Relu', "can't run"])
    assert "not an ONNX model" in baton("info", __file__, status=2)
