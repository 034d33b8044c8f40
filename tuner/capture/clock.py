"""Times a program's launches with events, from Triton's launch hooks. It never waits for the GPU without a limit."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

from lowtune.capture.graphs import is_recording_here
from lowtune.lowering.triton_compat.autotuners import benchmarked_us
from lowtune.lowering.triton_compat.launching import watch_launches

# More launches than this inside one call are an autotuner's benchmark, which events must not slow.
INNER_LAUNCHES = 4
POLL_SECONDS = 0.001
Listener = Callable[[float], None]


class _Span(threading.local):
    # None while this thread's launches are not timed.
    launches: int | None = None
    events: tuple[Any, ...] = ()


class Clock:
    def __init__(self) -> None:
        self._span = _Span()
        self._pending: deque[tuple[Any, Any, Listener]] = deque()

    def running(self) -> contextlib.AbstractContextManager[None]:
        return watch_launches(self._enter, self._mark)

    @contextlib.contextmanager
    def timing(self, wrappers: list[Any], listener: Listener) -> Iterator[None]:
        """The listener gets the microseconds of the last launch inside the block, once `collect` finds it finished."""
        span = self._span
        span.launches, span.events = 0, ()
        try:
            yield
            if span.launches > INNER_LAUNCHES:
                if time_us := benchmarked_us(wrappers):
                    listener(time_us)
            elif len(span.events) == 2:
                self._pending.append((span.events[0], span.events[1], listener))
        finally:
            span.launches = None

    @contextlib.contextmanager
    def around(self, listener: Listener) -> Iterator[None]:
        """For one launch that may call no hook of Triton's, as with Inductor's own launcher."""
        start = _event()
        yield
        if start and (end := _event()):
            self._pending.append((start, end, listener))

    def collect(self, seconds: float = 0) -> None:
        deadline = time.monotonic() + seconds
        while self._pending:
            start, end, listener = self._pending[0]
            if end.query():
                self._pending.popleft()
                listener(1000 * start.elapsed_time(end))
            elif time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            else:
                return

    def forget(self) -> None:
        """A forked child cannot read its parent's events, nor free them."""
        self._inherited, self._pending = self._pending, deque()

    def _enter(self, _kernel: str) -> None:
        if self._span.launches is not None:
            self._span.launches += 1
            self._span.events = ()
            self._mark()

    def _mark(self) -> None:
        if self._span.launches is not None and self._span.launches <= INNER_LAUNCHES and (event := _event()):
            self._span.events += (event,)


def _event() -> Any:
    """Recorded now. There is none while a graph is being recorded."""
    if is_recording_here():
        return None
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event
