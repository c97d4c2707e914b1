"""What `cmake --install` gives, as a user's project meets it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnx.parser
import onnxruntime
import pytest

HERE = Path(__file__).parent


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def expect_to_work(program, **environment):
    assert run(program, **environment).startswith("14\nmatmul: inner sizes differ")


def test_the_cmake_package_builds_the_examples(prefix, tmp_path):
    run("cmake", "-S", HERE, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    expect_to_work(tmp_path / "main")


def test_pkg_config_builds_a_program(prefix, tmp_path):
    (file,) = prefix.rglob("baton.pc")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "baton", PKG_CONFIG_PATH=str(file.parent)))
    run("c++", "-std=c++20", HERE / "main.cpp", *flags, f"-Wl,-rpath,{file.parents[1]}", "-o", tmp_path / "main")
    expect_to_work(tmp_path / "main")


def test_the_command_runs_from_there(prefix):
    assert "cpu" in run(prefix / "bin/baton", "devices")


def test_the_library_is_a_provider_for_a_program_that_knows_only_onnx_runtime(prefix, tmp_path):
    headers = next(HERE.parents[1].glob("build/onnxruntime/**/onnxruntime_cxx_api.h"), None)
    if headers is None:
        pytest.skip("scripts/test did not install ONNX Runtime's headers, for which it needs micromamba")
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")
    for soname in "libonnxruntime.so.1", runtime.name:
        (tmp_path / soname).symlink_to(runtime)
    graph = "square (float[1024, 1024] x) => (float[1024, 1024] y) { y = MatMul(x, x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}'), tmp_path / "model.onnx")
    client, flags = tmp_path / "client", [f"-I{headers.parent}", runtime, f"-Wl,-rpath,{tmp_path}"]
    run("c++", "-std=c++20", HERE / "onnxruntime_client.cpp", *flags, "-o", client)
    library = next(prefix.glob("lib*/libbaton.*"))
    assert float(run(client, library, tmp_path / "model.onnx", BATON_CACHE_DIR=str(tmp_path / "store"))) == 1024


@pytest.mark.skipif(sys.platform != "linux", reason="it reads an ELF file")
def test_the_library_is_small_and_exports_only_what_the_headers_declare(prefix):
    (library,) = prefix.rglob("libbaton.so.0.1")
    assert library.stat().st_size < 10_000_000
    headers = [header for header in (prefix / "include/baton").iterdir() if header.name != "opaque.hpp"]
    declared = set(re.findall(r"\w+", "".join(header.read_text("utf-8") for header in headers)))
    declared -= set(re.findall(r"(?:class|struct) (\w+)", (prefix / "include/baton/opaque.hpp").read_text("utf-8")))
    symbols = run("nm", "--dynamic", "--demangle", "--defined-only", "--just-symbols", library).splitlines()
    assert len(symbols) > 100
    for symbol in set(symbols) - {"CreateEpFactories", "ReleaseEpFactory"}:
        name = re.match(r"(?:[a-z ]+ for )?baton::([\w:]+)", symbol)
        assert name, symbol
        assert set(re.findall(r"\w+", name[1])) <= declared, symbol
