"""Runs in each process that has no GPU, and gives up writing the user's files before a skipped launch returns."""

import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from lowtune.capture.protection import landlock, open_files
from lowtune.capture.protection.processes import is_running
from lowtune.capture.protection.state import INHERITED, REQUEST, State

POLL_SECONDS = 0.05
DEVICES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/pts")


class Guard:
    def __init__(self, folder: Path, temporary: str, command: int) -> None:
        """The program may always write in the two folders. `command` is the process id of lowtune's command."""
        self._folder, self._temporary, self._command = folder, Path(temporary), command
        self._state, self._lock = State(folder), threading.Lock()
        self._is_active = self._has_begun = self._is_protected = self._are_others_protected = self._is_fork = False
        self._usual_temporary = tempfile.tempdir

    def start(self) -> None:
        self._is_active = True
        # Temporary files that are made before the first launch must stay usable after it.
        tempfile.tempdir = str(self._temporary)
        os.register_at_fork(after_in_child=self._after_fork)
        if threading.current_thread() is threading.main_thread():
            signal.signal(REQUEST, lambda *_: self._answer())
        if self._state.has_skipped and self._state.is_any_protected_alive:
            self.protect()

    def stop(self) -> None:
        """For a process that turns out to have a GPU."""
        self._is_active = False
        if not self._has_begun:
            tempfile.tempdir = self._usual_temporary

    def protect(self) -> None:
        """Returns only if no process of the program can now write this one's values to the user's files."""
        with self._lock, self._or_end():
            if not self._are_others_protected:
                self._state.note_skip()
                self._protect_self()
                self._protect_others()
                self._are_others_protected = True

    def _answer(self) -> None:
        if self._is_active and self._state.has_skipped:
            with self._or_end():
                self._protect_self()

    def _after_fork(self) -> None:
        self._lock, self._is_fork, self._has_begun = threading.Lock(), True, self._is_protected
        if self._is_protected:
            with contextlib.suppress(OSError):
                self._state.note_protected()

    def _protect_self(self) -> None:
        # The signal may arrive in the middle of this.
        if self._has_begun:
            return
        self._has_begun = True
        folders = [self._folder, self._temporary]
        memory = [open_files.SHARED_MEMORY] if open_files.holds_only_segments() else []
        landlock.write_only_beneath([*folders, *memory, *map(Path, DEVICES)])

        def may_change(path: Path) -> bool:
            return open_files.is_segment(path) or any(map(path.is_relative_to, folders))

        # A forked process holds copies of its parent's buffers.
        if open_files.detach(may_change, flush=not self._is_fork):
            self._state.note_unfinished_file()
        os.environ["TMPDIR"], os.environ["TRITON_CACHE_DIR"] = str(self._temporary), str(self._temporary / "triton")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self._temporary / "inductor")
        os.environ[INHERITED] = str(self._folder)
        self._is_protected = True
        self._state.note_protected()

    def _protect_others(self) -> None:
        """The command does that, or else kills the program."""
        ticket = self._state.note_waiting()
        while ticket.exists() and is_running(self._command):
            time.sleep(POLL_SECONDS)
        if ticket.exists() or not self._folder.exists():
            os._exit(1)

    @contextlib.contextmanager
    def _or_end(self) -> Iterator[None]:
        """No exception is raised: the program could catch it, or save its state on the way out."""
        try:
            yield
        except BaseException as error:
            try:
                self._state.note_failure(str(error) or type(error).__name__)
                # The command kills all the processes together, so that none acts on the end of another.
                while self._folder.exists() and is_running(self._command):
                    time.sleep(POLL_SECONDS)
            finally:
                os._exit(1)
