"""Writes docs/api_python.md from the docstrings, and docs/api_cpp.md from the public headers.

Usage: PYTHONPATH=build/release/python .venv/bin/python scripts/api_reference.py
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import baton

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "`scripts/api_reference.py` writes this page from {}. The [tutorial](tutorial.md) is a better place to start."
# These are public as a whole, beside the names of `baton.__all__`.
SUBMODULES = ["onnxruntime_ep", "onnx_backend"]
FIRST_SECTIONS = ["Model", "Graph", "State", "Tensor", "Options", "Ops"]


def page(title: str, source: str, sections: dict[str, list[str]]) -> str:
    contents = ", ".join(f"[{name}](#{name.lower().replace(' ', '-').replace('.', '')})" for name in sections)
    parts = [part for name, body in sections.items() for part in (f"## {name}", *body)]
    return "\n\n".join([f"# {title}", NOTICE.format(source), contents, *parts]) + "\n"


def prose(subject: object) -> list[str]:
    """Its docstring's paragraphs, in which lines such as "device: the default is..." become a list."""
    text = inspect.cleandoc(subject.__doc__ or "")
    # The bindings and dataclasses put a signature in place of a missing docstring, or in front of one.
    text = re.sub(r"\A(\w*\(.*\n?)+", "", text).strip()
    if first := re.match(r"Overloaded function\.\s+1\. .*\s+(.*)", text):  # The later overloads only refuse.
        text = first[1]
    return [re.sub(r"(?<=\n)(\w+(?:, \w+)*): ", r"- `\1`: ", text)] if text else []


def call_form(name: str, function: Any) -> str:
    """Without the types, whose aliases would unfold into long unions. The package ships them for editors."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        bound = re.match(r"\w+\((?:self(?:, )?)?(.*)\) ->", function.__doc__ or "")
        names = re.findall(r"(\w+):", bound[1]) if bound else []
        return f"{name}({', '.join(names)})"
    parameters = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"{name}{inspect.Signature(parameters)}"


def member_lines(owner: type) -> Iterator[str]:
    bases = [base for base in owner.__mro__ if base is owner or base.__module__.startswith("baton._")]
    members = {name: member for base in reversed(bases) for name, member in vars(base).items()}
    fields = {name: None for name in getattr(owner, "__annotations__", {})}
    for name, member in sorted((fields | members).items()):
        if name.startswith("_") or f"`{name}`:" in "".join(prose(owner)):
            continue
        is_method = name not in fields and callable(getattr(owner, name))
        subject = getattr(owner, name) if is_method else member
        text = prose(subject) if is_method or isinstance(member, property) else []
        line = ": ".join([f"- `{call_form(name, subject) if is_method else name}`", *text])
        yield re.sub(r"\n+", "\n  ", line)


def entry(name: str, subject: Any) -> list[str]:
    if not inspect.isclass(subject):
        return [f"### `{call_form(name, subject)}`", *prose(subject)]
    has_constructor = inspect.isfunction(inspect.unwrap(vars(subject).get("__init__", len)))
    heading = call_form(name, subject.__init__) if has_constructor else name
    bases = [f"`{base.__name__}`" for base in subject.__bases__ if base.__name__ in baton.__all__]
    lineage = [f"Derives from {' and '.join(bases)}."] if bases else []
    return [f"### class `{heading}`", *prose(subject), *lineage, *filter(None, ["\n".join(member_lines(subject))])]


def public_names(module: ModuleType) -> list[str]:
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return list(getattr(module, "__all__", [name for name in own if not name.startswith("_")]))


def python_page() -> str:
    sections: dict[str, list[str]] = {title: [] for title in FIRST_SECTIONS}
    for name in sorted(baton.__all__, key=lambda name: getattr(baton, name).__module__.replace("._", ".~")):
        module = importlib.import_module(getattr(baton, name).__module__)
        is_private = "._" in module.__name__
        title = "Devices and reports" if is_private else module.__name__.split(".")[1].replace("_", " ")
        section = sections.setdefault(title.capitalize(), [])
        section += ([] if section or is_private else prose(module)) + entry(name, getattr(baton, name))
    for module in (importlib.import_module(f"baton.{name}") for name in SUBMODULES):
        entries = [part for name in public_names(module) for part in entry(name, getattr(module, name))]
        sections[module.__name__] = prose(module) + entries
    return page("Python API", "the docstrings. A member without one is as [in C++](api_cpp.md)", sections)


def without_bodies(code: str) -> str:
    """Replaces each function's body, and a constructor's initialisers, by a semicolon."""
    start = re.compile(r"//.*|\)((?: const| noexcept| override)*)(?:\s+: [^;{]*(?:\{.*\})?\))? \{")
    kept, position = "", 0
    while match := start.search(code, position):
        kept += code[position : match.start()] + (match[0] if match[1] is None else f"){match[1]};")
        position, depth = match.end(), 0 if match[1] is None else 1
        while depth > 0:
            depth += {"{": 1, "}": -1}.get(code[position], 0)
            position += 1
    return kept + code[position:]


def declarations(code: str) -> str:
    for pattern, replacement in [
        (r"(^//.*\n)*^#define(.*\\\n)*.*\n|^#.*\n", ""),
        (r"(^///.*\n)*^namespace detail \{\n(.*\n)*?\}(  // namespace detail)?\n", ""),
        (r"^(constexpr auto \w+) = \[\] \{\n(.*\n)*?\}\(\);", r"\1 = ...;"),
        (r"^BATON_OPERATOR\((.), (\w+)\)", r"// The operator \1 is `\2`."),
        (r"^( *) (private|protected):\n(.*\n)*?\1\};", r"\1};"),
        (r"^(namespace baton \{|\}  // namespace baton|BATON_ON_ELEMENTS.*|.*// It is internal.*)\n", ""),
        (r"^BATON_UNARY\((\w+)\)", r"Tensor \1(const Tensor& x, const CallOptions& call = {});"),
        (r"^BATON_BINARY\((\w+)\)", r"Tensor \1(const Argument& x, const Argument& y, const CallOptions& call = {});"),
        (r"^inline | *// NOLINT.*", ""),
        (r"\n\n+(\n| *\};)", r"\n\1"),
    ]:
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    return without_bodies(code).strip()


def cpp_page() -> str:
    sections = {}
    for header in sorted((ROOT / "include/baton").glob("*.hpp")):
        summary, code = header.read_text("utf-8").split("#pragma once\n")
        if header.name not in ("baton.hpp", "opaque.hpp"):
            summary = re.sub(r"^// ?", "", summary, flags=re.MULTILINE).strip()
            sections[header.name] = [summary, f"```cpp\n{declarations(code)}\n```"]
    return page("C++ API", "the headers, all of which `<baton/baton.hpp>` includes", sections)


def pages() -> dict[Path, str]:
    return {ROOT / "docs/api_python.md": python_page(), ROOT / "docs/api_cpp.md": cpp_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
