"""Arrays of other libraries, taken in and given out without a copy."""

from typing import Any

import numpy as np

from baton import _core
from baton._arguments import NUMPY_NAMES, dtype_name
from baton.errors import InvalidArgument, InvalidType

CPU = (1, 0)
DEVICE_TYPES = {"cuda": 2, "metal": 8}
# Pinned memory is the host's, and managed memory the GPU's.
DEVICE_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 8: "metal", 13: "cuda"}
VERSION = (1, 1)
CUDA_DEFAULT_STREAM = 1
NO_STREAM = -1
# NumPy knows these dtypes only through ml_dtypes, and DLPack only under other names. They cross as their bits.
BITS = {"bf16": "f16", "f8e4m3": "u8", "f8e5m2": "u8"}


def import_array(array: Any, *, is_written: bool) -> _core.Tensor:
    """What can't be used where it lies is copied, unless it is to be written."""
    seen_as = None
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        if isinstance(array, np.ma.MaskedArray):
            raise InvalidType("Baton would ignore the mask of a masked array. Pass its filled() or its data")
        if is_written and not isinstance(array, np.ndarray):
            raise InvalidType(f"a {type(array).__name__} can't be written to. Pass an array or a tensor")
        given, array = array, np.asarray(array)
        seen_as = dtype_name(array.dtype)
        array = np.require(array, array.dtype.newbyteorder("="), "A")
        if is_written and array.size > 0 and not np.may_share_memory(array, given):
            raise InvalidArgument("an array that is written must be aligned, and in this machine's byte order")
        array = array.view(NUMPY_NAMES[BITS.get(seen_as, seen_as)])
    elif hasattr(array, "resolve_neg"):  # PyTorch's export refuses a gradient, and drops a pending negation.
        if is_written and array.is_neg():
            raise InvalidArgument("a tensor that is written can't be a negated view")
        array = array.detach().resolve_neg()

    kind, number = map(int, array.__dlpack_device__())
    if kind not in DEVICE_KINDS:
        raise InvalidArgument(f"an array is on a device that Baton lacks: DLPack's type {kind}")
    device = _core.Device("cpu" if DEVICE_KINDS[kind] == "cpu" else f"{DEVICE_KINDS[kind]}:{number}")
    ordering = {"stream": device.stream.handle} if DEVICE_KINDS[kind] == "cuda" else {}
    try:
        capsule = array.__dlpack__(max_version=VERSION, **ordering)
    except TypeError:  # The protocol's way to tell a producer from before version 1.
        capsule = array.__dlpack__(**ordering)
    tensor = _core.from_capsule(capsule, device, seen_as)
    # JAX's arrays are immutable, which their capsules don't say.
    return tensor.read_only() if type(array).__module__.startswith("jax") else tensor


def dlpack_device_of(tensor: _core.Tensor) -> tuple[int, int]:
    kind, _, number = str(tensor.device).partition(":")
    return CPU if kind == "cpu" else (DEVICE_TYPES[kind], int(number))


def export_capsule(
    tensor: _core.Tensor, place: tuple[int, int], stream: int | None, *, is_versioned: bool, is_copy: bool
) -> Any:
    if tensor.is_recorded:
        raise InvalidArgument("a graph's tensor has no data. Make it an output, and run the graph")
    if tensor.is_read_only and not is_versioned:
        raise BufferError("a read-only tensor needs DLPack 1.0 or later")
    if place[0] != DEVICE_TYPES["cuda"]:
        _core.synchronize_for_consumer(tensor, None)
    elif stream != NO_STREAM:
        _core.synchronize_for_consumer(tensor, stream or CUDA_DEFAULT_STREAM)
    return _core.to_capsule(tensor, place, is_versioned, is_copy)


class _OnHost:
    """A tensor that the host can address, as NumPy wants to be offered it."""

    def __init__(self, tensor: _core.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return export_capsule(self._tensor, CPU, None, is_versioned=True, is_copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU


def as_numpy(tensor: _core.Tensor) -> np.ndarray[Any, Any]:
    if not tensor.is_host_visible and not tensor.is_recorded:
        raise InvalidType(f'the tensor is on {tensor.device}. Move it with to("cpu") first')
    if tensor.dtype not in BITS:
        return np.from_dlpack(_OnHost(tensor))
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, NUMPY_NAMES[tensor.dtype]))
    return np.from_dlpack(_OnHost(tensor.view(BITS[tensor.dtype]))).view(dtype)
