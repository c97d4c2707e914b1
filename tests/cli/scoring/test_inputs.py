"""What counts as an input, and what a failing one does to the job."""

import numpy as np
import pytest
from onnx.helper import make_node

from .jobs import SCORE, expect_results, fill


def test_a_bad_input_is_named_and_the_rest_go_on(baton, model):
    arrays = fill(baton, 5)
    np.save(baton.folder / "in/wrong shape.npy", np.ones(3, np.float32))
    for name in "cut.npy", "._item 0.v1.npy", "notes.txt":
        (baton.folder / "in" / name).write_bytes(b"\x93NUMPY")
    out, errors = baton.outputs("run", model, *SCORE, status=2)
    assert "Scored 5 inputs" in out
    assert 'input "cut.npy" failed' in errors
    assert "but got [3]" in errors
    assert errors.count("failed") == 2
    expect_results(baton, arrays)


def test_a_model_with_several_inputs_takes_subfolders(baton):
    model = baton.save([make_node("Sub", ["a", "b:0"], ["y"])], {"a": [1], "b:0": [1]}, {"y": [1]})
    for stem, files in {"whole": ["a", "b_0"], "half": ["a"]}.items():
        (baton.folder / "in" / stem).mkdir(parents=True)
        for value, name in enumerate(files):
            np.save(baton.folder / f"in/{stem}/{name}.npy", np.float32([value]))
    (failure,) = baton.json("run", model, *SCORE, status=2)["failures"]
    assert failure["input"] == "half"
    assert "b_0.npy" in failure["reason"]
    assert np.load(baton.folder / "out/whole/y.npy") == -1


def test_a_limit_on_file_sizes_gives_a_message(baton, model):
    fill(baton, 1)
    np.save(baton.folder / "in/large.npy", np.ones((1000, 32), np.float32))
    limited = ["sh", "-c", 'ulimit -f 8; exec "$0" "$@"']
    assert 'write "out/large/' in baton("run", model, *SCORE, status=1, launcher=limited)


def test_a_file_that_misses_an_optional_inputs_name_is_named_and_an_extension_may_have_any_case(baton):
    model = baton.save([make_node("Add", ["x", "b"], ["y"])], {"x": [1], "b": [1]}, {"y": [1]}, {"b": np.float32([5])})
    for name in "given/x.NPY", "given/b.Npy", "typo/x.npy", "typo/bias.npy", "typo/._x.npy":
        (baton.folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        with (baton.folder / "in" / name).open("wb") as file:
            np.save(file, np.float32([1]))
    assert 'no input: "typo/bias.npy"' in baton.outputs("run", model, *SCORE)[1]
    assert baton.json("run", model, *SCORE)["passed_over"] == ["typo/bias.npy"]
    assert [np.load(baton.folder / f"out/{stem}/y.npy") for stem in ("given", "typo")] == [2, 6]


def test_nothing_that_may_be_an_input_is_left_out_in_silence(baton, model):
    arrays = fill(baton, 2)
    (baton.folder / "in/typo").mkdir()
    np.save(baton.folder / "in/typo/z.npy", np.ones((1, 32), np.float32))
    np.savez(baton.folder / "in/archive.npz", x=np.ones(1))
    (baton.folder / "in/loop.npy").symlink_to("loop.npy")
    errors = baton("run", model, *SCORE, status=2)
    assert all(words in errors for words in ['"typo" failed', '"loop.npy" failed', 'no input: "archive.npz"'])
    expect_results(baton, arrays)


def test_a_model_that_runs_on_nothing_ends_the_job_early_but_bad_inputs_never_do(baton, model):
    arrays = fill(baton, 30)
    errors = baton("run", model, *SCORE, "--route", "nope", status=1)
    assert errors.count("baton: input") == 20
    assert "the rest are not tried" in errors
    for number in range(30):
        np.save(baton.folder / f"in/bad {number}.npy", np.ones(3, np.float32))
    baton("run", model, *SCORE, status=2)
    expect_results(baton, arrays)


@pytest.mark.parametrize("flags", [["--route", "nope"], ["--timeout", "1e-9"]])
def test_a_failure_that_is_no_inputs_fault_has_the_status_of_one_run(baton, model, flags):
    fill(baton, 2)
    baton("run", model, "--input", "x=in/item 0.v1.npy", "--device", "cpu", *flags, status=1)
    assert baton("run", model, *SCORE, *flags, status=1).startswith("baton: input")


def test_a_folder_without_inputs_is_an_error(baton, model):
    assert "is no folder" in baton("run", model, *SCORE, status=2)
    fill(baton, 0)
    assert "has no .npy file, no .npz file, and no subfolder with x.npy" in baton("run", model, *SCORE, status=2)
