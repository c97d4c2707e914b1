"""Inputs, models and jobs that come while a job runs."""

import contextlib
import fcntl
import os
import shutil
import time

import numpy as np
from onnx.helper import make_node

from .jobs import SCORE, WEIGHTS, expect_results, fill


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
        yield
        assert "a bad one" in errors.read()
    assert job.returncode == 2
    bad.unlink(missing_ok=True)


def test_a_result_of_files_that_came_after_the_listing_is_not_taken_for_that_of_those_listed(baton, model):
    arrays = fill(baton, 4)
    shutil.copytree(baton.folder / "in", baton.folder / "next")
    np.save(baton.folder / "next/item 3.v1.npy", -arrays["item 3.v1"])
    with held_at_its_first_failure(baton, model, *SCORE):
        (baton.folder / "in").rename(baton.folder / "first")
        (baton.folder / "next").rename(baton.folder / "in")
    assert np.allclose(
        np.load(baton.folder / "out/item 3.v1/raw_scores.npy"), -arrays["item 3.v1"] @ WEIGHTS, atol=1e-4
    )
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
