"""The user's program as a child process. Its output goes to standard error, which leaves ours clean for JSON."""

import contextlib
import ctypes
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence

import psutil

from lowtune.lowering.errors import InputError

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
POLL_SECONDS = 0.05
# Between SIGTERM and SIGKILL.
GRACE_SECONDS = 10


def run_program(command: Sequence[str], environment: dict[str, str], has_enough: Callable[[], bool]) -> str | None:
    """Runs it to its end, or stops it once `has_enough`. Gives the reason if it failed."""
    prctl, workers = ctypes.CDLL(None).prctl, psutil.Process().children()
    # The program's orphans become our children, and so can still be told from other processes.
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            # Nobody would read the captures of a program that outlived us.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
        )
    except OSError as error:
        raise InputError(f"cannot run '{command[0]}': {error.strerror}") from None
    last_line = ""

    def relay() -> None:
        nonlocal last_line
        for line in process.stdout or ():
            sys.stderr.write(line)
            last_line = line.strip() or last_line

    # The output ends only when the program's background children have ended too.
    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        while reader.is_alive() or process.poll() is None:
            if has_enough():
                return None
            reader.join(POLL_SECONDS)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
    finally:
        if reader.is_alive() or process.poll() is None:
            _stop([child for child in psutil.Process().children() if child not in workers])
            process.poll()
        prctl(PR_SET_CHILD_SUBREAPER, 0)
    if process.returncode == 0:
        return None
    return f"`{shlex.join(command)}` failed with exit code {process.returncode}" + (last_line and f": {last_line}")


def _stop(children: list[psutil.Process]) -> None:
    family = [member for child in children for member in (child, *child.children(recursive=True))]
    for number in (signal.SIGTERM, signal.SIGKILL):
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)
        deadline = time.monotonic() + GRACE_SECONDS
        while (family := list(filter(_is_alive, family))) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


def _is_alive(member: psutil.Process) -> bool:
    """In a container, an orphan may stay a zombie for good."""
    try:
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
