"""Compiles the library, command, provider, tests, benchmarks and examples for arm64 macOS, with Zig's clang.

Usage: compile_for_macos.py BUILD_FOLDER [INCLUDE_FOLDER]

The libraries in INCLUDE_FOLDER are used in place of the system's, as Homebrew's newer fmt and Highway would be.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ZIG = Path(str(distribution("ziglang").locate_file("ziglang")))
# Parsing these once, and not for every file, takes most of the time away. Templates are still instantiated.
PRECOMPILED = [
    "algorithm",
    "array",
    "atomic",
    "cmath",
    "functional",
    "map",
    "memory",
    "mutex",
    "optional",
    "span",
    "string",
    "variant",
    "vector",
]
THIRD_PARTY = ["CLI", "fmt", "gmock", "gtest", "hwy", "nlohmann", "protozero", "xxhash.h", "zconf.h", "zlib.h"]
# These need CUDA, MPI, Linux's loader or libFuzzer, so a Mac does not build them.
LEFT_OUT = [
    *["src/cuda", "tests/cuda", "tests/cuda_stubs", "bench/cuda", "cli/ranks/mpi"],
    *["tests/metal/double", "tests/metal/suite", "tests/fuzz", "bench/models/hide_vendors.cpp"],
]
NEON = ["-DBATON_ISA=neon", "-DHWY_COMPILE_ONLY_STATIC"]


def lies_in(path: Path, *folders: str) -> bool:
    return any(path.is_relative_to(ROOT / folder) for folder in folders)


def members_of(file: Path) -> list[Path]:
    """The sources in a unity file. Compiling them one by one also shows that each has the includes that it needs."""
    names = re.findall(r'#include "(.+)"', file.read_text("utf-8")) if file.parent.name == "Unity" else [file]
    return [Path(name).resolve() for name in names]


def sources(build: Path) -> dict[Path, list[str]]:
    """What a Mac would build, with each file's include folders and definitions."""
    found = {ROOT / "src/cuda/absent.cpp": [f"-I{ROOT}/include", f"-I{ROOT}/src", '-DBATON_WHY_NO_CUDA="macOS"']}
    for entry in json.loads((build / "compile_commands.json").read_text("utf-8")):
        words, file = shlex.split(entry["command"]), Path(entry["file"])
        flags = [word for word in words if word.startswith("-I")]
        flags += [f"-isystem{folder}" for folder in re.findall(r"-isystem (\S*onnxruntime\S*)", entry["command"])]
        members = [path for path in members_of(file) if not lies_in(path, *LEFT_OUT)]
        if members and lies_in(members[0], "tests", "bench", "examples"):
            # As a whole, because GoogleTest's headers take seconds to parse.
            found[file] = flags + [word for word in words if re.match(r"-DBATON_(?!VERSION)", word)]
        for path in members:
            if lies_in(path, "src", "cli", "provider"):
                found[path] = flags + (NEON if lies_in(path, "src/cpu/kernels") else [])
    return found


def clang(headers: Path) -> list[str]:
    folders = ["libcxx/include", "libcxxabi/include", "include", "libc/include/any-macos-any"]
    settings = ["HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "ABI_VERSION=1", "ABI_NAMESPACE=__1"]
    return [
        *[str(ZIG / "zig"), "clang", "-target", "arm64-apple-macos13.0", "-mcpu=apple-m1", "-std=c++20", "-nostdinc"],
        *[f"-isystem{ZIG / 'lib' / folder}" for folder in folders],
        *[f"-D_LIBCPP_{setting}" for setting in [*settings, "PSTL_BACKEND_SERIAL"]],
        *[f"-isystem{headers}", "-DFMT_HEADER_ONLY", '-DBATON_VERSION="0"', "-DNDEBUG"],
        *["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", "-Wno-sign-compare"],
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Linux's own headers lie beside these, so only these are linked into the include folder.
        headers = Path(folder)
        for name in THIRD_PARTY:
            choices = [Path(include, name).resolve() for include in [*sys.argv[2:], "/usr/include"]]
            (headers / name).symlink_to(next(filter(Path.exists, choices), choices[-1]))
        (headers / "common.hpp").write_text("".join(f"#include <{name}>\n" for name in [*PRECOMPILED, "fmt/core.h"]))
        compiler = clang(headers)
        precompile = ["-x", "c++-header", "-fpch-instantiate-templates", f"{folder}/common.hpp", "-o", f"{folder}/pch"]
        subprocess.run([*compiler, *precompile], check=True)

        def errors_of(source: tuple[Path, list[str]]) -> str:
            command = [*compiler, "-include-pch", f"{folder}/pch", "-fsyntax-only", *source[1], str(source[0])]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            return f"{source[0]} does not compile:\n{result.stderr}" if result.returncode else ""

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(errors_of, sources(Path(sys.argv[1])).items()))
    if any(results):
        sys.exit("".join(results))
    print(f"All {len(results)} files compile for arm64 macOS.")


if __name__ == "__main__":
    main()
