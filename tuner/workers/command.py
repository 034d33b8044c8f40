"""Runs a command to its end, under a deadline, and leaves none of its processes behind."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

import psutil

from lowtune.workers.process import kill_group_when_cut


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
    # A child may have left the group.
    for child in psutil.Process(process.pid).children(recursive=True) if process.returncode is None else ():
        with contextlib.suppress(psutil.Error):
            child.kill()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
