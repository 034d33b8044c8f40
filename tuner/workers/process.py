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
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal, TypeVar, TypeVarTuple

from lowtune.lowering.errors import LowtuneError
from lowtune.workers.full_disk import note_if_full, raise_if_disk_is_full
from lowtune.workers.turns import waiting

_FAILED_PASS = re.compile(r"Pipeline failed while executing \[`(\w+)`")
_DIAGNOSIS = re.compile(
    r"(?:error: (?!Failures have)|LLVM ERROR|Assertion |fatal|Memory access fault|HSA_STATUS_ERROR).{0,300}"
)
# A fault raises other signals, so these come from outside.
_SENT = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# A call that loses this many workers is the cause, as when it uses up the machine's memory.
MAX_LOSSES = 3
_MILESTONE = "lowtune: milestone"

Arguments = TypeVarTuple("Arguments")
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Failure:
    # A worker is "lost" during a call, and "absent" if it had gone before it.
    kind: Literal["refused", "too_large", "error", "crash", "timeout", "lost", "absent"]
    message: str
    # The call had got as far as `pass_milestone`.
    is_past_milestone: bool = False


def pass_milestone() -> None:
    """Called in a worker. It goes to the log, which outlasts a crash."""
    os.write(2, f"{_MILESTONE}\n".encode())


def is_loss(outcome: object) -> bool:
    """Whether the call came to nothing through no known fault of its own, and should be made again."""
    return isinstance(outcome, Failure) and outcome.kind in ("lost", "absent")


def as_crash(loss: object) -> Failure:
    assert isinstance(loss, Failure)
    return Failure("crash", f"it lost {MAX_LOSSES} workers; the last time, {loss.message}")


class Worker:
    """Takes one call at a time: a module's function, with arguments and a reply that can be pickled.

    It starts when it is first needed, and again after it was stopped or died. A call never raises for what happens
    in the worker, but gives a `Failure`. A new call drops one that nobody collected, so work can begin on a guess.
    """

    def __init__(self, environment: Mapping[str, str], preload: str, folder: Path | None = None) -> None:
        """`preload` names a module to import while the worker is still idle. It runs in `folder`."""
        self._preload, self._folder = preload, folder
        self._environment = {**os.environ, **environment}
        self._process: subprocess.Popen[bytes] | None = None
        self._deadline = math.inf
        self.is_busy = False
        # The latest call's function and arguments, and when it was made.
        self.request: tuple[object, ...] = ()
        self.asked_at = 0.0
        self._calls = 0
        # The binaries in the cache that the next calls need, for a worker that cannot see it. None stands for all.
        self.wanted: list[str] | None = None

    @property
    def is_available(self) -> bool:
        """False while there is no machine to start it on."""
        return True

    @property
    def mask(self) -> dict[str, str] | None:
        """The variables that give another process this worker's GPU. None if that is on another machine."""
        return {name: value for name, value in self._environment.items() if name.endswith("_VISIBLE_DEVICES")}

    def carry(self, path: Path) -> Path:
        """Where the worker will find this capture or Python file."""
        return path

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        if self._process is not None:
            return
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 - closed by `stop`
        # Else the child writes on from its old offset once the log is emptied, and soon beyond what is read.
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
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
                cwd=self._folder,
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

    def submit(self, function: Callable[[*Arguments], object], *args: *Arguments, seconds: float) -> None:
        self._take_on(function, *args)
        self.start()
        assert self._process is not None
        self._was_absent = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        self._calls += 1
        self._log.truncate(0)
        self._seconds, self._deadline, self.is_busy = seconds, time.monotonic() + seconds, True
        # If the worker has died, `result` reports it.
        with contextlib.suppress(ConnectionError):
            self._connection.send((function, args))

    def _take_on(self, *request: object) -> None:
        self.drop()
        self.request, self.asked_at = request, time.monotonic()

    @property
    def is_working(self) -> bool:
        """False for a busy worker too, once its answer is waiting."""
        return self.is_busy and not finished([self], 0)

    def drop(self) -> None:
        """Gives up a call that nobody waits for. Only a worker that is still at it has to be killed."""
        if self.is_working:
            self.stop()
        elif self.is_busy:
            self.result()

    def result(self) -> Any:
        """Waits for the call's value, or gives a `Failure`."""
        self.is_busy = False
        with waiting():
            has_answered = self._connection.poll(max(0, self._deadline - time.monotonic()))
        if not has_answered:
            failure = Failure("timeout", f"not finished after {self._seconds:g} s", _MILESTONE in self._logged())
            self.stop()
            return failure
        try:
            value = self._connection.recv()
        except (EOFError, OSError):
            assert self._process is not None
            code = self._process.wait()
            message = f"the worker ended with code {code}. {self._diagnosis()}".strip()
            is_past = _MILESTONE in self._logged()
            failure = Failure("absent" if self._was_absent else "lost" if -code in _SENT else "crash", message, is_past)
            self.stop()
            return failure
        if isinstance(value, Failure) and value.kind == "error":
            return Failure("error", f"{value.message} {self._diagnosis()}".strip(), _MILESTONE in self._logged())
        return value

    def call(self, function: Callable[[*Arguments], Reply], *args: *Arguments, seconds: float) -> Reply | Failure:
        """For a function that needs nothing from earlier calls, since a lost worker's successor is asked again.

        It picks up the same call if that was begun ahead.
        """
        for _ in range(MAX_LOSSES):
            if not (self.is_busy and self.request == (function, *args)):
                self.submit(function, *args, seconds=seconds)
            outcome: Reply | Failure = self.result()
            if not is_loss(outcome):
                return outcome
        return as_crash(outcome)

    def _diagnosis(self) -> str:
        """The compiler and AMD's runtime print their reasons, and then raise or abort without them."""
        found, failed = (each.search(self._logged()) for each in (_DIAGNOSIS, _FAILED_PASS))
        parts = [f"in Triton's pass {failed[1]}." if failed else "", found[0] if found else ""]
        return " ".join(filter(None, parts)) + note_if_full(self._environment.get("TMPDIR"))

    def _logged(self) -> str:
        self._log.seek(0)
        return self._log.read(2**20)


def kill_group_when_cut(lifeline: socket.socket, group: int) -> None:
    """Has Linux kill the worker's group, ptxas included, when our end closes: even after `kill -9`."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def finished(workers: Iterable[Worker], seconds: float) -> list[Worker]:
    """The busy workers that have answered, died or run out of time. Waits up to `seconds` for one."""
    busy = [worker for worker in workers if worker.is_busy]
    until = min([time.monotonic() + seconds, *(worker._deadline for worker in busy)])
    with waiting() if seconds else contextlib.nullcontext():
        ready = wait([worker._connection for worker in busy], max(0, until - time.monotonic()))
    return [worker for worker in busy if worker._connection in ready or worker._deadline <= time.monotonic()]


def expect(value: Reply | Failure, context: str = "it does not compile") -> Reply:
    if isinstance(value, Failure):
        raise_if_disk_is_full(value.message)
        raise LowtuneError(f"{context}: {value.message}" if context else value.message)
    return value


def run_command(command: Sequence[str], environment: Mapping[str, str], seconds: float) -> tuple[int, str]:
    """Its exit code and all its output. Raises `subprocess.TimeoutExpired`."""
    lifeline, our_end = socket.socketpair()
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log, our_end:
        with lifeline:
            process = subprocess.Popen(
                command,
                pass_fds=[lifeline.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **environment},
                start_new_session=True,
            )
            kill_group_when_cut(lifeline, process.pid)
        try:
            code = process.wait(seconds)
        finally:
            _kill(process)
        log.seek(0)
        return code, log.read()


def _kill(process: subprocess.Popen[bytes]) -> None:
    import psutil

    # A child may have left the group.
    for child in psutil.Process(process.pid).children(recursive=True) if process.returncode is None else ():
        with contextlib.suppress(psutil.Error):
            child.kill()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
