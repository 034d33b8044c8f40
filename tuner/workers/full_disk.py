"""Tells a full temporary folder from a fault of the kernel's, as which it must never be reported or recorded."""

import errno
import os
import tempfile

# A tool that failed has removed its files again, and they may have been this large.
LEAST_BYTES, LEAST_FILES = 4 * 2**20, 16
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def note_if_full(folder: str | None) -> str:
    """Words for a failure's message. ptxas and the linkers do not say why they could not write."""
    try:
        disk = os.statvfs(folder or tempfile.gettempdir())
    except OSError:
        return ""
    blocks, files = (disk.f_bavail, disk.f_favail) if os.geteuid() else (disk.f_bfree, disk.f_ffree)
    # A file system with no limit gives totals of zero.
    is_full = (disk.f_blocks and blocks * disk.f_frsize < LEAST_BYTES) or (disk.f_files and files < LEAST_FILES)
    return f" ({_NO_ROOM[0]})" if is_full else ""


def raise_if_disk_is_full(message: str) -> None:
    """For the message of a worker's failure. An `OSError` ends the command, where a `LowtuneError` ends one launch."""
    if any(words in message for words in _NO_ROOM):
        raise OSError(
            errno.ENOSPC,
            f"the disk that holds the temporary folder, {tempfile.gettempdir()}, is full; "
            "free some space, or set TMPDIR to a folder on another disk",
        )
