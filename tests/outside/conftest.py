import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where Baton is installed. It is moved afterwards, as packagers do."""
    folder = tmp_path_factory.mktemp("install")
    build = Path(__file__).parents[2] / "build/release"
    subprocess.run(["cmake", "--install", build, "--prefix", folder / "first", "--strip"], check=True)
    return (folder / "first").rename(folder / "moved")
