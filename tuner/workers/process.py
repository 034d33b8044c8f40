"""A child process that runs one function call at a time, under a deadline that is enforced from outside."""

import contextlib
import fcntl
import math
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Literal

_DIAGNOSIS = re.compile(r"(?:error: |LLVM ERROR|Assertion |fatal|Memory access fault|HSA_STATUS_ERROR).{0,300}")


@dataclass(frozen=True)
class Failure:
    kind: Literal["refused", "error", "crash", "timeout"]
    message: str


class Worker:
    """Starts when it is first needed, and again after it was stopped or died."""

    def __init__(self, environment: Mapping[str, str], preload: str) -> None:
        """`preload` names a module to import while the worker is still idle."""
        self._preload = preload
        self._environment = {**os.environ, **environment}
        self._process: subprocess.Popen[bytes] | None = None
        self._deadline = math.inf
        self.is_busy = False
        self._calls = 0

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        if self._process is not None:
            return
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 - closed by `stop`
        lifeline, self._lifeline = socket.socketpair()
        with theirs, lifeline:
            self._process = subprocess.Popen(
                # -P keeps the user's folder, and its `tuner` or `random.py`, off the import path.
                [sys.executable, "-P", "-m", "lowtune.workers.serve", str(theirs.fileno()), self._preload],
                pass_fds=[theirs.fileno(), lifeline.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=self._environment,
                start_new_session=True,
            )
            kill_group_when_cut(lifeline, self._process.pid)
        self._connection = Connection(ours.detach())

    def stop(self) -> None:
        """Kills the worker with its children, such as ptxas."""
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._lifeline.close()
            self._log.close()
        self._process, self.is_busy, self._calls = None, False, 0

    def retire_after(self, calls: int) -> None:
        """Stops a worker that has served this many calls. The compiler and the driver free little of what they take."""
        if self._calls >= calls:
            self.stop()

    def submit(self, function: Callable[..., Any], *args: Any, seconds: float) -> None:
        self.start()
        self._calls += 1
        self._log.truncate(0)
        self._seconds, self._deadline, self.is_busy = seconds, time.monotonic() + seconds, True
        # If the worker has died, `result` reports it.
        with contextlib.suppress(ConnectionError):
            self._connection.send((function, args))

    def result(self) -> Any:
        """Waits for the call's value, or gives a `Failure`."""
        self.is_busy = False
        if not self._connection.poll(max(0, self._deadline - time.monotonic())):
            self.stop()
            return Failure("timeout", f"not finished after {self._seconds:g} s")
        try:
            value = self._connection.recv()
        except (EOFError, ConnectionError):
            assert self._process is not None
            failure = Failure(
                "crash", f"the worker ended with code {self._process.wait()}. {self._diagnosis()}".strip()
            )
            self.stop()
            return failure
        if isinstance(value, Failure) and value.kind == "error":
            return Failure("error", f"{value.message} {self._diagnosis()}".strip())
        return value

    def call(self, function: Callable[..., Any], *args: Any, seconds: float) -> Any:
        self.submit(function, *args, seconds=seconds)
        return self.result()

    def _diagnosis(self) -> str:
        """The compiler and AMD's runtime print their reasons, and then raise or abort without them."""
        self._log.seek(0)
        found = _DIAGNOSIS.search(self._log.read(2**20))
        return found[0] if found else ""


def kill_group_when_cut(lifeline: socket.socket, group: int) -> None:
    """Has Linux kill the worker's group, ptxas included, when our end closes: even after `kill -9`."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def finished(workers: Iterable[Worker], seconds: float) -> list[Worker]:
    """The busy workers that have answered, died or run out of time. Waits up to `seconds` for one."""
    busy = [worker for worker in workers if worker.is_busy]
    until = min([time.monotonic() + seconds, *(worker._deadline for worker in busy)])
    ready = wait([worker._connection for worker in busy], max(0, until - time.monotonic()))
    return [worker for worker in busy if worker._connection in ready or worker._deadline <= time.monotonic()]
