"""Scoring a folder under MPI."""

import shutil
import subprocess

import numpy as np
import pytest
from onnx.helper import make_node

from .jobs import SCORE, WEIGHTS, expect_results, fill

# These let Open MPI run as root and with more ranks than cores, and keep it to shared memory.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_btl": "self,vader",
}


def on_ranks(count, *before):
    if not shutil.which("mpirun"):
        pytest.skip("MPI is not installed")
    return {"launcher": ["mpirun", "-n", count, *before], "timeout": 120, **OPEN_MPI}


def test_a_rank_with_another_model_ends_the_job(baton, model):
    fill(baton, 4)
    first = model.rename(baton.folder / "first.onnx")
    other = baton.save([make_node("Neg", ["x"], ["y"])], {"x": ["n", 32]}, {"y": ["n", 32]})
    rank_0 = [baton.command, "run", first, *SCORE, ":", "-n", 1]
    assert "that rank 0 has" in baton("run", other, *SCORE, status=2, **on_ranks(1, *rank_0))
    assert not list(baton.folder.glob("out/*/*.npy"))


def test_the_launcher_of_another_mpi_is_an_error(baton, model):
    on_ranks(2)
    version = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=True).stdout
    foreign = {"OMPI_COMM_WORLD_SIZE": "2"} if "HYDRA" in version else {"PMI_SIZE": "2", "PMI_RANK": "0"}
    fill(baton, 1)
    assert "started 2 ranks, but" in baton("run", model, *SCORE, status=1, timeout=120, **foreign, **OPEN_MPI)
    assert not (baton.folder / "out").exists()


def test_ranks_resume_each_others_work(baton, model):
    arrays = fill(baton, 7)
    baton("run", model, *SCORE, **on_ranks(3))
    for stem in "item 1.v1", "item 6.v1":
        arrays[stem] *= -1
        np.save(baton.folder / f"in/{stem}.npy", arrays[stem])
    assert baton.json("run", model, *SCORE, **on_ranks(2))["scored"] == 2
    assert baton.json("run", model, *SCORE)["scored"] == 0
    expect_results(baton, arrays)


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


def test_one_rank_tunes_for_ranks_with_stores_of_their_own(baton):
    # With a free axis only one route could read the weights, and nothing would be tuned.
    nodes = [make_node("MatMul", ["x", "w"], ["raw/scores"]), make_node("Relu", ["raw/scores"], ["y"])]
    model = baton.save(nodes, {"x": [8, 32]}, {"y": [8, 16], "raw/scores": [8, 16]}, {"w": WEIGHTS})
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
