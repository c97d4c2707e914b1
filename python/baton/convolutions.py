"""Convolutions and transposed convolutions over one, two and three axes, as in `torch.nn.functional`."""

from typing import Unpack

from baton import _core
from baton._arguments import Ints, pair, per_axis, sides, single
from baton._checked import checked
from baton._dtypes import DTypeLike, precision_name
from baton._handles import ArrayLike, handle_of, optional_handle_of
from baton.errors import InvalidArgument
from baton.options import Options, call_of
from baton.tensor import Tensor


def _padding(padding: Ints | str) -> tuple[Ints, bool]:
    """The amounts, and whether it is "same"."""
    if not isinstance(padding, str):
        return padding, False
    if padding not in ("same", "valid"):
        raise InvalidArgument(f'padding is {padding!r}, but must be "same", "valid" or numbers')
    return 0, padding == "same"


@checked
def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`input` is [n, c, length] or [c, length], and `weight` is [o, c / groups, size].

    `padding` may also be "same" or "valid".
    """
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    amounts, is_same = _padding(padding)
    window = single("stride", stride), single("padding", amounts), single("dilation", dilation)
    return Tensor(_core.conv1d(*tensors, *window, groups, precision_name(precision), is_same, call_of(options)))


@checked
def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`input` is [n, c, h, w] or [c, h, w], and `weight` is [o, c / groups, r, s].

    `padding` may also be (top, bottom, left, right), "same" or "valid". A new result lies channels-last in memory.
    """
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    amounts, is_same = _padding(padding)
    window = pair("stride", stride), sides(amounts), pair("dilation", dilation)
    return Tensor(_core.conv2d(*tensors, *window, groups, precision_name(precision), is_same, call_of(options)))


@checked
def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`input` is [n, c, d, h, w] or [c, d, h, w], and `weight` is [o, c / groups, t, r, s].

    `padding` may also be "same" or "valid".
    """
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    amounts, is_same = _padding(padding)
    window = per_axis(3, stride=stride, padding=amounts, dilation=dilation)
    return Tensor(_core.conv3d(*tensors, window, groups, precision_name(precision), is_same, call_of(options)))


@checked
def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`weight` is [c, o / groups, size]."""
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    window = per_axis(1, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
    return Tensor(_core.conv_transpose1d(*tensors, window, groups, precision_name(precision), call_of(options)))


@checked
def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`weight` is [c, o / groups, r, s]."""
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    window = pair("stride", stride), sides(padding), pair("output_padding", output_padding)
    return Tensor(
        _core.conv_transpose2d(
            *tensors, *window, groups, pair("dilation", dilation), precision_name(precision), call_of(options)
        )
    )


@checked
def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    precision: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`weight` is [c, o / groups, t, r, s]."""
    tensors = handle_of(input), handle_of(weight), optional_handle_of(bias)
    window = per_axis(3, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
    return Tensor(_core.conv_transpose3d(*tensors, window, groups, precision_name(precision), call_of(options)))
