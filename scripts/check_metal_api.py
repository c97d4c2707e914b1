"""Checks the Metal back end's table of Apple's API against the metadata that PyObjC takes from Apple's SDK.

Usage: check_metal_api.py TABLE_PROGRAM CACHE_FOLDER
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PYOBJC_VERSION = "12.2.2"
PACKAGES = {
    "Foundation": "Cocoa",
    "Metal": "Metal",
    "MetalPerformanceShaders": "MetalPerformanceShaders",
    "MetalPerformanceShadersGraph": "MetalPerformanceShadersGraph",
}
OLDEST_MACOS = 13
# NSObject is declared by the runtime's own headers, which the metadata does not cover.
INHERITED_INIT = {"selector": "init", "class_method": False, "args": [], "retval": {"typestr": "@"}}


def fetch(framework: str, destination: Path) -> None:
    # The source archive refuses to build outside macOS, so pip fails, but by then it has unpacked it.
    with tempfile.TemporaryDirectory() as folder:
        package = f"pyobjc-framework-{PACKAGES[framework]}=={PYOBJC_VERSION}"
        flags = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--no-clean", "--dest", folder]
        command = [sys.executable, "-m", "pip", "download", *flags, package]
        pip = subprocess.run(command, env={**os.environ, "TMPDIR": folder}, capture_output=True, text=True, check=False)
        found = [
            path for path in Path(folder).rglob("arm64-*.fwinfo") if path.parent.name in ("raw", f"raw.{framework}")
        ]
        if not found:
            sys.exit(f"{package} gave no metadata:\n{pip.stderr}")
        shutil.move(max(found), destination)


def load(framework: str, cache: Path) -> Json:
    path = cache / f"{framework}-{PYOBJC_VERSION}.fwinfo"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        fetch(framework, path)
    lines = path.read_text("utf-8").splitlines()
    definitions: Json = json.loads("\n".join(line for line in lines if not line.startswith("//")))["definitions"]
    return definitions


class Sdk:
    def __init__(self, cache: Path) -> None:
        self.frameworks = {name: load(name, cache) for name in PACKAGES}

    def named(self, section: str, name: str) -> list[Json]:
        return [framework[section][name] for framework in self.frameworks.values() if name in framework[section]]

    def methods(self, receiver: str) -> list[Json]:
        """The methods of a class or protocol, followed by those that it inherits."""
        if receiver == "NSObject":
            return [INHERITED_INIT]
        found: list[Json] = []
        for owner in self.named("classes", receiver) + self.named("formal_protocols", receiver):
            found += [{"introduced": owner.get("introduced")} | method for method in owner.get("methods", [])]
            for parent in [*filter(None, [owner.get("super")]), *owner.get("implements", [])]:
                found += self.methods(parent)
        return found

    def declaration(self, entry: Json) -> Json | None:
        if entry["kind"] == "Function":
            function: Json | None = self.frameworks.get(entry["receiver"], {}).get("functions", {}).get(entry["name"])
            return function
        wanted = (entry["name"], entry["kind"] == "ClassMethod")
        return next((m for m in self.methods(entry["receiver"]) if (m["selector"], m["class_method"]) == wanted), None)


def plain_type(typed: Json) -> str:
    """The type encoding without struct names, and with a generic parameter as an object."""
    return re.sub(r"^(\^?)\?$", r"\1@", re.sub(r"\{\w+=", "{", typed["typestr"]))


def constant_fault(entry: Json, sdk: Sdk) -> str | None:
    declared = sdk.named("enum", entry["name"])
    if not declared:
        return "does not exist"
    if declared[0]["value"] != entry["value"]:
        return f"is {declared[0]['value']}, not {entry['value']}"
    return None


def fault(entry: Json, sdk: Sdk) -> str | None:
    if entry["kind"] == "Constant":
        return constant_fault(entry, sdk)
    declared = sdk.declaration(entry)
    if declared is None:
        return f"does not exist in {entry['receiver']}"
    parameters = [plain_type(argument) for argument in declared["args"] if argument["typestr"] != "v"]
    if (plain_type(declared["retval"]), parameters) != (entry["result"], entry["parameters"]):
        return f"takes {parameters} and gives {plain_type(declared['retval'])}"
    by_name = entry["result"] == "@" and re.match(r"(new|init|copy|alloc)(?![a-z])", entry["name"]) is not None
    if entry["owned"] != (by_name or declared["retval"].get("already_cfretained", False)):
        return "has the wrong ownership"
    introduced = str(declared.get("introduced") or 0)
    if [int(part) for part in introduced.split(".")][:2] > [entry["since"], 0]:
        return f"needs macOS {introduced}"
    return None


def seeded_mistakes(table: list[Json]) -> list[Json]:
    """Wrong variants of each entry (name, value, types, ownership, version), which the check must all reject."""
    mistakes = [entry | {"name": entry["name"][:-1]} for entry in table]
    for entry in table:
        if entry["kind"] == "Constant":
            mistakes.append(entry | {"value": entry["value"] + 1})
            continue
        mistakes += [entry | {"result": "f"}, entry | {"owned": not entry["owned"]}, entry | {"receiver": "NSNone"}]
        mistakes.append(entry | {"parameters": [*entry["parameters"][:-1], "f"]})
        if entry["since"] > OLDEST_MACOS:
            mistakes.append(entry | {"since": OLDEST_MACOS})
    return mistakes


def main() -> None:
    table: list[Json] = json.loads(subprocess.run([sys.argv[1]], capture_output=True, check=True).stdout)
    sdk = Sdk(Path(sys.argv[2]))
    mistakes = seeded_mistakes(table)
    problems = [f"{entry['name']} {text}" for entry in table if (text := fault(entry, sdk))]
    problems += [f"a seeded mistake went unseen: {mistake}" for mistake in mistakes if not fault(mistake, sdk)]
    if problems:
        sys.exit("\n".join(problems))
    print(f"All {len(table)} entries agree with Apple's SDK, and all {len(mistakes)} seeded mistakes were caught.")


if __name__ == "__main__":
    main()
