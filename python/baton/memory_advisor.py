"""The memory advisor, which picks a storage mode for each use."""

import logging

from baton import _core
from baton._arguments import Closable, DeviceLike, device_of, logger_name
from baton._checked import checked_methods
from baton._core import DeviceInfo, MemoryStatistics
from baton._handles import ArrayLike, shared_handle_of
from baton.errors import InvalidArgument
from baton.tensor import Tensor


def _usage(pattern: str | None, options: dict[str, bool]) -> str | dict[str, bool]:
    if pattern is not None and options:
        raise InvalidArgument("give a usage pattern or options, and not both")
    return {name: bool(is_set) for name, is_set in options.items()} if pattern is None else pattern


@checked_methods
class MemoryAdvisor(Closable[_core.MemoryAdvisor]):
    """Which storage mode suits a use, what it gains, and how much copying was saved.

    The patterns are read_only, streaming, frequent_transfer, host_visible, device_only and temporary. The options are
    pinned, mapped, write_combined, unified, coherent, cached, host_visible, device_local and zeroed.
    """

    def __init__(self, device: DeviceLike | None = None, *, logger: logging.Logger | None = None) -> None:
        self.device = device_of(device)
        self._open = _core.MemoryAdvisor(self.device, logger_name(logger))

    @property
    def device_info(self) -> DeviceInfo:
        """What it knows of the device's memory."""
        return self._handle.device_info()

    @property
    def is_apple_silicon(self) -> bool:
        """Whether the device is part of an Apple Silicon chip."""
        return self._handle.is_apple_silicon()

    @property
    def is_unified_memory(self) -> bool:
        """Whether the host and the device share their memory."""
        return self._handle.is_unified_memory()

    def best_mode(self, pattern: str | None = None, **options: bool) -> str:
        """The storage mode for a pattern, or for options."""
        return self._handle.best_mode(_usage(pattern, options))

    def allocate(self, bytes: int, pattern: str | None = None, **options: bool) -> Tensor:
        """Bytes in the best mode, as u8. `view` gives them another dtype."""
        return Tensor(self._handle.allocate(bytes, _usage(pattern, options)))

    def register_host(self, array: ArrayLike) -> Tensor:
        """A row-major host array as a tensor of the device, which uses it in place."""
        return Tensor(self._handle.register_host(shared_handle_of(array)))

    def estimate_gain(self, bytes: int, pattern: str) -> float:
        """The speed-up of the best mode over a copy from ordinary memory. The first call calibrates."""
        return self._handle.estimate_gain(bytes, pattern)

    def track_zero_copy(self, bytes: int) -> None:
        """Counts a use without a copy that Baton can't see."""
        self._handle.track_zero_copy(bytes)

    def statistics(self) -> MemoryStatistics:
        """How much was used in place, and how much was copied."""
        return self._handle.statistics()
