"""With no GPU, keeps the values of skipped launches out of files, in a process that must later write as it did before.

Landlock cannot be lifted, so this uses Python's audit events, and stands before the two native writers of tensors.
Other native code, files that are open already, and other programs are out of its reach.
"""

import contextlib
import errno
import functools
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lowtune.capture.undoing import wrapped
from lowtune.lowering.triton_compat.cache import cache_folder
from lowtune.observer import Observer

NOTICE = (
    "lowtune: there is no GPU, so launches are skipped, and their outputs and all that is computed from them mean "
    "nothing. From the first one on, `work` is kept from writing your files."
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_guards: list["InProcessGuard"] = []


class WriteRefused(PermissionError):
    pass


class InProcessGuard:
    def __init__(self, folder: Path, observer: Observer) -> None:
        """The recorder writes in `folder`."""
        self._folder, self._observer, self._changes = folder, observer, contextlib.ExitStack()
        self._temporary: tuple[str, ...] = ()
        # Those that were running before, such as a notebook's own, until they launch a kernel.
        self._bystanders = set(threading.enumerate()) - {threading.current_thread()}
        self.has_skipped = False

    def start(self) -> None:
        # The first call writes a file, with no event to say that it is temporary.
        tempfile.gettempdir()
        _listen()
        _guards.append(self)
        self._changes.callback(_guards.remove, self)
        self._changes.enter_context(wrapped(torch.serialization, "_open_zipfile_writer", self._checking(0)))
        self._changes.enter_context(wrapped(safetensors.torch, "serialize_file", self._checking(1)))

    def stop(self) -> None:
        self._changes.close()

    def protect(self) -> None:
        self._bystanders.discard(threading.current_thread())
        if not self.has_skipped:
            self.has_skipped = True
            self._observer.note(NOTICE)

    def hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._temporary += (os.path.realpath(os.fsdecode(args[0])),)
        elif (event == "open" and args[2] & _WRITING) or event == "os.truncate":
            if not _is_special(args[0]):
                self._check(args[0])
        elif event == "os.remove":
            self._check(*args)
        elif event == "os.rename":
            self._check(args[0], args[2])
            self._check(args[1], args[3])

    def _checking(self, position: int) -> Callable[..., Any]:
        def write(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            self._check(args[position])
            return original(*args, **kwargs)

        return write

    def _check(self, file: object, relative_to: int = -1) -> None:
        if not (self.has_skipped and isinstance(file, str | bytes | os.PathLike)):
            return
        name = os.fsdecode(file)
        path = Path(os.path.realpath(Path(f"/proc/self/fd/{relative_to}" if relative_to >= 0 else "", name)))
        # A forked child may outlive the capture, and its folder.
        if not (threading.current_thread() in self._bystanders or self._may_change(path)) and self._folder.exists():
            raise WriteRefused(errno.EACCES, "with no GPU, no file is written after a skipped launch", name)

    def _may_change(self, path: Path) -> bool:
        # Triton names ptxas's output by adding to a temporary file's name.
        if str(path).startswith(self._temporary):
            return True
        places = [str(self._folder), cache_folder(), os.environ.get("TORCHINDUCTOR_CACHE_DIR")]
        # Inductor keeps its headers in its default folder, wherever its cache is.
        is_inductors = any(part.startswith("torchinductor_") for part in path.parts)
        return is_inductors or any(path.is_relative_to(os.path.realpath(place)) for place in places if place)


def _is_special(file: Any) -> bool:
    """A device, a pipe, or a folder, which `tempfile` opens to make a file in it."""
    try:
        return not stat.S_ISREG(os.stat(file).st_mode)  # noqa: PTH116 - it may be a descriptor
    except OSError:
        return False


@functools.cache
def _listen() -> None:
    """Python cannot remove an audit hook, so one stands for all, and is idle between captures."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        for guard in _guards:
            guard.hear(event, args)

    sys.addaudithook(hook)
