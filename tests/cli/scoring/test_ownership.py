"""Whose results a folder holds, and what of the user's a job must leave alone."""

import shutil

import numpy as np
import pytest
from onnx.helper import make_node

from .jobs import SCORE, expect_results, fill


def test_a_users_folder_is_not_taken_for_the_results_of_a_later_input(baton, model):
    arrays = fill(baton, 2)
    baton("run", model, *SCORE)
    (baton.folder / "in/item 1.v1.npy").rename(baton.folder / "in/labels.npy")
    (baton.folder / "out/labels").mkdir()
    (baton.folder / "out/labels/y.npy").write_text("mine")
    assert 'holds "labels" where results should go' in baton("run", model, *SCORE, status=2)
    assert (baton.folder / "out/labels/y.npy").read_text() == "mine"

    shutil.rmtree(baton.folder / "out/labels")
    (baton.folder / "in/labels.npy").rename(baton.folder / "away.npy")
    baton("run", model, *SCORE)
    (baton.folder / "away.npy").rename(baton.folder / "in/item 1.v1.npy")
    baton("run", model, *SCORE)  # An input that comes back still owns its folder.
    expect_results(baton, arrays)


@pytest.mark.parametrize("damage", [lambda text: "", lambda text: text[:80], lambda text: "3" + text[1:]])
def test_without_a_manifest_that_it_can_read_no_folder_is_taken_over(baton, model, damage):
    fill(baton, 3)
    baton("run", model, *SCORE)
    manifest = baton.folder / "out/.baton-inputs"
    manifest.write_text(damage(manifest.read_text()))
    assert ".baton-inputs is lost, cut short or of a version above 2" in baton("run", model, *SCORE, status=2)
    for folder in baton.folder.glob("out/item*"):
        shutil.rmtree(folder)
    assert [baton.json("run", model, *SCORE)["scored"] for _ in range(2)] == [3, 0]


def test_what_is_in_the_way_stops_the_job_before_it_starts(baton, model):
    fill(baton, 4)
    (baton.folder / "out/item 3.v1").mkdir(parents=True)
    (baton.folder / "out/item 2.v1").write_text("mine")
    assert 'holds "item 2.v1" and 1 more where' in baton("run", model, *SCORE, status=2)
    assert not list(baton.folder.glob("out/*/*.npy"))


def test_another_job_may_have_a_folder_whose_results_are_gone(baton, model):
    fill(baton, 1)
    (baton.folder / "out/logs").mkdir(parents=True)
    baton("run", model, *SCORE)
    shutil.rmtree(baton.folder / "out/item 0.v1")
    assert baton.json("run", model, *SCORE, "--precision", "bf16")["scored"] == 1


def test_results_may_lie_among_the_inputs_but_not_in_one(baton):
    model = baton.save([make_node("Sub", ["a", "b"], ["y"])], {"a": [1], "b": [1]}, {"y": [1]})
    (baton.folder / "in/0").mkdir(parents=True)
    for name in "ab":
        np.save(baton.folder / f"in/0/{name}.npy", np.float32([1]))
    into = ["run", model, "--inputs", "in", "--output-dir"]
    assert all("one of the inputs" in baton(*into, folder, status=2) for folder in ("in/0", "in/0/deep"))
    assert [baton.json(*into, "in/results/first")["scored"] for _ in range(2)] == [1, 0]
    shutil.copy(baton.folder / "in/0/a.npy", baton.folder / "in/results")
    assert baton.json(*into, "in/results/first")["passed_over"] == ["results"]
    shutil.rmtree(baton.folder / "in/results")
    assert [baton.json(*into, folder)["scored"] for folder in ("in/out", "in/other", "in/out")] == [1, 1, 0]


def test_results_of_other_inputs_or_of_no_known_job_are_not_taken_over(baton, model):
    fill(baton, 2)
    shutil.copytree(baton.folder / "in", baton.folder / "train")
    baton("run", model, "--inputs", "train", "--output-dir", "out")
    assert 'train", by its .baton-model' in baton("run", model, *SCORE, status=2)
    (baton.folder / "out/.baton-model").write_text("")
    assert "lacks one of its two lines" in baton("run", model, *SCORE, status=2)
    (baton.folder / "out/.baton-model").unlink()
    assert "no .baton-model" in baton("run", model, *SCORE, status=2)
