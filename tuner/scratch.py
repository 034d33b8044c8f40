"""Temporary folders that a later run removes if their owner was killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".lowtune-scratch-"
# A folder this new may not be locked yet.
GRACE_SECONDS = 10


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Under `parent`, or else in the system's temporary folder."""
    parent = parent or Path(tempfile.gettempdir())
    for folder in parent.glob(f"{PREFIX}*"):
        # It may be in use, or another user's.
        with contextlib.suppress(OSError), _locked(folder):
            if time.time() - folder.stat().st_mtime > GRACE_SECONDS:
                shutil.rmtree(folder)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        _locked(Path(name), wait=True),
    ):
        yield Path(name)


@contextlib.contextmanager
def _locked(folder: Path, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
