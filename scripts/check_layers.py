"""Fails if a folder includes a header from another folder in the same layer or a higher one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    ["baton"],
    ["core"],
    ["problem"],
    ["backend"],
    ["cpu", "cuda", "metal"],
    ["runtime"],
    ["routing"],
    ["ops"],
    ["graph"],
    ["compose"],
    ["onnx"],
    ["check"],
]
RANKS = {folder: rank for rank, layer in enumerate(LAYERS) for folder in layer}


def faults(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("include/*/**/*.*"), *root.glob("src/*/**/*.*")]):
        folder = path.relative_to(root).parts[1]
        if folder not in RANKS:
            yield f"{path}: its folder has no place among the layers"
            continue
        for opening, header in re.findall(
            r'^\s*#\s*(?:include|import)\s*([<"])([^>"]+)', path.read_text("utf-8"), re.M
        ):
            target = header.split("/")[0]
            if folder == "baton" and opening == "<" and "." in header:
                yield f"{path}: a public header needs the standard library only, but this includes {header}"
            elif target == ".." or (target != folder and RANKS.get(target, -1) >= RANKS[folder] and opening == '"'):
                yield f"{path}: {folder} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1])) or None)
