import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"


@pytest.mark.parametrize(
    ("file", "header", "status"),
    [
        ("src/graph/a.cpp", '"core/text.hpp"', 0),
        ("src/core/a.cpp", '"graph/plan.hpp"', 1),
        ("src/cpu/kernels/a.cpp", '"cuda/cuda.hpp"', 1),
        ("include/baton/a.hpp", "<fmt/format.h>", 1),
    ],
)
def test_folders_may_include_only_downward(tmp_path, file, header, status):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    assert subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True).returncode == status
