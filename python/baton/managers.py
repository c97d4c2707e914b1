"""The orchestrator, the memory advisor and the tensor cores."""

import logging
from collections.abc import Callable
from typing import Any

from baton import _core, functions, ops
from baton._arguments import Closable, DeviceLike, DTypeLike, Ints, device_of, dtype_name, logger_name, pair, sides
from baton._core import (
    CancelToken,
    DeviceInfo,
    Explanation,
    MemoryStatistics,
    Metrics,
    Stream,
    TensorCoreCapabilities,
    TensorCoreStatistics,
)
from baton.errors import InvalidArgument
from baton.task import Task
from baton.tensor import ArrayLike, Tensor, asarray, handle_of


class Orchestrator(Closable[_core.Orchestrator]):
    """Runs ops for one device, and counts them. Host data goes there only where that wins with the transfers counted.

    `route` is the policy: None for any route, "own", "vendor", or a name. Any op takes `orchestrator=`.
    """

    def __init__(
        self,
        device: DeviceLike | None = None,
        *,
        tuning: str | None = None,
        route: str | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        self.device = device_of(device)
        self._open = _core.Orchestrator(self.device, tuning, route or "", logger_name(logger))

    def matmul(self, a: ArrayLike, b: ArrayLike, out: ArrayLike | None = None, **keywords: Any) -> Tensor:
        """As `baton.matmul`."""
        return ops.matmul(a, b, out=out, orchestrator=self, **keywords)

    def conv2d(
        self,
        image: ArrayLike,
        filter: ArrayLike,
        out: ArrayLike | None = None,
        *,
        stride: Ints = 1,
        padding: Ints = 0,
        layout: str = "planar",
    ) -> Tensor:
        """One image. "planar" is [c, h, w] with filters [o, c, r, s], and "channels_last" has c last in both."""
        if layout not in ("planar", "channels_last"):
            raise InvalidArgument(f"layout is {layout!r}, but must be planar or channels_last")
        image, filter = asarray(image), asarray(filter)
        out = None if out is None else Tensor(handle_of(out, is_written=True))
        given = f"image {image.shape}, filter {filter.shape} and out {None if out is None else out.shape}"
        if (image.ndim, filter.ndim, 3 if out is None else out.ndim) != (3, 4, 3):
            raise InvalidArgument(f"conv2d: {given} need 3, 4 and 3 axes")
        if layout == "planar":
            return ops.conv2d(image, filter, None, stride, padding, out=out, orchestrator=self)
        planar = image.permute(2, 0, 1), filter.permute(0, 3, 1, 2), None if out is None else out.permute(2, 0, 1)
        try:
            return self.conv2d(*planar, stride=stride, padding=padding).permute(1, 2, 0)
        except InvalidArgument as error:
            raise type(error)(f"{error} (with channels first; you gave {given})") from None

    def relu(self, input: ArrayLike, out: ArrayLike | None = None) -> Tensor:
        """As `baton.relu`."""
        return functions.relu(input, out=out, orchestrator=self)

    def explain(self, op: Callable[..., Any], *arguments: Any, **keywords: Any) -> Explanation:
        """As `baton.explain`, for what this orchestrator would do."""
        return ops.explain(op, *arguments, orchestrator=self, **keywords)

    def metrics(self) -> Metrics:
        """Calls and their times, by op and by route. It does not wait for the device."""
        return self._handle.metrics()

    def reset_metrics(self) -> None:
        self._handle.reset_metrics()


def _usage(pattern: str | None, options: dict[str, bool]) -> str | dict[str, bool]:
    if pattern is not None and options:
        raise InvalidArgument("give a usage pattern or options, and not both")
    return {name: bool(is_set) for name, is_set in options.items()} if pattern is None else pattern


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
        return self._handle.device_info()

    @property
    def is_apple_silicon(self) -> bool:
        return self._handle.is_apple_silicon()

    @property
    def is_unified_memory(self) -> bool:
        return self._handle.is_unified_memory()

    def best_mode(self, pattern: str | None = None, **options: bool) -> str:
        """The storage mode for a pattern, or for options."""
        return self._handle.best_mode(_usage(pattern, options))

    def allocate(self, bytes: int, pattern: str | None = None, **options: bool) -> Tensor:
        """Bytes in the best mode, as u8. `view` gives them another dtype."""
        return Tensor(self._handle.allocate(bytes, _usage(pattern, options)))

    def register_host(self, array: ArrayLike) -> Tensor:
        """A row-major host array as a tensor of the device, which uses it where it lies."""
        return Tensor(self._handle.register_host(handle_of(array, is_written=True)))

    def estimate_gain(self, bytes: int, pattern: str) -> float:
        """How many times as fast the best mode is as a copy from ordinary memory. The first call calibrates."""
        return self._handle.estimate_gain(bytes, pattern)

    def track_zero_copy(self, bytes: int) -> None:
        """Counts a use without a copy that Baton can't see."""
        self._handle.track_zero_copy(bytes)

    def statistics(self) -> MemoryStatistics:
        return self._handle.statistics()


class TensorCores(Closable[_core.TensorCores]):
    """Asynchronous mixed-precision products and convolutions on raw device pointers, such as a `data_ptr()`.

    The memory must stay valid until the task is done, and other libraries' work on it must be done or be on the stream
    given. Without a stream, calls join a queue from which a cancel can still drop them. f32 is multiplied as tf32.
    """

    def __init__(
        self,
        device: DeviceLike | None = None,
        *,
        tuning: str | None = None,
        route: str | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        self.device = device_of(device)
        self._open = _core.TensorCores(self.device, tuning, route or "", logger_name(logger))

    @property
    def capabilities(self) -> TensorCoreCapabilities:
        return self.device.capabilities.tensor_cores

    @property
    def available(self) -> bool:
        """Without tensor cores the calls still work, on ordinary routes."""
        return self.capabilities.generation > 0

    def dtype_pairs(self) -> list[tuple[str, str]]:
        """The input and output dtypes that this device takes."""
        return self._handle.dtype_pairs()

    def statistics(self) -> TensorCoreStatistics:
        return self._handle.statistics()

    def matmul_async(
        self,
        a: int,
        b: int,
        c: int,
        m: int,
        n: int,
        k: int,
        *,
        input: DTypeLike = "f16",
        output: DTypeLike = "f32",
        order_a: str = "row_major",
        order_b: str = "row_major",
        order_c: str = "row_major",
        alpha: float = 1.0,
        beta: float = 0.0,
        scale_a: float = 1.0,
        scale_b: float = 1.0,
        input_b: DTypeLike | None = None,
        stream: Stream | None = None,
        cancel: CancelToken | None = None,
    ) -> Task:
        """`c = alpha * scale_a * scale_b * a @ b + beta * c`. An order is "row_major" or "column_major"."""
        dtypes, orders = [dtype_name(input), dtype_name(output)], [order_a, order_b, order_c]
        factors, scales, other = [alpha, beta], [scale_a, scale_b], None if input_b is None else dtype_name(input_b)
        return Task(
            self._handle.matmul_async([a, b, c], [m, n, k], dtypes, orders, factors, scales, other, stream, cancel)
        )

    def conv2d_async(
        self,
        image: int,
        filter: int,
        out: int,
        *,
        channels: int,
        height: int,
        width: int,
        filters: int,
        filter_size: Ints,
        batch: int = 1,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        layout: str = "planar",
        input: DTypeLike = "f16",
        output: DTypeLike = "f16",
        scale_image: float = 1.0,
        scale_filter: float = 1.0,
        stream: Stream | None = None,
        cancel: CancelToken | None = None,
    ) -> Task:
        """The layout, "planar" or "channels_last", is that of the image, the filters and the result."""
        return Task(
            self._handle.conv2d_async(
                [image, filter, out],
                [batch, channels, height, width],
                filters,
                pair("filter_size", filter_size),
                pair("stride", stride),
                sides(padding),
                pair("dilation", dilation),
                groups,
                layout,
                [dtype_name(input), dtype_name(output)],
                [scale_image, scale_filter],
                stream,
                cancel,
            )
        )
