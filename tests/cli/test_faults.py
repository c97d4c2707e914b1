"""A driver or a library that is old or broken, a store that is damaged, and a process that is killed."""

import subprocess
import sys
import time

import numpy as np
import pytest
from onnx.helper import make_node

ROWS = np.ones((64, 64), np.float32)


@pytest.fixture
def layers(baton):
    """A chain of products that maps all ones to all ones. Each has its own size, and so its own entry in the store."""
    sizes = [64, *range(128, 256, 8), 64]
    nodes = [make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(len(sizes) - 1)]
    weights = {f"w{i}": np.full(sizes[i : i + 2], 1 / sizes[i], np.float32) for i in range(len(nodes))}
    return baton.save(nodes, {"x0": [64, 64]}, {f"x{len(nodes)}": [64, 64]}, weights)


def expect_ones(baton, model, *flags, **environment):
    np.save(baton.folder / "x.npy", ROWS)
    report = baton.json("run", model, "--once", "--input", "x0=x.npy", "--output-dir", "out", *flags, **environment)
    np.testing.assert_allclose(np.load(baton.folder / report["outputs"][0]["file"]), ROWS, rtol=1e-4)
    return report["device"]


def library(path, source):
    """Compiles a shared library. With a source of None, it writes a corrupt file instead."""
    path.write_bytes(b"\x7fELF and no more" * 10)
    if source is not None:
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", path], input=source, text=True, check=True)
    return str(path)


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CUDA")


@needs_linux
@pytest.mark.parametrize(("source", "words"), [(None, "libcuda.so.1"), ("int cuInit() { return 0; }", "too old")])
def test_a_broken_or_old_driver_is_named_and_the_cpu_works(baton, layers, source, words):
    library(baton.folder / "libcuda.so.1", source)
    broken = {"LD_LIBRARY_PATH": str(baton.folder)}
    reason = {entry["backend"]: entry["reason"] for entry in baton.json("devices", **broken)["missing"]}["cuda"]
    if "left out" in reason:
        pytest.skip(reason)
    assert words in reason
    assert words in baton("run", layers, "--device", "cuda", status=1, **broken)
    assert expect_ones(baton, layers, **broken) == "cpu"


@needs_linux
def test_a_gpu_works_without_its_vendor_libraries(baton, layers):
    if not baton.json("devices")["devices"][0]["id"].startswith("cuda"):
        pytest.skip("there is no CUDA device")
    for name in "libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.9":
        library(baton.folder / name, "")
    assert expect_ones(baton, layers, "--tuning", "measure", LD_LIBRARY_PATH=str(baton.folder)) == "cuda:0"


@pytest.mark.parametrize("source", [None, "", "void cblas_sgemm() {} void cblas_dgemm() {}"])
def test_a_blas_that_is_broken_old_or_wrong_is_passed_over(baton, layers, source):
    blas = library(baton.folder / "libblas.so", source)
    for tuning in "off", "measure":
        expect_ones(baton, layers, "--device", "cpu", "--tuning", tuning, BATON_BLAS=blas)


def entries(baton):
    return list((baton.folder / "store").glob("*/*/[0-9a-f]*"))


def test_a_tune_that_is_killed_keeps_what_it_had_measured(baton, layers):
    with baton.start("tune", layers, "--device", "cpu") as process:
        while len(entries(baton)) < 2 and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    if process.returncode == 0:
        pytest.skip("the tuning ended before it could be killed")
    kept = len(entries(baton))
    assert kept >= 2
    assert baton.json("tune", layers, "--device", "cpu")["problems_measured"] == len(entries(baton)) - kept
    expect_ones(baton, layers, "--device", "cpu")


def test_four_processes_tune_at_once_and_damage_is_only_a_miss(baton, layers):
    for process in [baton.start("tune", layers, "--device", "cpu") for _ in range(4)]:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    assert len(entries(baton)) >= 2
    assert baton.json("tune", layers, "--device", "cpu")["problems_measured"] == 0
    for number, entry in enumerate(entries(baton)):
        entry.write_bytes(entry.read_bytes()[: number * 3])
    expect_ones(baton, layers, "--device", "cpu")
    assert baton.json("tune", layers, "--device", "cpu")["problems_measured"] == len(entries(baton))
