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
    if process.returncode == 0:
        pytest.skip("the job ended before it could be killed")
    done = {path: path.stat().st_mtime_ns for path in baton.folder.glob("out/*/y.npy")}
    assert len(done) >= 5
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
    assert (baton.folder / ("out" if copied_back else "copy") / "item 1.v1/.baton-stale").exists()


def test_only_what_a_killed_run_left_is_cleared_from_a_folder_of_results(baton, model):
    fill(baton, 1)
    baton("run", model, *SCORE)
    folder = baton.folder / "out/item 0.v1"
    (folder / "y.npy").rename(folder / ".0123456789abcdef.partial")
    (folder / "thesis.partial").touch()
    baton("run", model, *SCORE)
    assert sorted(os.listdir(folder)) == ["raw_scores.npy", "thesis.partial", "y.npy"]


def test_an_input_that_is_finished_through_a_memory_map_is_scored_again(baton, model):
    arrays = fill(baton, 2)
    mapped = np.lib.format.open_memmap(baton.folder / "in/item 0.v1.npy", "r+")
    mapped[:] = 0
    baton("run", model, *SCORE)
    mapped[:] = arrays["item 0.v1"]  # The page is dirty already, so the file's times stay as they are.
    assert baton.json("run", model, *SCORE)["scored"] == 1
    expect_results(baton, arrays)


@pytest.mark.parametrize("restored", ["item 0.v1", "."])
def test_an_old_result_that_is_copied_in_is_scored_again(baton, model, restored):
    arrays = fill(baton, 2)
    baton("run", model, *SCORE)
    shutil.copytree(baton.folder / "out", baton.folder / "backup")
    arrays["item 0.v1"] *= -1
    np.save(baton.folder / "in/item 0.v1.npy", arrays["item 0.v1"])
    baton("run", model, *SCORE)
    shutil.copytree(baton.folder / "backup" / restored, baton.folder / "out" / restored, dirs_exist_ok=True)
    assert baton.json("run", model, *SCORE)["scored"] == 1
    expect_results(baton, arrays)


def test_an_input_that_is_saved_again_with_the_same_values_stays_done(baton, model):
    arrays = fill(baton, 2)
    baton("run", model, *SCORE)
    shutil.rmtree(baton.folder / "in")
    fill(baton, 2)
    np.save(baton.folder / "in/item 0.v1.npy", np.asfortranarray(arrays["item 0.v1"].astype(">f4")))
    assert baton.json("run", model, *SCORE)["done_before"] == 2


def test_a_journal_that_is_cut_short_costs_only_its_last_result(baton, model):
    fill(baton, 3)
    baton("run", model, *SCORE)
    journal = baton.folder / "out/.baton-inputs.0"
    os.truncate(journal, journal.stat().st_size - 10)
    assert [baton.json("run", model, *SCORE)["scored"] for _ in range(2)] == [1, 0]


def test_a_folder_of_version_1_is_migrated(baton, model):
    def digest(text):
        return xxh3_128_hexdigest(text.encode())

    fill(baton, 5)
    inputs, out = (baton.folder / "in").resolve(), baton.folder / "out"
    stems, entries = [f"item {number}.v1" for number in range(4)], "1 4\n"
    for stem in stems:
        (out / stem).mkdir(parents=True)
        for name in "y.npy", "raw_scores.npy":
            np.save(out / stem / name, np.zeros((8, 16), np.float32))
        status = (inputs / f"{stem}.npy").stat()
        identity = "x {} {} {} {}/".format(status.st_ino, status.st_size, *divmod(status.st_ctime_ns, 10**9))
        entries += f"{digest(stem)} {digest(identity)}\n"
    (out / ".baton-inputs").write_text(entries)
    (out / ".baton-model").write_text(f"{xxh3_128_hexdigest(model.read_bytes() + b'f32')}\n{inputs}\n")
    (out / stems[1] / ".baton-stale").touch()
    os.truncate(out / stems[2] / "y.npy", 200)
    np.save(baton.folder / "new.npy", np.ones((8, 32), np.float32))
    (baton.folder / "new.npy").replace(inputs / f"{stems[3]}.npy")

    assert [baton.json("run", model, *SCORE)["done_before"] for _ in range(2)] == [1, 5]
    assert [np.load(out / stem / "y.npy").any() for stem in stems] == [False, True, True, True]
    np.save(out / stems[0] / "y.npy", np.ones((8, 16), np.float32))
    assert baton.json("run", model, *SCORE)["scored"] == 1


@pytest.mark.parametrize("form", ["{}\n{}", "{}\r{}\r", "\ufeff{}\r\n{}\r\n", "{}\n{}/ \n\n"])
def test_a_job_follows_its_inputs_however_an_editor_saves_their_path(baton, model, form):
    fill(baton, 2)
    baton("run", model, *SCORE)
    moved = (baton.folder / "in").rename(baton.folder / "in 2")
    job = baton.folder / "out/.baton-model"
    job.write_bytes(form.format(job.read_text().split()[0], moved).encode())
    assert baton.json("run", model, "--inputs", moved, "--output-dir", "out")["done_before"] == 2
