"""The caller's side of `lowtune.tune`: only the capture happens in its process.

A session opens captures, which extends `sys.path`, runs copies of the program's hooks and redefines its classes. It
also loads the user's knobs and reference once, and holds locks. So it runs in `coordinator.py`, as in the command.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lowtune import frontends
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.observer import Observer, Progress
from lowtune.profiles.runs import Run
from lowtune.session.order import Order
from lowtune.startup import TASK
from lowtune.startup.watched import GRACE_SECONDS

LOG_CHARACTERS = 4000
# A capture sees the launches of every thread, and two searches would disturb each other's times.
_under_way = threading.Lock()


class _Ended(Exception):
    """The coordinator has gone, with no last word."""


def tune_call(work: Callable[[], object], order: Order, observer: Observer) -> tuple[Run, Path]:
    """Gives the run, and its report."""
    if not _under_way.acquire(blocking=False):
        raise InputError("lowtune.tune is already running in this process; call it again once that has returned")
    try:
        if frontends.is_capturing():
            work()
            raise InputError("a lowtune command is capturing this program, and has `work`'s launches; nothing is tuned")
        with _coordinator() as connection:
            _send(connection, order)
            return _follow(connection, work, order, observer)
    finally:
        _under_way.release()


def _follow(connection: Connection, work: Callable[[], object], order: Order, observer: Observer) -> tuple[Run, Path]:
    # This may import torch, while the coordinator starts.
    from lowtune.capture.calling import capture_call

    searches: dict[int, tuple[contextlib.ExitStack, Progress]] = {}
    with contextlib.ExitStack() as shown:
        while True:
            match _receive(connection):
                case "capture", folder:
                    _send(connection, capture_call(work, folder, order.patterns, observer))
                case "warn", message:
                    observer.warn(message)
                case "note", message:
                    observer.note(message)
                case "begin", number, title, is_measured:
                    search = shown.enter_context(contextlib.ExitStack())
                    searches[number] = search, search.enter_context(observer.searching(title, is_measured))
                case "progress", number, trials, best, seconds_left:
                    searches[number][1](trials, best, seconds_left)
                case "end", number:
                    searches.pop(number)[0].close()
                case "error", error:
                    raise error
                case "result", run, report:
                    return run, report


def _send(connection: Connection, message: object) -> None:
    # If the coordinator has failed, its error is still to be read.
    with contextlib.suppress(ConnectionError):
        connection.send(message)


def _receive(connection: Connection) -> Any:
    try:
        return connection.recv()
    except (EOFError, ConnectionError):
        raise _Ended from None


@contextlib.contextmanager
def _coordinator() -> Iterator[Connection]:
    """However the block ends, the process and its workers have ended after it."""
    # Under `lowtune run`, the task would apply presets in the workers. The interpreter has no lowering to steer.
    environment = {name: value for name, value in os.environ.items() if name not in (TASK, "TRITON_INTERPRET")}
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        # The caller may have set a default timeout.
        end.setblocking(True)
    with Connection(ours.detach()) as connection, tempfile.TemporaryFile("a+", errors="replace") as log:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "lowtune.session.coordinator", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                # Ctrl-C goes to the caller alone, whose own handler decides what it means.
                start_new_session=True,
            )
        try:
            yield connection
        except _Ended:
            code = process.wait()
            log.seek(0)
            ending = f"the tuning process ended with code {code}; the same call resumes."
            raise LowtuneError(f"{ending}\n{log.read()[-LOG_CHARACTERS:]}".strip()) from None
        finally:
            _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        # Its workers die with it.
        process.kill()
        process.wait()
