"""Routes every Triton launch in this process through one handler, for a capture."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from lowtune.launch.call import Launch, by_name
from lowtune.launch.wrappers import layers_of, on_subclassing, unwrap


@dataclass(frozen=True)
class Intercepted:
    """A launch, stopped at its outermost wrapper."""

    kernel: Any
    wrappers: list[Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Runs the launch as its author shipped it.
    proceed: Callable[[], Any]

    def launch(self) -> Launch:
        kwargs = {name: value for name, value in self.kwargs.items() if name not in ("grid", "warmup")}
        return Launch(
            self.kernel, layers_of(self.wrappers), by_name(self.kernel, self.args, kwargs), self.kwargs["grid"]
        )


Handler = Callable[[Intercepted], Any]


class _ThreadState(threading.local):
    inside = False
    last_keywords: dict[str, Any] | None = None


_thread = _ThreadState()
_installing = threading.Lock()
_handler: Handler | None = None


def intercept(handler: Handler) -> None:
    """The first handler stays."""
    global _handler
    with _installing:
        if _handler is not None:
            return
        _handler = handler
        for base in (triton.JITFunction, Autotuner, Heuristics):
            _wrap_run(base)
            base.__init_subclass__ = on_subclassing(base, _wrap_run)


def is_intercepted() -> bool:
    """Whether this thread is inside a launch that the handler has."""
    return _thread.inside


def last_keywords() -> dict[str, Any] | None:
    """What this thread's latest wrapped launch finally passed to its JIT function."""
    return _thread.last_keywords


def _wrap_run(kind: Any) -> None:
    for subclass in kind.__subclasses__():
        _wrap_run(subclass)
    original = vars(kind).get("run")
    if original is None:
        return

    @functools.wraps(original)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _thread.inside or kwargs.get("warmup") or "grid" not in kwargs:
            if _thread.inside and isinstance(self, triton.JITFunction):
                _thread.last_keywords = by_name(self, args, kwargs)
            return original(self, *args, **kwargs)
        wrappers, kernel = unwrap(self)
        if kernel is None or _handler is None:
            return original(self, *args, **kwargs)
        _thread.inside = True
        try:
            return _handler(Intercepted(kernel, wrappers, args, kwargs, lambda: original(self, *args, **kwargs)))
        finally:
            # Holding on to the arguments would keep the program's tensors alive.
            _thread.inside, _thread.last_keywords = False, None

    kind.run = run
