"""The orchestrator, which runs ops for one device and counts them."""

from collections.abc import Callable
from typing import Any

from baton import _core, convolutions, functions, ops
from baton._arguments import Ints, Routed
from baton._core import Explanation, Metrics
from baton._handles import ArrayLike, handle_of
from baton.errors import InvalidArgument
from baton.tensor import Tensor, asarray


class Orchestrator(Routed[_core.Orchestrator]):
    """Runs ops for one device, and counts them. Host data is offloaded only if that is faster, transfers included.

    `route` is the policy: None for any route, "own", "vendor", or a name. Any op takes `orchestrator=`.
    """

    _create = _core.Orchestrator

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
            return convolutions.conv2d(image, filter, None, stride, padding, out=out, orchestrator=self)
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
        """Starts every count again from zero."""
        self._handle.reset_metrics()
