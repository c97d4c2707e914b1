"""Imports other libraries' arrays, and exports Baton's tensors, through DLPack and without a copy."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import _core
from baton._dtypes import NUMPY_NAMES, DType, dtype_name
from baton.errors import InvalidArgument, InvalidType

CPU = (1, 0)
DEVICE_TYPES = {"cuda": 2, "metal": 8}
VERSION = (1, 1)
CUDA_DEFAULT_STREAM = 1
NO_STREAM = -1
# NumPy's DLPack support lacks ml_dtypes' types, so these cross as another dtype of the same size.
BITS = {"bf16": "f16", "f8e4m3": "u8", "f8e5m2": "u8"}
# Those that NumPy exports as they are, in this machine's byte order.
PLAIN_NUMPY_DTYPES = frozenset(np.dtype(name) for own, name in NUMPY_NAMES.items() if own not in BITS)


def import_array(
    array: Any, *, must_share: bool = False, is_written: bool = False, may_block: bool = False
) -> _core.Tensor:
    """A tensor over the array's memory. If that is impossible it is a copy, or an error under the first two flags.

    `may_block` says that the tensor serves one call, which waits for its work. The import may then wait for the
    producer's stream, where it would otherwise make Baton's stream wait.
    """
    must_share = must_share or is_written
    if type(array) is np.ndarray and array.dtype in PLAIN_NUMPY_DTYPES and array.flags.aligned:
        return _core.from_capsule(array.__dlpack__(max_version=VERSION), None, must_share, None)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _import_torch(torch, array, must_share, is_written, may_block)
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return _import_numpy(array, must_share)
    tensor = _exchange(array, must_share, may_block) or _import_dlpack(array, must_share)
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


def _import_torch(torch: Any, array: Any, must_share: bool, is_written: bool, may_block: bool) -> _core.Tensor:
    """Autograd can't see Baton's writes, so this applies the two rules of PyTorch's own `out=`.

    A tensor that requires a gradient is written only under `no_grad`. And each write increments the tensor's version
    counter, so that `backward` raises if it had saved the old values.
    """
    requires_grad = array.requires_grad
    if is_written and requires_grad and torch.is_grad_enabled():
        raise InvalidArgument("a tensor that requires a gradient can't be written, except under torch.no_grad()")
    # PyTorch's export refuses a gradient, and ignores a pending negation.
    plain = array.detach()
    if plain.is_neg():
        if must_share:
            raise InvalidArgument("a tensor that is written can't be a negated view")
        plain = plain.resolve_neg()
    is_only_read = may_block and not must_share
    on_write = None if is_only_read else functools.partial(torch.autograd.graph.increment_version, plain)
    tensor = _exchange(plain, must_share, may_block, on_write)
    if tensor is None:
        # `__dlpack__` works only on the current GPU.
        with torch.cuda.device(plain.device) if plain.is_cuda else contextlib.nullcontext():
            tensor = _import_dlpack(plain, must_share, on_write=on_write)
    return tensor.read_only() if requires_grad and not is_written else tensor


def _exchange(
    array: Any, must_share: bool, may_block: bool, on_write: Callable[[], None] | None = None
) -> _core.Tensor | None:
    """Through DLPack's C exchange API, which skips the producer's Python code. None if that can't export the array.

    A subclass that only inherits the API may keep its data elsewhere, so it goes through `__dlpack__`.
    """
    api = vars(type(array)).get("__dlpack_c_exchange_api__")
    return None if api is None else _core.from_exchange_api(api, array, must_share, may_block, on_write)


def _import_dlpack(
    array: Any, must_share: bool, *, seen_as: str | None = None, on_write: Callable[[], None] | None = None
) -> _core.Tensor:
    device = _core.device_of_dlpack(*map(int, array.__dlpack_device__()))
    ordering = {"stream": device.stream.handle} if str(device).startswith("cuda") else {}
    sharing = {"copy": False} if must_share else {}
    try:
        capsule = array.__dlpack__(max_version=VERSION, **sharing, **ordering)
    except TypeError:  # A producer from before DLPack 1.0 knows neither keyword, and never copies.
        capsule = array.__dlpack__(**ordering)
    return _core.from_capsule(capsule, seen_as, must_share, on_write)


def dlpack_device_of(tensor: _core.Tensor) -> tuple[int, int]:
    kind, _, number = str(tensor.device).partition(":")
    return CPU if kind == "cpu" else (DEVICE_TYPES[kind], int(number))


def export_capsule(
    tensor: _core.Tensor, place: tuple[int, int], stream: int | None, *, is_versioned: bool, is_copy: bool
) -> Any:
    if tensor.is_read_only and not is_versioned:
        raise BufferError("a read-only tensor needs DLPack 1.0 or later")
    capsule = _core.to_capsule(tensor, place, is_versioned, is_copy)
    if place[0] != DEVICE_TYPES["cuda"]:
        _core.synchronize_for_consumer(tensor, None)
    elif stream != NO_STREAM:
        _core.synchronize_for_consumer(tensor, stream or CUDA_DEFAULT_STREAM)
    return capsule


def as_numpy(tensor: _core.Tensor) -> np.ndarray[Any, Any]:
    """For a tensor in memory that the host can see."""
    dtype = tensor.dtype
    if dtype not in BITS or tensor.is_recorded:
        return np.from_dlpack(tensor)
    return np.from_dlpack(tensor.view(BITS[dtype])).view(DType(dtype))
