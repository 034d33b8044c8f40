"""The process in which `lowtune.tune` runs its session. `from_python.py` is the other end of its connection.

It gets one `Order`. It sends tuples that begin with a word: what to capture, all that an observer is told, and at last
the result or the error.
"""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from lowtune.config import SearchConfig
from lowtune.files import folded_keys
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.observer import Observer, Progress
from lowtune.session.order import Order
from lowtune.session.request import Request
from lowtune.session.tuning import tune
from lowtune.startup.watched import PR_SET_PDEATHSIG


class _Caller(Observer):
    def __init__(self, connection: Connection) -> None:
        self._connection, self._numbers = connection, itertools.count()

    def send(self, *message: object) -> None:
        # If the caller has gone, a signal is on its way.
        with contextlib.suppress(ConnectionError):
            self._connection.send(message)

    def start(self, folder: Path) -> None:
        self.send("capture", folder)

    def wait(self) -> str | None:
        failure: str | None = self._connection.recv()
        return failure

    def warn(self, message: str) -> None:
        self.send("warn", message)

    def note(self, message: str) -> None:
        self.send("note", message)

    @contextlib.contextmanager
    def searching(self, title: str, is_measured: bool) -> Iterator[Progress]:
        self.send("begin", number := next(self._numbers), title, is_measured)
        try:
            yield lambda *standing: self.send("progress", number, *standing)
        finally:
            self.send("end", number)


def _request(order: Order, caller: _Caller) -> Request:
    """Errors name the call, where the command's name its flags."""
    try:
        keys = folded_keys(order.keys, SearchConfig.model_fields)
    except ValueError as error:
        raise InputError(f"lowtune.tune: {error}") from None
    if not isinstance(rules := keys.get("constraints"), list | None):
        keys["constraints"] = [rules]
    try:
        return Request.draft(
            [order.source], order.patterns, order.target, configs=order.configs, work=caller, observer=caller, **keys
        )
    except InputError as error:
        raise InputError(str(error).replace("the command line:", "lowtune.tune:", 1)) from None


def _serve(connection: Connection) -> None:
    order, caller = connection.recv(), _Caller(connection)
    try:
        outcome = tune(_request(order, caller), order.out)
    except (LowtuneError, OSError) as error:
        caller.send("error", error)
    else:
        caller.send("result", outcome.run, outcome.report)


if __name__ == "__main__":
    # As Ctrl-C does in the command, this stops the workers, removes the temporary folders, and keeps the trials.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    with contextlib.suppress(KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
    # Taking the modules apart takes over a second once torch is loaded.
    os._exit(0)
