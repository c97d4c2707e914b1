"""The package's own structure."""

import ast
import graphlib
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


@pytest.mark.parametrize(("extra", "majors"), [("cuda", {12, 13}), ("cuda12", {12}), ("cuda13", {13})])
def test_a_cuda_extra_takes_its_versions_of_cuda_and_no_cudnn(extra, majors):
    """cuDNN's packages for CUDA 12 and 13 own the same files, so installing one could break the user's PyTorch."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    (toolkit,) = map(Requirement, project["optional-dependencies"][extra])
    assert (toolkit.name, toolkit.extras) == ("cuda-toolkit", {"nvrtc", "cublas"})
    releases = {11: "11.8.0", 12: "12.8.1", 13: "13.0.2", 14: "14.0.0"}
    assert {major for major, release in releases.items() if release in toolkit.specifier} == majors
    assert not any("cuda" in name or "nvidia" in name for name in project["dependencies"])
