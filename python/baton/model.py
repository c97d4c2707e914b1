"""ONNX models, and how they travel to other processes."""

import io
import os
import tempfile
from pathlib import Path
from typing import Any, Unpack

from baton import _core
from baton._arguments import DeviceLike, device_of
from baton._checked import checked_methods
from baton.errors import InvalidType
from baton.graph import Graph, GraphOptions, options_of

PathLike = str | os.PathLike[str]
ModelLike = Any
"""A path, the bytes of a model, a binary file, an `onnx.ModelProto`, or the `ONNXProgram` of `torch.onnx.export`."""


def _serialised(model: ModelLike) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, io.BytesIO):  # An exporter leaves its position at the end.
        return model.getvalue()
    if hasattr(model, "model_proto"):
        return _serialised(model.model_proto)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    if hasattr(model, "read") and not isinstance(model, io.TextIOBase):
        return bytes(model.read())
    raise InvalidType(
        f"load takes a path, bytes, a binary file, a ModelProto or an ONNXProgram, but got a {type(model).__name__}"
    )


def _is_encoded_path(model: ModelLike) -> bool:
    """Whether it is a path as `os.fsencode` gives one. A serialised model starts with a control character."""
    longest_path = 4096
    return isinstance(model, bytes) and len(model) <= longest_path and min(model, default=0) >= ord(" ")


@checked_methods
class Model(Graph):
    """A built graph that came from an ONNX model. Its pickle holds that model and its weights as they were loaded."""

    def __init__(
        self,
        path: ModelLike,
        device: DeviceLike | None = None,
        *,
        weights_folder: PathLike | None = None,
        **options: Unpack[GraphOptions],
    ) -> None:
        settings = device_of(device), options_of(options)
        if not isinstance(path, str | os.PathLike) and not _is_encoded_path(path):
            self._open, self._files = _core.load_bytes(_serialised(path), os.fsencode(weights_folder or ""), *settings)
        elif weights_folder is None:
            self._open, self._files = _core.load(os.fsencode(path), *settings)
        else:
            raise InvalidType("weights_folder is for a model in memory. A file's external data must lie beside it")
        self._settings = None if device is None else str(device), options
        self._first_nodes = [node.id for node in self.nodes], len(self.outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`, such as a recogniser's alphabet or a detector's class names."""
        entries = self._handle.metadata()
        return {key.decode(errors="surrogateescape"): text.decode(errors="surrogateescape") for key, text in entries}

    def close(self) -> None:
        """Frees the weights and the private copy of the model, once the calls in flight are done."""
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


def load(
    path: ModelLike,
    device: DeviceLike | None = None,
    *,
    weights_folder: PathLike | None = None,
    **options: Unpack[GraphOptions],
) -> Model:
    """An ONNX model, ready to run. A model that Baton can't run gets one error that lists all that is missing.

    path: a path, or the model itself: its bytes, a binary file, an `onnx.ModelProto`, or the `ONNXProgram` that
        `torch.onnx.export` returns. Baton keeps a copy, so the original may change or go.
    device: the default is the best one.
    weights_folder: where the external data of a model in memory lies.
    options: see `GraphOptions`.
    """
    return Model(path, device, weights_folder=weights_folder, **options)
