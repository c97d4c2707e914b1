"""Imports other libraries' arrays, and exports Baton's tensors, through DLPack and without a copy."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import _core
from baton._arguments import NUMPY_NAMES, dtype_name
from baton.errors import InvalidArgument, InvalidType

CPU = (1, 0)
DEVICE_TYPES = {"cuda": 2, "metal": 8}
# By DLDeviceType. Pinned memory (3) counts as the CPU's, and managed memory (13) as the GPU's.
DEVICE_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 8: "metal", 13: "cuda"}
VERSION = (1, 1)
CUDA_DEFAULT_STREAM = 1
NO_STREAM = -1
# NumPy's DLPack support lacks ml_dtypes' types, so these cross as another dtype of the same size.
BITS = {"bf16": "f16", "f8e4m3": "u8", "f8e5m2": "u8"}


def import_array(array: Any, *, must_share: bool = False, is_written: bool = False) -> _core.Tensor:
    """A tensor over the array's memory. If that is impossible it is a copy, or an error under either flag."""
    must_share = must_share or is_written
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return _import_numpy(array, must_share)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _import_torch(torch, array, must_share, is_written)
    tensor = _import_dlpack(array, must_share)
    # JAX's arrays are immutable, which their capsules don't say.
    return tensor.read_only() if type(array).__module__.startswith("jax") else tensor


def _import_numpy(given: Any, must_share: bool) -> _core.Tensor:
    if isinstance(given, np.ma.MaskedArray):
        raise InvalidType("Baton would ignore the mask of a masked array. Pass its filled() or its data")
    if must_share and not isinstance(given, np.ndarray):
        raise InvalidType(f"a {type(given).__name__} can't be written to. Pass an array or a tensor")
    array = np.asarray(given)
    dtype = dtype_name(array.dtype)
    array = np.require(array, array.dtype.newbyteorder("="), "A")
    if must_share and array.size > 0 and not np.may_share_memory(array, given):
        raise InvalidArgument("an array that is written must be aligned, and in this machine's byte order")
    return _import_dlpack(array.view(NUMPY_NAMES[BITS.get(dtype, dtype)]), must_share, seen_as=dtype)


def _import_torch(torch: Any, array: Any, must_share: bool, is_written: bool) -> _core.Tensor:
    """Autograd can't see Baton's writes, so this applies the two rules of PyTorch's own `out=`.

    A tensor that requires a gradient is written only under `no_grad`. And each write increments the tensor's version
    counter, so that `backward` raises if it had saved the old values.
    """
    if is_written and array.requires_grad and torch.is_grad_enabled():
        raise InvalidArgument("a tensor that requires a gradient can't be written, except under torch.no_grad()")
    if must_share and array.is_neg():
        raise InvalidArgument("a tensor that is written can't be a negated view")
    # PyTorch's export refuses a gradient, ignores a pending negation, and works only on the current GPU.
    plain = array.detach().resolve_neg()
    with torch.cuda.device(plain.device) if plain.is_cuda else contextlib.nullcontext():
        tensor = _import_dlpack(plain, must_share, on_write=lambda: torch.autograd.graph.increment_version(plain))
    return tensor.read_only() if array.requires_grad and not is_written else tensor


def _import_dlpack(
    array: Any, must_share: bool, *, seen_as: str | None = None, on_write: Callable[[], None] | None = None
) -> _core.Tensor:
    kind, number = map(int, array.__dlpack_device__())
    if kind not in DEVICE_KINDS:
        raise InvalidArgument(f"an array is on a device that Baton lacks: DLPack's type {kind}")
    device = _core.Device("cpu" if DEVICE_KINDS[kind] == "cpu" else f"{DEVICE_KINDS[kind]}:{number}")
    ordering = {"stream": device.stream.handle} if DEVICE_KINDS[kind] == "cuda" else {}
    sharing = {"copy": False} if must_share else {}
    try:
        capsule = array.__dlpack__(max_version=VERSION, **sharing, **ordering)
    except TypeError:  # A producer from before DLPack 1.0 knows neither keyword, and never copies.
        capsule = array.__dlpack__(**ordering)
    return _core.from_capsule(capsule, device, seen_as, must_share, on_write)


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
    """Presents a tensor in host-visible memory as a CPU array, the only kind that NumPy imports."""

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
