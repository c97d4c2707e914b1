"""Norms, softmax and embeddings, as in `torch.nn.functional`."""

from typing import Unpack

from baton import _core
from baton._arguments import Ints, axis_or_dim, ints
from baton._checked import checked
from baton._handles import ArrayLike, handle_of, optional_handle_of
from baton.errors import InvalidArgument
from baton.options import Options, call_of
from baton.tensor import Tensor


@checked
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Tensor:
    """For inference: along axis 1, with the given statistics."""
    tensors = (
        handle_of(input),
        handle_of(running_mean),
        handle_of(running_var),
        optional_handle_of(weight),
        optional_handle_of(bias),
    )
    return Tensor(_core.batch_norm(*tensors, eps, call_of(options)))


@checked
def layer_norm(
    input: ArrayLike,
    normalized_shape: Ints,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Tensor:
    """Over the last axes, which must be `normalized_shape`."""
    affine = optional_handle_of(weight), optional_handle_of(bias)
    return Tensor(_core.layer_norm(handle_of(input), ints(normalized_shape), *affine, eps, call_of(options)))


@checked
def rms_norm(
    input: ArrayLike,
    normalized_shape: Ints,
    weight: ArrayLike | None = None,
    eps: float | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """As `layer_norm`, without taking the mean away. `eps` is by default that of f32, or of f64 for such input."""
    affine = optional_handle_of(weight), None
    return Tensor(_core.rms_norm(handle_of(input), ints(normalized_shape), *affine, eps, call_of(options)))


@checked
def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Tensor:
    """Normalises each group of channels of each item of [n, c, ...]. The weight and the bias are [c]."""
    affine = optional_handle_of(weight), optional_handle_of(bias)
    return Tensor(_core.group_norm(handle_of(input), num_groups, *affine, eps, call_of(options)))


@checked
def instance_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    *,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Tensor:
    """`group_norm` with one group for each channel. With `use_input_stats=False` it is `batch_norm`."""
    if any((statistic is None) != use_input_stats for statistic in (running_mean, running_var)):
        raise InvalidArgument(
            "instance_norm: running_mean and running_var go with use_input_stats=False, since Baton does not update "
            "them. Give weight and bias by keyword"
        )
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps, **options)
    affine = optional_handle_of(weight), optional_handle_of(bias)
    return Tensor(_core.instance_norm(handle_of(input), *affine, eps, call_of(options)))


@checked
def softmax(input: ArrayLike, axis: int = -1, *, dim: int | None = None, **options: Unpack[Options]) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along the axis."""
    return Tensor(_core.softmax(handle_of(input), axis_or_dim(axis, dim, -1), call_of(options)))


@checked
def log_softmax(input: ArrayLike, axis: int = -1, *, dim: int | None = None, **options: Unpack[Options]) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return Tensor(_core.log_softmax(handle_of(input), axis_or_dim(axis, dim, -1), call_of(options)))


@checked
def embedding(input: ArrayLike, weight: ArrayLike, **options: Unpack[Options]) -> Tensor:
    """The rows of the matrix `weight` that the integers in `input` name. A negative one counts from the end."""
    return Tensor(_core.embedding(handle_of(input), handle_of(weight), call_of(options)))
