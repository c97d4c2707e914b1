"""`baton run --inputs`, alone and under MPI."""

import contextlib
import fcntl
import os
import shutil
import time

import numpy as np
import pytest
from onnx.helper import make_node
from xxhash import xxh3_128_hexdigest

WEIGHTS = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32)
SCORE = ["--inputs", "in", "--output-dir", "out", "--device", "cpu"]
# Open MPI's leave to run as the administrator and on fewer cores than ranks, and to stay on this machine.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_btl": "self,vader",
}


@pytest.fixture
def model(baton):
    nodes = [make_node("MatMul", ["x", "w"], ["raw/scores"]), make_node("Relu", ["raw/scores"], ["y"])]
    return baton.save(nodes, {"x": ["n", 32]}, {"y": ["n", 16], "raw/scores": ["n", 16]}, {"w": WEIGHTS})


def fill(baton, count):
    (baton.folder / "in").mkdir()
    arrays = {f"item {i}.v1": np.random.default_rng(i).normal(size=(8, 32)).astype(np.float32) for i in range(count)}
    for stem, array in arrays.items():
        np.save(baton.folder / f"in/{stem}.npy", array)
    return arrays


def expect_results(baton, arrays):
    assert {path.name for path in (baton.folder / "out").iterdir() if path.is_dir()} == set(arrays)
    for stem, array in arrays.items():
        folder = baton.folder / "out" / stem
        assert sorted(os.listdir(folder)) == ["raw_scores.npy", "y.npy"]
        np.testing.assert_allclose(np.load(folder / "y.npy"), np.maximum(array @ WEIGHTS, 0), atol=1e-4)


def on_ranks(count, *before):
    if not shutil.which("mpirun"):
        pytest.skip("MPI is not installed")
    return {"launcher": ["mpirun", "-n", count, *before], "timeout": 120, **OPEN_MPI}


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


@contextlib.contextmanager
def held_at_its_first_failure(baton, model, *flags):
    """A job that has listed its inputs, and waits to name a bad one until the block ends."""
    bad = baton.folder / "in/a bad one.npy"
    bad.write_text("junk")
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b" " * 4096)
    os.set_blocking(writing, True)
    with baton.start("run", model, *flags, stderr=writing) as job, open(reading) as errors:
        os.close(writing)
        while not (baton.folder / "out/.baton-model").exists() and job.poll() is None:
            time.sleep(0.01)
        said = []
        yield said
        said += errors.read().splitlines()
        assert "a bad one" in "".join(said)
    assert job.returncode == 2
    bad.unlink(missing_ok=True)


def test_a_result_of_files_that_came_after_the_listing_is_not_taken_for_that_of_those_listed(baton, model):
    arrays = fill(baton, 4)
    shutil.copytree(baton.folder / "in", baton.folder / "next")
    np.save(baton.folder / "next/item 3.v1.npy", -arrays["item 3.v1"])
    with held_at_its_first_failure(baton, model, *SCORE) as said:
        (baton.folder / "in").rename(baton.folder / "first")
        (baton.folder / "next").rename(baton.folder / "in")
    assert said[-1].startswith('baton: changed during the job, so the next run scores it again: "item')
    shutil.rmtree(baton.folder / "in")
    (baton.folder / "first").rename(baton.folder / "in")
    baton("run", model, *SCORE, status=2)
    expect_results(baton, arrays)


def test_a_job_stays_with_its_inputs_when_the_link_to_them_is_turned(baton, model):
    arrays = fill(baton, 4)
    link = baton.folder / "latest"
    link.symlink_to("in")
    with held_at_its_first_failure(baton, model, "--inputs", "latest", "--output-dir", "out"):
        link.unlink()
        link.symlink_to("store")
    expect_results(baton, arrays)


def test_a_second_job_waits_for_the_first_and_leaves_its_results_alone(baton, model):
    arrays = fill(baton, 4)
    with held_at_its_first_failure(baton, model, *SCORE):
        second = baton.start("run", model, *SCORE, "--precision", "bf16")
        assert "waiting for another job" in second.stderr.readline()
    assert "another model or precision" in second.communicate(timeout=60)[1]
    expect_results(baton, arrays)


def test_a_model_that_is_replaced_while_a_job_starts_ends_it(baton, model):
    fill(baton, 2)
    (baton.folder / "out").mkdir()
    with (baton.folder / "out/.baton-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = baton.start("run", model, *SCORE)
        assert "waiting for another job" in job.stderr.readline()
        model.unlink()
        baton.save([make_node("Neg", ["x"], ["y"])], {"x": ["n", 32]}, {"y": ["n", 32]})
    assert "changed while the job was starting" in job.communicate(timeout=60)[1]
    assert not list(baton.folder.glob("out/*/*.npy"))


def test_a_rank_with_another_model_ends_the_job(baton, model):
    fill(baton, 4)
    first = model.rename(baton.folder / "first.onnx")
    other = baton.save([make_node("Neg", ["x"], ["y"])], {"x": ["n", 32]}, {"y": ["n", 32]})
    rank_0 = [baton.command, "run", first, *SCORE, ":", "-n", 1]
    assert "that rank 0 has" in baton("run", other, *SCORE, status=2, **on_ranks(1, *rank_0))
    assert not list(baton.folder.glob("out/*/*.npy"))


def test_only_what_a_killed_run_left_is_cleared_from_a_folder_of_results(baton, model):
    fill(baton, 1)
    baton("run", model, *SCORE)
    folder = baton.folder / "out/item 0.v1"
    (folder / "y.npy").rename(folder / ".0123456789abcdef.partial")
    (folder / "thesis.partial").touch()
    baton("run", model, *SCORE)
    assert sorted(os.listdir(folder)) == ["raw_scores.npy", "thesis.partial", "y.npy"]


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


@pytest.mark.parametrize("damage", [lambda text: "", lambda text: text[:80], lambda text: "2" + text[1:]])
def test_without_a_ledger_that_it_can_read_no_folder_is_taken_over(baton, model, damage):
    fill(baton, 3)
    baton("run", model, *SCORE)
    ledger = baton.folder / "out/.baton-inputs"
    ledger.write_text(damage(ledger.read_text()))
    assert ".baton-inputs is lost, cut short or not of version 1" in baton("run", model, *SCORE, status=2)
    for folder in baton.folder.glob("out/item*"):
        shutil.rmtree(folder)
    assert [baton.json("run", model, *SCORE)["scored"] for _ in range(2)] == [3, 0]


@pytest.mark.parametrize("form", ["{}\n{}", "\ufeff{}\r\n{}\r\n", "{}\n{}/ \n\n"])
def test_a_job_follows_its_inputs_however_an_editor_saves_their_path(baton, model, form):
    fill(baton, 2)
    baton("run", model, *SCORE)
    moved = (baton.folder / "in").rename(baton.folder / "in 2")
    job = baton.folder / "out/.baton-model"
    job.write_bytes(form.format(job.read_text().split()[0], moved).encode())
    assert baton.json("run", model, "--inputs", moved, "--output-dir", "out")["done_before"] == 2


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
    (baton.folder / "out/.baton-model").unlink()
    assert "no .baton-model" in baton("run", model, *SCORE, status=2)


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
    assert "has no .npy file, and no subfolder with x.npy" in baton("run", model, *SCORE, status=2)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_ranks_give_the_bytes_of_one_process(baton, model, count):
    def results():
        return {path: path.read_bytes() for path in baton.folder.glob("out/*/*")}

    fill(baton, 40)
    baton("run", model, *SCORE, "--tuning", "off", BATON_THREADS="1")
    alone = results()
    shutil.rmtree(baton.folder / "out")
    report = baton.json("run", model, *SCORE, "--tuning", "off", BATON_THREADS="1", **on_ranks(count))
    assert (len(report["ranks"]), report["scored"]) == (count, 40)
    assert results() == alone


def test_one_rank_tunes_for_ranks_with_stores_of_their_own(baton, model):
    arrays = fill(baton, 9)
    own_store = ["sh", "-c", 'BATON_CACHE_DIR=store$$ exec "$0" "$@"']
    report = baton.json("run", model, *SCORE, "--tuning", "measure", **on_ranks(3, *own_store))
    assert [rank["tuned"] for rank in report["ranks"]] == [True, False, False]
    stores = [sorted(file.read_bytes() for file in store.glob("*/routes/*")) for store in baton.folder.glob("store*")]
    assert stores[0]
    assert stores == [stores[0]] * 3
    expect_results(baton, arrays)


def test_a_faster_rank_takes_more(baton):
    nodes = [make_node("MatMul", ["x", "x"], ["square"]), make_node("ReduceMax", ["square"], ["y"])]
    model = baton.save(nodes, {"x": ["n", "n"]}, {"y": [1, 1]})
    (baton.folder / "in").mkdir()
    # Whoever takes the first is the slower rank.
    for number, size in enumerate([3000] + [2] * 30):
        np.save(baton.folder / f"in/{number:02}.npy", np.ones((size, size), np.float32))
    report = baton.json("run", model, *SCORE, "--tuning", "off", BATON_THREADS="1", **on_ranks(2))
    assert max(rank["scored"] for rank in report["ranks"]) >= 25


def test_a_rank_that_gets_only_refusals_does_not_end_a_job_that_runs(baton):
    nodes = [make_node("MatMulInteger", ["x", "w", "zero"], ["y"])]
    weights = {"w": np.ones((4, 4), np.uint8), "zero": np.array(1, np.uint8)}
    model = baton.save(nodes, {"x": (np.uint8, None)}, {"y": (np.int32, None)}, weights)
    (baton.folder / "in").mkdir()
    # A vector with a zero point is refused.
    for number, shape in enumerate([(2, 4)] + [(4,)] * 99):
        np.save(baton.folder / f"in/{number:02}.npy", np.ones(shape, np.uint8))
    out, _ = baton.outputs("run", model, *SCORE, status=1, **on_ranks(2))
    assert "Scored 1 input" in out
    assert "99 failed" in out


def test_a_fatal_error_on_one_rank_ends_the_job_with_its_message(baton, model):
    fill(baton, 40)
    baton("run", model, *SCORE)
    for result in baton.folder.glob("out/*/y.npy"):
        result.unlink()
    (baton.folder / "out/item 30.v1/y.npy").mkdir()
    errors = baton("run", model, *SCORE, status=1, **on_ranks(4))
    assert "baton, rank" in errors
    assert "item 30.v1" in errors
