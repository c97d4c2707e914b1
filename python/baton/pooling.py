"""Pooling over one, two and three axes, and resizing, as in `torch.nn.functional`."""

from collections.abc import Sequence
from typing import Unpack

from baton import _core
from baton._arguments import Ints, pair, per_axis, sides
from baton._checked import checked
from baton._handles import ArrayLike, handle_of
from baton.errors import InvalidArgument
from baton.options import Options, call_of
from baton.tensor import Tensor

OutputSize = int | Sequence[int | None]


def _pool_window(
    size: Ints, stride: Ints | None, padding: Ints, dilation: Ints
) -> tuple[list[int], list[int], list[int], list[int]]:
    steps = size if stride is None else stride
    return pair("kernel_size", size), pair("stride", steps), sides(padding), pair("dilation", dilation)


def _window(axes: int, size: Ints, stride: Ints | None, padding: Ints, dilation: Ints) -> list[list[int]]:
    steps = size if stride is None else stride
    return per_axis(axes, kernel_size=size, stride=steps, padding=padding, dilation=dilation)


def _output_size(axes: int, sizes: OutputSize) -> list[int]:
    given = [-1 if size is None else size for size in sizes] if isinstance(sizes, Sequence) else sizes
    return per_axis(axes, output_size=given)[0]


@checked
def max_pool1d(
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """As `max_pool2d`, for [n, c, length] or [c, length]."""
    window = _window(1, kernel_size, stride, padding, dilation)
    return Tensor(_core.max_pool1d(handle_of(input), window, ceil_mode, True, call_of(options)))


@checked
def max_pool2d(
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """The greatest in each window, or NaN if it holds one. The default stride is the window's size."""
    window = _pool_window(kernel_size, stride, padding, dilation)
    return Tensor(_core.max_pool2d(handle_of(input), *window, ceil_mode, call_of(options)))


@checked
def max_pool3d(
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """As `max_pool2d`, for [n, c, d, h, w] or [c, d, h, w]."""
    window = _window(3, kernel_size, stride, padding, dilation)
    return Tensor(_core.max_pool3d(handle_of(input), window, ceil_mode, True, call_of(options)))


@checked
def avg_pool1d(
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: Ints = 1,
    **options: Unpack[Options],
) -> Tensor:
    """As `avg_pool2d`, for [n, c, length] or [c, length]."""
    window = _window(1, kernel_size, stride, padding, dilation)
    return Tensor(_core.avg_pool1d(handle_of(input), window, ceil_mode, count_include_pad, call_of(options)))


@checked
def avg_pool2d(
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: Ints = 1,
    **options: Unpack[Options],
) -> Tensor:
    """The mean of each window. The default stride is the window's size."""
    window = _pool_window(kernel_size, stride, padding, dilation)
    return Tensor(_core.avg_pool2d(handle_of(input), *window, ceil_mode, count_include_pad, call_of(options)))


@checked
def avg_pool3d(
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: Ints = 1,
    **options: Unpack[Options],
) -> Tensor:
    """As `avg_pool2d`, for [n, c, d, h, w] or [c, d, h, w]."""
    window = _window(3, kernel_size, stride, padding, dilation)
    return Tensor(_core.avg_pool3d(handle_of(input), window, ceil_mode, count_include_pad, call_of(options)))


@checked
def adaptive_avg_pool1d(input: ArrayLike, output_size: OutputSize, **options: Unpack[Options]) -> Tensor:
    """As `adaptive_avg_pool2d`, along the last axis."""
    return Tensor(_core.adaptive_avg_pool(handle_of(input), _output_size(1, output_size), call_of(options)))


@checked
def adaptive_avg_pool2d(input: ArrayLike, output_size: OutputSize, **options: Unpack[Options]) -> Tensor:
    """The mean of each of so many windows along the last two axes. A size of None keeps the input's.

    With `n` windows over `length` pixels, window `i` runs from `floor(i * length / n)` to `ceil((i + 1) * length / n)`.
    """
    return Tensor(_core.adaptive_avg_pool(handle_of(input), _output_size(2, output_size), call_of(options)))


@checked
def adaptive_avg_pool3d(input: ArrayLike, output_size: OutputSize, **options: Unpack[Options]) -> Tensor:
    """As `adaptive_avg_pool2d`, along the last three axes."""
    return Tensor(_core.adaptive_avg_pool(handle_of(input), _output_size(3, output_size), call_of(options)))


@checked
def adaptive_max_pool1d(input: ArrayLike, output_size: OutputSize, **options: Unpack[Options]) -> Tensor:
    """As `adaptive_max_pool2d`, along the last axis."""
    return Tensor(_core.adaptive_max_pool(handle_of(input), _output_size(1, output_size), call_of(options)))


@checked
def adaptive_max_pool2d(input: ArrayLike, output_size: OutputSize, **options: Unpack[Options]) -> Tensor:
    """The greatest of each of so many windows along the last two axes. A size of None keeps the input's.

    With `n` windows over `length` pixels, window `i` runs from `floor(i * length / n)` to `ceil((i + 1) * length / n)`.
    """
    return Tensor(_core.adaptive_max_pool(handle_of(input), _output_size(2, output_size), call_of(options)))


@checked
def adaptive_max_pool3d(input: ArrayLike, output_size: OutputSize, **options: Unpack[Options]) -> Tensor:
    """As `adaptive_max_pool2d`, along the last three axes."""
    return Tensor(_core.adaptive_max_pool(handle_of(input), _output_size(3, output_size), call_of(options)))


@checked
def resize(
    input: ArrayLike,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """PyTorch's `interpolate` along the last two axes. `mode` is "nearest" or "bilinear".

    Positions are exact fractions, so one that falls just on a pixel's edge may take the neighbour of PyTorch's pixel.
    """
    extents = None if size is None else pair("size", size)
    factors = None
    if scale_factor is not None:
        factors = [*map(float, scale_factor)] if isinstance(scale_factor, Sequence) else [float(scale_factor)] * 2
        if len(factors) != 2:
            raise InvalidArgument(f"scale_factor is {scale_factor}, but must be one number or two")
    return Tensor(_core.resize(handle_of(input), extents, factors, mode, bool(align_corners), call_of(options)))
