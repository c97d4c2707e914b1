"""ONNX models, and how they travel to other processes."""

import os
import tempfile
from pathlib import Path
from typing import Any, Unpack

from baton import _core
from baton._arguments import DeviceLike, device_of
from baton.graph import Graph, GraphOptions, options_of


class Model(Graph):
    """A built graph that came from an ONNX file. Its pickle holds that file and its weights as they were loaded."""

    def __init__(
        self, path: str | os.PathLike[str], device: DeviceLike | None = None, **options: Unpack[GraphOptions]
    ) -> None:
        self._open, self._files = _core.load(os.fsencode(path), device_of(device), options_of(options))
        self._settings = None if device is None else str(device), options
        self._first_nodes = [node.id for node in self.nodes], len(self.outputs)

    def close(self) -> None:
        super().close()
        self._files = []

    def __reduce__(self) -> tuple[Any, ...]:
        if self._first_nodes != ([node.id for node in self.nodes], len(self.outputs)):
            return super().__reduce__()
        device, options = self._settings
        files = {os.fsdecode(file.name()): file.read() for file in self._files}
        return from_files, (files, device, options | {"progress": None})


def from_files(files: dict[str, bytes], device: DeviceLike | None, options: GraphOptions) -> Model:
    """The first of the files is the model, and the rest are its weights."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            path = Path(folder, os.path.normpath(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return Model(Path(folder, next(iter(files))), device, **options)


def load(path: str | os.PathLike[str], device: DeviceLike | None = None, **options: Unpack[GraphOptions]) -> Model:
    """An ONNX model, ready to run. A model that Baton can't run gets one error that lists all that is missing."""
    return Model(path, device, **options)
