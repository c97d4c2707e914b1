"""Which results count as done when a job is run again."""

import os
import shutil
import time

import numpy as np
import pytest
from xxhash import xxh3_128_hexdigest

from .jobs import SCORE, expect_results, fill


def test_after_a_kill_only_what_is_missing_is_done(baton, model):
    arrays = fill(baton, 400)
    with baton.start("run", model, *SCORE) as process:
        while len(list(baton.folder.glob("out/*/y.npy"))) < 5 and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    done = {path: path.stat().st_mtime_ns for path in baton.folder.glob("out/*/y.npy")}
    report = baton.json("run", model, *SCORE)
    assert (report["done_before"], report["scored"]) == (len(done), 400 - len(done))
    assert done == {path: path.stat().st_mtime_ns for path in done}
    expect_results(baton, arrays)


def test_no_stale_result_is_kept(baton, model):
    arrays = fill(baton, 3)
    baton("run", model, *SCORE)
    arrays["item 1.v1"] *= -1
    np.save(baton.folder / "in/item 1.v1.npy", arrays["item 1.v1"])
    (baton.folder / "out/item 2.v1/raw_scores.npy").unlink()
    assert baton.json("run", model, *SCORE)["scored"] == 2
    expect_results(baton, arrays)
    assert "another model or precision" in baton("run", model, *SCORE, "--precision", "bf16", status=2)


def test_an_input_that_is_replaced_by_an_older_file_and_results_that_are_cut_short_are_done_again(baton, model):
    arrays = fill(baton, 4)
    arrays["item 0.v1"] *= -1
    np.save(baton.folder / "older.npy", arrays["item 0.v1"])
    baton("run", model, *SCORE)
    (baton.folder / "older.npy").replace(baton.folder / "in/item 0.v1.npy")
    os.truncate(baton.folder / "out/item 1.v1/y.npy", 0)
    os.truncate(baton.folder / "out/item 2.v1/y.npy", 200)
    assert baton.json("run", model, *SCORE)["scored"] == 3
    expect_results(baton, arrays)


@pytest.mark.parametrize("linked", [False, True])
def test_older_files_that_a_renamed_folder_brings_in_are_scored(baton, model, linked):
    arrays = {stem: -array for stem, array in fill(baton, 3).items()}
    current = baton.folder / ("data" if linked else "in")
    (baton.folder / "in").rename(current)
    (baton.folder / "in").mkdir(exist_ok=True)
    (baton.folder / "next").mkdir()
    for stem, array in arrays.items():
        np.save(baton.folder / f"next/{stem}.npy", array)
        if linked:
            (baton.folder / f"in/{stem}.npy").symlink_to(f"../data/{stem}.npy")
    baton("run", model, *SCORE)
    current.rename(baton.folder / "last")
    (baton.folder / "next").rename(current)
    assert [baton.json("run", model, *SCORE)["scored"] for _ in range(2)] == [3, 0]
    expect_results(baton, arrays)


@pytest.mark.parametrize("ahead", [0, 86400])
def test_the_time_of_a_result_decides_nothing(baton, model, ahead):
    arrays = fill(baton, 2)
    baton("run", model, *SCORE)
    time.sleep(0.02)  # File systems round their times.
    arrays["item 1.v1"] *= -1
    np.save(baton.folder / "in/item 1.v1.npy", arrays["item 1.v1"])
    baton("run", model, *SCORE, "--timeout", "1e-9", status=1)
    for result in baton.folder.glob("out/*/*.npy"):
        os.utime(result, (time.time() + ahead,) * 2)
    assert [baton.json("run", model, *SCORE)["scored"] for _ in range(2)] == [1, 0]
    expect_results(baton, arrays)


@pytest.mark.parametrize("tried_between", [False, True])
@pytest.mark.parametrize("copied_back", [False, True])
def test_copying_results_does_not_make_a_stale_one_count(baton, model, tried_between, copied_back):
    fill(baton, 3)
    baton("run", model, *SCORE)
    np.save(baton.folder / "in/item 1.v1.npy", np.ones(3, np.float32))
    if tried_between:
        baton("run", model, *SCORE, status=2)
    shutil.copytree(baton.folder / "out", baton.folder / "copy", copy_function=shutil.copy)
    if copied_back:
        shutil.copytree(baton.folder / "copy", baton.folder / "out", copy_function=shutil.copy, dirs_exist_ok=True)
    report = baton.json("run", model, "--inputs", "in", "--output-dir", "out" if copied_back else "copy", status=2)
    assert (report["done_before"], [failure["input"] for failure in report["failures"]]) == (2, ["item 1.v1.npy"])
    assert np.load(baton.folder / "copy/item 1.v1/y.npy").shape == (8, 16)


def test_only_what_a_killed_run_left_is_cleared_from_a_folder_of_results(baton, model):
    fill(baton, 1)
    baton("run", model, *SCORE)
    folder = baton.folder / "out/item 0.v1"
    (folder / "y.npy").rename(folder / ".0123456789abcdef.partial")
    (folder / "thesis.partial").touch()
    baton("run", model, *SCORE)
    assert sorted(os.listdir(folder)) == ["raw_scores.npy", "thesis.partial", "y.npy"]


def test_a_job_with_a_ledger_of_version_1_goes_on(baton, model):
    def digest(text):
        return xxh3_128_hexdigest(text.encode())

    fill(baton, 2)
    inputs, out = (baton.folder / "in").resolve(), baton.folder / "out"
    (out / "item 0.v1").mkdir(parents=True)
    for name in "y.npy", "raw_scores.npy":
        np.save(out / "item 0.v1" / name, np.zeros((8, 16), np.float32))
    status = (inputs / "item 0.v1.npy").stat()
    identity = "x {} {} {} {}/".format(status.st_ino, status.st_size, *divmod(status.st_ctime_ns, 10**9))
    (out / ".baton-inputs").write_text(f"1 1\n{digest('item 0.v1')} {digest(identity)}\n")
    (out / ".baton-model").write_text(f"{xxh3_128_hexdigest(model.read_bytes() + b'f32')}\n{inputs}\n")
    report = baton.json("run", model, *SCORE)
    assert (report["done_before"], report["scored"]) == (1, 1)


@pytest.mark.parametrize("form", ["{}\n{}", "\ufeff{}\r\n{}\r\n", "{}\n{}/ \n\n"])
def test_a_job_follows_its_inputs_however_an_editor_saves_their_path(baton, model, form):
    fill(baton, 2)
    baton("run", model, *SCORE)
    moved = (baton.folder / "in").rename(baton.folder / "in 2")
    job = baton.folder / "out/.baton-model"
    job.write_bytes(form.format(job.read_text().split()[0], moved).encode())
    assert baton.json("run", model, "--inputs", moved, "--output-dir", "out")["done_before"] == 2
