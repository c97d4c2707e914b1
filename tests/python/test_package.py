"""The package's own structure."""

import ast
import graphlib
from pathlib import Path

import baton as bt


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
