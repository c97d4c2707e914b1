"""The package's own structure."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import baton as bt
import pytest
from packaging.requirements import Requirement


def test_no_module_imports_itself_through_others():
    def imports_of(path):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module == "baton":
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("baton."):
                yield node.module.removeprefix("baton.")

    imports = {path.stem: set(imports_of(path)) for path in Path(bt.__file__).parent.glob("*.py")}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("tensor") < order.index("ops") < order.index("orchestrator")


PINNED_BY_PYTORCH = {
    12: {"nvidia-cuda-nvrtc-cu12": ["12.4.127", "12.8.93"], "nvidia-cublas-cu12": ["12.4.5.8", "12.8.4.1"]},
    13: {"nvidia-cuda-nvrtc": ["13.0.48", "13.0.88"], "nvidia-cublas": ["13.0.0.19", "13.1.0.3"]},
}


@pytest.mark.parametrize(("extra", "major"), [("cuda", 13), ("cuda12", 12), ("cuda13", 13)])
def test_a_cuda_extra_accepts_what_pytorch_has_installed_and_takes_no_cudnn(extra, major):
    """cuDNN's packages for CUDA 12 and 13 own the same files, so installing one could break the user's PyTorch."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = {need.name: need.specifier for need in map(Requirement, project["optional-dependencies"][extra])}
    assert wanted.keys() == PINNED_BY_PYTORCH[major].keys()
    assert all(pin in wanted[name] for name, pins in PINNED_BY_PYTORCH[major].items() for pin in pins)
    assert not any("cuda" in name or "nvidia" in name for name in project["dependencies"])


def test_nvidias_packages_on_the_path_come_before_the_systems_libraries(tmp_path):
    """They are the ones that a PyTorch imported later will ask for."""
    stubs = Path(bt.__file__).parents[2] / "tests/cuda_stubs"
    if not stubs.exists():
        pytest.skip("the stand-ins for CUDA's libraries are only in a build folder that has CUDA")
    packaged = tmp_path / "nvidia/cu13/lib/libcublasLt.so.13"
    packaged.parent.mkdir(parents=True)
    shutil.copy(stubs / "libraries" / packaged.name, packaged)
    settings = {
        "LD_LIBRARY_PATH": f"{stubs}/driver:{stubs}/libraries",
        "PYTHONPATH": f"{Path(bt.__file__).parents[1]}:{tmp_path}",
    }
    script = "import baton; baton.Device('cuda').capabilities; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True)
    assert {word for word in maps.split() if "cublasLt" in word} == {str(packaged)}
