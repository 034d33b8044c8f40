"""What a frontend shows of launches, and what it asks of whoever handles them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

Run = Callable[..., Any]
# Stands for all the kernels of compiled graphs, in a message.
COMPILED = "torch.compile"


class _ThreadState(threading.local):
    # While a launch runs as shipped, its inner wrappers are left alone.
    is_inside = False
    # Under a capture: what that launch finally passed to its JIT function.
    last_keywords: dict[str, Any] | None = None


thread = _ThreadState()


class Accountant(Protocol):
    """Measures the program's GPU time, by the names of its binaries."""

    def leaving_out(self) -> AbstractContextManager[None]:
        """Spans work that a compiler does on the GPU for its own choices."""

    def alias(self, binary: str, kernel: str) -> None:
        """The binary of this name is the kernel that lowtune knows by the other."""


accountants: list[Accountant] = []


class Parent(NamedTuple):
    """An autotuner that has been launched, as its `fn` sees it."""

    autotuner: Any
    # It had run before the handler came, so the program may hold picks in which no entry had a say.
    is_warm: bool


@dataclass(frozen=True)
class Launchable:
    """An object that the program launches: a JIT function, perhaps inside wrappers."""

    kernel: Any
    # Outermost first.
    wrappers: list[Any]
    # Its own `run`.
    run: Run
    # Gives the autotuners whose `fn` it is. The first call in a process may be slow.
    parents: Callable[[], list[Parent]] = list
    # The `GraphKernel` of a kernel in a compiled graph, whose `run` takes positional arguments and a `stream`.
    graph: Any = None


class Handler(ABC):
    """Sees launches, and may redirect them. Any thread may call it."""

    # A capture is told `thread.last_keywords`, and keeps presets out.
    captures: ClassVar[bool] = False

    @abstractmethod
    def redirect(self, launched: Launchable) -> Run | None:
        """What to call in place of its `run`. With None it runs as shipped, at no further cost.

        It is asked once about each object. What it gives must go straight to the object's own `run` while
        `thread.is_inside`, and for a `warmup`.
        """

    @abstractmethod
    def unreachable(self, kernel: str, reason: str) -> None:
        """The kernel is about to be launched in a way that cannot be redirected."""


class Frontend:
    """One way to launch kernels. From its construction until `remove`, it shows those launches to the handler."""

    def __init__(self, handler: Handler) -> None:
        self._handler: Handler | None = handler
        self._patches: list[tuple[Any, str, Any, Any]] = []

    def remove(self) -> None:
        self._handler = None
        for kind, name, ours, original in self._patches:
            # Another tool may have wrapped ours since, which then passes everything through.
            if vars(kind).get(name) is ours:
                delattr(kind, name) if original is None else setattr(kind, name, original)

    def _patch(self, kind: Any, name: str, ours: Any) -> None:
        self._patches.append((kind, name, ours, vars(kind).get(name)))
        setattr(kind, name, ours)


def run_as_shipped(run: Run, /, *args: Any, **kwargs: Any) -> Any:
    before, thread.is_inside = thread.is_inside, True
    try:
        return run(*args, **kwargs)
    finally:
        thread.is_inside = before
