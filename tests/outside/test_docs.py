"""Every snippet and link of the README and the docs, and the programs of release 0.1.0, against an installed Baton."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnx.parser
import pytest
from baton import _core

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASE = "9da6a9bde188136dc616b5d6ed083efaae154237"  # 0.1.0


def released_files(*paths):
    """The texts of release 0.1.0 by their paths. Empty without git's history."""

    def git(*words):
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, encoding="utf-8", check=False).stdout

    names = git("ls-tree", "-r", "--name-only", RELEASE, *paths).split()
    return {Path(name): git("show", f"{RELEASE}:{name}") for name in names}


def snippets(language):
    """Today's, and those of the release that have changed since, but for excerpts of the source."""
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    # The tutorial's Python is one program, and the reference's C++ is the headers.
    pages = [page for page in PAGES if (page.stem, language) not in [("tutorial", "python"), ("api_cpp", "cpp")]]
    found = {text: page.stem for page in pages for text in pattern.findall(page.read_text("utf-8"))}
    for page, content in RELEASED_PAGES.items():
        for text in pattern.findall(content):
            if not text.startswith("// src/"):
                found.setdefault(text, f"0.1.0-{page.stem}")
    return [pytest.param(text, id=name) for text, name in found.items()]


def without_comments(source):
    return re.sub(r"(?m)^ *//.*\n", "", source)


# The page on performance only says how its own figures were measured.
RELEASED_PAGES = {
    path: text for path, text in released_files("README.md", "docs").items() if path.stem != "performance"
}


@pytest.fixture
def run(prefix, tmp_path):
    """Runs a command among the files that the docs speak of."""
    graph = "model (float[2, 8] x) => (float[2, 8] y) { y = Softmax(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}'), tmp_path / "model.onnx")
    (tmp_path / "photos").mkdir()
    for name in "x.npy", "photos/cat.npy", "photos/dog.npy":
        np.save(tmp_path / name, np.ones((2, 8), np.float32))
    settings = {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "build/release/python"),
        "BATON_CACHE_DIR": str(tmp_path / "store"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    return lambda *command: subprocess.run(command, cwd=tmp_path, env=os.environ | settings, check=True, timeout=600)


def build_program(source, run, prefix, folder):
    (folder / "main.cpp").write_text(source, "utf-8")
    library = next(prefix.rglob("libbaton.*"))
    run("c++", "-std=c++20", "main.cpp", f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}", "-o", "main")


@pytest.mark.parametrize("text", snippets("cpp"))
def test_cpp_runs_or_is_an_excerpt_of_the_file_that_it_names(text, run, prefix, tmp_path):
    if excerpt := re.fullmatch(r"// ((?:src|tests)/\S+)\n(.*)", text, re.DOTALL):
        assert excerpt[2] in (ROOT / excerpt[1]).read_text("utf-8")
        return
    headers = "#include <algorithm>\n#include <baton/baton.hpp>\n#include <iostream>\n"
    build_program(f"{headers}int main() {{\n{text}}}\n", run, prefix, tmp_path)
    if sys.platform == "darwin" or 'Device{"metal"}' not in text:
        run("./main")


def test_the_examples_of_the_release_run_unchanged(run, prefix, tmp_path):
    """CTest runs those that are still today's."""
    released = [text for path, text in released_files("examples").items() if path.suffix == ".cpp"]
    if not released:
        pytest.skip("this copy lacks git's history, so neither the examples nor the snippets of 0.1.0 are run")
    today = {without_comments(path.read_text("utf-8")) for path in ROOT.glob("examples/*.cpp")}
    for text in {without_comments(text) for text in released} - today:
        build_program(text, run, prefix, tmp_path)
        run("./main")


@pytest.mark.parametrize("text", snippets("python"))
def test_python_runs(text, run):
    if "onnxruntime_ep" in text and not _core.has_provider:
        pytest.skip("this build has no provider for ONNX Runtime")
    run(sys.executable, "-c", text)


def test_the_tutorial_prints_what_it_shows(run, capfd):
    try:
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"the model can't be downloaded: {error}")
    blocks = re.findall(
        r"^```(\w*)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    capfd.readouterr()
    run(sys.executable, "-c", "".join(text for language, text in blocks if language == "python"))
    printed = re.sub(r" on \S+, built", " on cpu, built", capfd.readouterr().out)
    assert printed == "".join(text for language, text in blocks if not language)


def test_the_readmes_headline_and_plot_follow_from_the_measured_rows():
    script = runpy.run_path(str(ROOT / "bench/models/plot.py"))
    assert script["summary"]() in (ROOT / "README.md").read_text("utf-8")
    assert script["PLOT"].read_text("utf-8") == script["plot"](), "run bench/models/plot.py"


def test_the_api_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "scripts/api_reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run scripts/api_reference.py"


@pytest.mark.parametrize("text", snippets("sh"))
def test_the_command_runs_and_other_shell_code_parses(text, run):
    """The rest installs or takes minutes, or needs a GPU, a Mac or a cluster."""
    if "mpirun" in text and not shutil.which("mpirun"):
        pytest.skip("MPI is not installed")
    run("sh", "-ec" if text.startswith("baton ") else "-nc", text)
    for path in re.findall(r"(?<![\w/])(?:scripts|bench)/[\w/.]+", text):
        assert (ROOT / path).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_snippet_escapes_these_tests_by_a_broken_fence(page):
    text = page.read_text("utf-8")
    assert text.startswith("# ")
    assert {line for line in text.splitlines() if "```" in line} <= {"```", "```cpp", "```python", "```sh"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_paths_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path in re.findall(r"`((?:src|include|tests|examples|scripts|bench|python|docs)/[\w/.]*)`", text):
        assert (ROOT / path).exists()
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), flags=re.MULTILINE)
            assert anchor in [heading.replace(" ", "-").replace(".", "") for heading in headings]
