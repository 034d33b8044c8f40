"""Lets several searches share the coordinator. Each has a thread, and they take turns.

A thread keeps its turn until it waits for a worker, so the code between two waits needs no lock.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence


class _Cancelled(BaseException):
    """Another thread has failed, or the user has interrupted."""


class _Group:
    def __init__(self, count: int) -> None:
        self.turn, self.running, self.is_cancelled = threading.Condition(), count, False
        self.errors: list[BaseException] = []


class _Thread(threading.local):
    group: _Group | None = None


_thread = _Thread()


def take_turns(functions: Sequence[Callable[[], None]]) -> None:
    """Runs them all. The first error, or Ctrl-C, ends each of the others at its next wait, and is raised here."""
    if len(functions) == 1:
        return functions[0]()
    group = _Group(len(functions))

    def run(function: Callable[[], None]) -> None:
        _thread.group = group
        with group.turn:
            try:
                if not group.is_cancelled:
                    function()
            except BaseException as error:
                group.errors.append(error)
                group.is_cancelled = True
            group.running -= 1
            group.turn.notify()

    try:
        with group.turn:
            for function in functions:
                threading.Thread(target=run, args=[function], daemon=True).start()
            group.turn.wait_for(lambda: group.errors or not group.running)
    finally:
        with group.turn:
            group.is_cancelled = True
    for error in group.errors:
        raise error
    return None


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Gives up the turn, for a block that only waits."""
    if (group := _thread.group) is None:
        yield
        return
    group.turn.release()
    try:
        yield
    finally:
        group.turn.acquire()
        if group.is_cancelled:
            raise _Cancelled
