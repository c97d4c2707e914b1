"""ONNX models, and how they travel to other processes."""

import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from baton import _core
from baton._arguments import DeviceLike, device_of
from baton.errors import InvalidArgument
from baton.graph import Graph, GraphOptions, options_of


class _Source:
    """One of a model's files. It is held open, so that it can still be read after it was deleted or replaced."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def read(self) -> bytes:
        chunk = 1 << 30
        data = b"".join(
            os.pread(self._descriptor, min(chunk, self._stamp[0] - at), at) for at in range(0, self._stamp[0], chunk)
        )
        if self._current_stamp() != self._stamp:
            raise InvalidArgument(f"{self._path} has changed since it was loaded. Load it again to pickle it")
        return data


def _reader_of(path: Path) -> Callable[[], bytes]:
    """A model may have thousands of small files, which would use up the process's descriptors."""
    if path.stat().st_size > 1 << 16:
        return _Source(path).read
    data = path.read_bytes()
    return lambda: data


class Model(Graph):
    """A built graph that came from an ONNX file. Its pickle holds that file and its weights."""

    def __init__(
        self, path: str | os.PathLike[str], device: DeviceLike | None = None, **options: Unpack[GraphOptions]
    ) -> None:
        file = Path(path)
        self._open, weight_files = _core.load(os.fsencode(file), device_of(device), options_of(options))
        self._sources = {name: _reader_of(file.parent / name) for name in (file.name, *weight_files)}
        self._settings = None if device is None else str(device), options
        self._first_nodes = [node.id for node in self.nodes], len(self.outputs)

    def close(self) -> None:
        super().close()
        self._sources = {}

    def __reduce__(self) -> tuple[Any, ...]:
        if self._first_nodes != ([node.id for node in self.nodes], len(self.outputs)):
            return super().__reduce__()
        device, options = self._settings
        files = {name: read() for name, read in self._sources.items()}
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
