"""Asynchronous products and convolutions on raw device pointers."""

from baton import _core
from baton._arguments import Ints, Routed, pair, sides
from baton._checked import checked_methods
from baton._core import CancelToken, TensorCoreCapabilities, TensorCoreStatistics
from baton._dtypes import DType, DTypeLike, dtype_name, precision_name
from baton._streams import StreamLike, stream_of
from baton.task import Task


@checked_methods
class TensorCores(Routed[_core.TensorCores]):
    """Asynchronous mixed-precision products and convolutions on raw device pointers, such as a `data_ptr()`.

    The memory must stay valid until the task is done, and other libraries' work on it must be done or be on the stream
    given. Without a stream, calls join a queue from which a cancel can still drop them. f32 is multiplied as tf32,
    or with `precision="f32"` at its full accuracy.
    """

    _create = _core.TensorCores

    @property
    def capabilities(self) -> TensorCoreCapabilities:
        return self.device.capabilities.tensor_cores

    @property
    def available(self) -> bool:
        """Without tensor cores the calls still work, on ordinary routes."""
        return self.capabilities.generation > 0

    def dtype_pairs(self) -> list[tuple[DType, DType]]:
        """The input and output dtypes that this device takes."""
        return [(DType(input), DType(output)) for input, output in self._handle.dtype_pairs()]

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
        precision: DTypeLike = "tf32",
        stream: StreamLike | None = None,
        cancel: CancelToken | None = None,
    ) -> Task:
        """`c = alpha * scale_a * scale_b * a @ b + beta * c`. An order is "row_major" or "column_major"."""
        dtypes, orders = [dtype_name(input), dtype_name(output)], [order_a, order_b, order_c]
        factors, scales, other = [alpha, beta], [scale_a, scale_b], None if input_b is None else dtype_name(input_b)
        return Task(
            self._handle.matmul_async(
                [a, b, c],
                [m, n, k],
                dtypes,
                orders,
                factors,
                scales,
                other,
                precision_name(precision),
                stream_of(stream, self.device),
                cancel,
            )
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
        precision: DTypeLike = "tf32",
        stream: StreamLike | None = None,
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
                precision_name(precision),
                stream_of(stream, self.device),
                cancel,
            )
        )
