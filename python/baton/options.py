"""The options that every op takes."""

from contextvars import ContextVar
from typing import TypedDict

from baton import _core
from baton._arguments import Closable, DeviceLike, device_of
from baton._handles import ArrayLike, handle_of
from baton._streams import StreamLike, stream_of


class Options(TypedDict, total=False):
    """What every op takes by keyword.

    out: receives the result. It may have any strides, and may overlap the inputs.
    route: "own", "vendor", a family such as "cuda.mma", or one route's name.
    stream: where the work is queued: a `Stream`, a stream of PyTorch or CuPy, or its handle.
    tuning: "auto", "measure" or "off".
    device: where to run. For host data, "auto" takes the faster of the CPU and the best device.
    orchestrator: an Orchestrator, which runs the op with its device, settings and metrics.
    """

    out: ArrayLike | None
    route: str | None
    stream: StreamLike | None
    tuning: str | None
    device: DeviceLike | None
    orchestrator: Closable[_core.Orchestrator] | None


explaining: ContextVar[_core.Explanation | None] = ContextVar("explaining", default=None)
PLAIN_CALL = _core.Call(None, "", None, None, "", None, None)


def call_of(options: Options) -> _core.Call:
    explanation = explaining.get()
    if not options and explanation is None:
        return PLAIN_CALL
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    out, orchestrator, stream = options.get("out"), options.get("orchestrator"), options.get("stream")
    device = str(options.get("device") or "")
    return _core.Call(
        None if out is None else handle_of(out, is_written=True),
        options.get("route") or "",
        None if stream is None else stream_of(stream, None if device in ("", "auto") else device_of(device)),
        options.get("tuning"),
        device,
        orchestrator._handle if isinstance(orchestrator, Closable) else orchestrator,
        explanation,
    )
