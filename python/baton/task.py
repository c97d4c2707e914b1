"""What the asynchronous calls return."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from baton import _core
from baton._checked import checked_methods
from baton.errors import TimedOut
from baton.tensor import Tensor

# A wait returns to Python this often, so that Ctrl-C can interrupt it.
_SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class TaskResult:
    """How a call went. The rate, the share of peak and the route are set only for a product or a convolution."""

    cancelled: bool
    captured: bool
    microseconds: float
    operations_per_second: float
    share_of_peak: float
    route: str
    tensor_cores: bool
    outputs: dict[str, Tensor]


@checked_methods
class Task:
    """One call in flight. It can be awaited, and dropping it does not stop the call."""

    def __init__(self, handle: _core.Task) -> None:
        self._handle = handle

    def is_done(self) -> bool:
        """Whether it has finished, failed or been cancelled. It does not wait."""
        return self._handle.wait_for(0)

    def wait(self, timeout: float | None = None) -> TaskResult:
        """Raises what the call raised, or TimedOut if it is not done after so many seconds."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self._handle.wait_for(min(_SLICE_SECONDS, end - time.monotonic())):
            if time.monotonic() >= end:
                raise TimedOut(f"the task is not done after {timeout} s")
        done = self._handle.wait()
        fields = {name: getattr(done, name) for name in TaskResult.__annotations__}
        fields["outputs"] = {name: Tensor(value) for name, value in done.outputs.items()}
        return TaskResult(**fields)

    def on_done(self, callback: Callable[["Task"], object]) -> None:
        """Calls `callback` once it is done: now, or else on any thread. What that raises is logged."""

        def guarded() -> None:
            try:
                callback(self)
            except Exception:
                logging.getLogger("baton").exception("a task's callback raised")

        self._handle.on_done(guarded)

    def __await__(self) -> Generator[Any, None, TaskResult]:
        loop = asyncio.get_running_loop()
        done = asyncio.Event()

        def wake(_: Task) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so no one is waiting.
                loop.call_soon_threadsafe(done.set)

        self.on_done(wake)
        yield from done.wait().__await__()
        return self.wait()
