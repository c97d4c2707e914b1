"""Takes other libraries' CUDA streams wherever a `Stream` will do."""

import operator
from typing import Any

from baton import _core
from baton._core import Device, Stream
from baton.errors import InvalidArgument, InvalidType

StreamLike = Any
"""A `Stream`, a stream of PyTorch or CuPy, any object with `__cuda_stream__`, or a `cudaStream_t` as an int."""


def _native_handle(stream: StreamLike) -> int:
    if hasattr(stream, "__cuda_stream__"):
        _version, handle = stream.__cuda_stream__()
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))  # PyTorch's name, and CuPy's.
    if isinstance(handle, bool) or not hasattr(handle, "__index__") or not 0 <= operator.index(handle) < 2**64:
        raise InvalidType(f"stream is {stream!r}, but must be a stream of Baton, PyTorch or CuPy, or its handle")
    return operator.index(handle)


def _own_device(stream: StreamLike) -> Device | None:
    """A bare handle names no GPU, and nor do CuPy's default streams."""
    number = getattr(stream, "device_id", getattr(getattr(stream, "device", None), "index", None))
    return Device(f"cuda:{number}") if isinstance(number, int) and number >= 0 else None


def _only_gpu() -> Device:
    if sum(str(device).startswith("cuda") for device in _core.devices()) > 1:
        raise InvalidArgument("this stream does not say which GPU it is on. Pass Stream.wrap(device, handle)")
    return Device("cuda")


def stream_of(stream: StreamLike | None, device: Device | None = None) -> Stream | None:
    """`device` is where the work runs, if the caller knows. The result keeps the other library's stream alive."""
    if stream is None or isinstance(stream, Stream):
        return stream
    handle = _native_handle(stream)
    if device is not None and str(device) == "cpu":
        device = None  # The call then says that the stream is on another device than the work.
    return _core.borrow_stream(_own_device(stream) or device or _only_gpu(), handle, stream)
