import os

import numpy as np
import pytest
from onnx.helper import make_node


@pytest.fixture
def layer(baton):
    nodes = [make_node("MatMul", ["x", "w"], ["product"], name="dense"), make_node("Relu", ["product"], ["y"])]
    return baton.save(nodes, {"x": ["rows", 64]}, {"y": ["rows", 32]}, {"w": np.ones((64, 32), np.float32)})


@pytest.fixture
def identity(baton):
    return baton.save([make_node("Identity", ["x"], ["y"])], {"x": [2, 3]}, {"y": [2, 3]})


def test_devices_ends_with_the_cpu_and_accounts_for_cuda(baton):
    report = baton.json("devices")
    assert report["devices"][-1]["id"] == "cpu"
    reasons = {entry["backend"]: entry["reason"] for entry in report["missing"]}
    assert report["devices"][0]["id"].startswith("cuda") or reasons["cuda"]


def test_run_seeds_what_is_not_given_and_says_so(baton, layer):
    report = baton.json("run", layer, "--shape", "rows=5", "--check")
    assert report["seeded_inputs"] == ["x"]
    assert report["outputs"][0]["shape"] == [5, 32]
    assert report["outputs"][0]["relative_error"] < 1e-6
    assert report["run_microseconds"] > 0


def test_explain_lists_each_steps_candidates(baton, layer):
    (step,) = baton.json("explain", layer, "--shape", "x=8x64")["steps"]
    assert (step["name"], step["ops"]) == ("dense", ["matmul", "relu"])
    assert step["route"]["chosen"] in [candidate["name"] for candidate in step["route"]["candidates"]]


def test_explain_measures_one_op(baton):
    why = baton.json("explain", "matmul", "64x48x32", "--tuning", "measure")
    assert why["problem"] == "matmul f32 64x48x32"
    assert why["candidates"][0]["measured"]
    assert "3x3 stride 2x2" in baton("explain", "conv", "1x8x16x16", "4x3x3", "--stride", 2)


def test_what_tune_remembers_is_used_and_can_be_cleared(baton, layer):
    def is_measured():
        return baton.json("explain", layer, "--shape", "rows=64")["steps"][0]["route"]["candidates"][0]["measured"]

    assert baton.json("tune", layer, "--shape", "rows=64")["problems_measured"] == 1
    assert is_measured()
    assert baton.json("tune", layer, "--shape", "rows=64")["problems_measured"] == 0
    assert baton.json("cache", "--trim", "1GB")["removed"]["entries"] == 0
    assert baton.json("cache", "--clear")["removed"]["entries"] >= 1
    assert not is_measured()


def test_check_counts_the_routes_that_passed(baton):
    report = baton.json("check", "--device", "cpu", "--only", "softmax")
    assert report["passed"]
    assert report["devices"][0]["families"]["cpu.reduce"]["passed"] > 0


def test_demo_is_right_and_says_that_it_is_seeded(baton):
    report = baton.json("demo", "--device", "cpu")
    assert report["weights"] == "seeded"
    assert 0 < report["relative_error"] < 1e-4
    assert sum(report["routes"].values()) == 56


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give them with --shape rows=N"),
        (["--shape", "rows=2", "--shape", "rows=3"], "already 2"),
        (["--inputs", "", "--output-dir", "out"], "it is empty"),
        (["--output-dir", ""], "it is empty"),
        (["--memory-limit", "-5"], "no size"),
        (["--shape", "x=2x3"], "takes x: f32 [rows, 64], but got [2, 3]"),
        (["--shape", "x=2by3"], "not a list of sizes"),
        (["--shape", "x=2x3,4"], "not a list of sizes"),
        (["--shape", "x=[2, 3]"], "but got [2, 3]"),
        (["--shape", "x=(3,)"], "but got [3]"),
        (["--batch", "2"], "--batch"),
        (["--threads", "0"], "--threads"),
        (["--shape", "z=2"], 'one of "x", "rows"'),
        (["--input", "x=absent.npy"], "absent.npy"),
        (["--precision", "f12"], "f32, tf32, bf16, f16"),
        (["--device", "abacus"], "abacus"),
        (["--sideways"], "--sideways"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(baton, layer, arguments, words):
    assert words in baton("run", layer, *arguments, status=2)


def test_a_flag_that_would_be_ignored_is_refused(baton, identity):
    assert "--precision" in baton("explain", identity, "--dtype", "f16", status=2)
    assert "only for a model" in baton("explain", "matmul", "8x8x8", "--brief", status=2)
    assert "only for conv" in baton("explain", "matmul", "8x8x8", "--stride", 2, status=2)
    assert "devices" in baton(identity, status=2)


def test_a_model_is_held_to_the_memory_limit(baton, layer):
    assert "limit" in baton("run", layer, "--shape", "rows=1", "--memory-limit", "1KB", status=1)


def test_tune_takes_an_input_that_decides_a_shape(baton):
    model = baton.save([make_node("Reshape", ["x", "s"], ["y"])], {"x": [6], "s": (np.int64, [2])}, {"y": [2, 3]})
    np.save(baton.folder / "s.npy", np.array([2, 3]))
    assert baton.json("tune", model, "--input", "s=s.npy")["run_microseconds"] > 0


def test_a_profile_in_json_has_each_steps_route_and_time(baton, layer):
    (step,) = baton.json("run", layer, "--shape", "rows=1", "--once", "--profile")["profile"]
    assert step["microseconds"] > 0
    assert "matmul" in step["ops"]
    assert "." in step["route"]


def test_a_trace_goes_through_a_link_or_a_pipe_and_leaves_it_there(baton, identity):
    link, pipe = baton.folder / "link", baton.folder / "pipe"
    link.symlink_to("target")
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), encoding="utf-8") as reader:
        for path in link, pipe:
            baton("run", identity, "--once", "--trace", path)
        assert "traceEvents" in reader.read()
    assert "traceEvents" in (baton.folder / "target").read_text("utf-8")
    assert link.is_symlink()
    assert pipe.is_fifo()


def test_a_report_that_cannot_be_written_is_a_failure(baton):
    closed_output = ["sh", "-c", 'exec "$0" "$@" 1</dev/null']
    assert "can't write standard output" in baton("cache", status=1, launcher=closed_output)


def test_a_narrow_output_does_not_loosen_the_check_of_another(baton):
    # The two products differ by 10, and f32 holds neither.
    nodes = [make_node("MatMul", ["x", "w"], ["y"]), make_node("IsNaN", ["x"], ["flag"])]
    weights = {"w": np.float32([[4097], [5595133]])}
    model = baton.save(nodes, {"x": [1, 2]}, {"y": [1, 1], "flag": (bool, [1, 2])}, weights)
    np.save(baton.folder / "x.npy", np.float32([[4097, -3]]))
    errors = baton("run", model, "--once", "--check", "--input", "x=x.npy", status=1)
    assert 'output "y" is further from the reference than 0.01' in errors


def test_a_bad_setting_is_named(baton, identity):
    assert "BATON_TUNING" in baton("run", identity, status=2, BATON_TUNING="always")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f4", "C"), ("<f4", "F"), (">f4", "F")])
def test_npy_files_load_in_every_form(baton, identity, version, dtype, order):
    array = np.arange(6).reshape(2, 3).astype(dtype, order=order)
    with open(baton.folder / "a=b.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    np.testing.assert_array_equal(baton.run(identity, "--input", "x=a=b.npy")["y"], array)


def test_a_bad_npy_file_is_explained(baton, identity):
    np.save(baton.folder / "doubles.npy", np.ones((2, 3)))
    np.save(baton.folder / "text.npy", np.array(["a"]))
    (baton.folder / "short.npy").write_bytes((baton.folder / "doubles.npy").read_bytes()[:-1])
    expected = {
        "text.npy": "<U1",
        "short.npy": "needs 48 bytes",
    }
    for file, words in expected.items():
        assert words in baton("run", identity, "--input", f"x={file}", status=2)


def test_output_names_stay_in_the_folder_and_apart(baton):
    names = ["../up", "a/b", "a_b", "a:b", "größe"]
    weights = {f"c{i}": np.array(i, np.float32) for i in range(len(names))}
    nodes = [make_node("Identity", [weight], [name]) for weight, name in zip(weights, names, strict=True)]
    outputs = baton.run(baton.save(nodes, {}, {name: [] for name in names}, weights))
    assert {name: int(array) for name, array in outputs.items()} == {name: i for i, name in enumerate(names)}
    assert len(list((baton.folder / "out").iterdir())) == len(names)
    assert np.load(baton.folder / "out/a_b.npy") == 2


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("y.npy", ["--output-dir", "."]),
        ("./y.npy", ["--output-dir", "new/.."]),
        ("link.npy", ["--output-dir", "."]),
        ("y.npy", ["--output-dir", "here"]),
        ("y.npy", ["--trace", "link.npy"]),
        ("y.npy", ["--trace", "model.onnx"]),
        ("y.npy", ["--trace", "weights.bin"]),
    ],
)
def test_a_run_never_overwrites_what_it_reads(baton, source, flags):
    storage = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    model = baton.save([make_node("Add", ["x", "w"], ["y"])], {"x": [2]}, {"y": [2]}, {"w": np.ones(2, "f")}, **storage)
    np.save(baton.folder / "y.npy", np.float32([1, 2]))
    (baton.folder / "link.npy").symlink_to("y.npy")
    (baton.folder / "here").symlink_to(".")
    before = {name: (baton.folder / name).read_bytes() for name in ("y.npy", "model.onnx", "weights.bin")}
    assert "would overwrite" in baton("run", model, "--input", f"x={source}", *flags, status=2)
    assert before == {name: (baton.folder / name).read_bytes() for name in before}


@pytest.mark.parametrize("flags", [["--once", "--output-dir", "."], ["--inputs", "in", "--output-dir", "out"]])
def test_an_output_never_replaces_the_weights(baton, flags):
    location = "y.npy" if "--once" in flags else "out/a/y.npy"
    for folder in ("in", "out/a"):
        (baton.folder / folder).mkdir(parents=True)
    np.save(baton.folder / "in/a.npy", np.float32([1, 2]))
    storage = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    model = baton.save([make_node("Add", ["x", "w"], ["y"])], {"x": [2]}, {"y": [2]}, {"w": np.ones(2, "f")}, **storage)
    assert "would overwrite" in baton("run", model, *flags, status=2)
    assert (baton.folder / location).read_bytes() == np.ones(2, "f").tobytes()
