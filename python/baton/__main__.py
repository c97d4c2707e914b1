"""Starts the `baton` command, a native executable that ships inside the package."""

import os
import sys
from pathlib import Path

from baton import _core


def main() -> None:
    program = str(Path(_core.__file__).with_name("baton"))
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
