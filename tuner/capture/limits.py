"""What a copy of a launch's arguments may take. Each limit is checked before the copy."""

import contextlib
import shutil
from pathlib import Path

import psutil

from lowtune.lowering.errors import LowtuneError

CGROUP = Path("/sys/fs/cgroup")


def disk_reserve(folder: Path) -> int:
    """The bytes that stay free for the program: half of what is free as it starts."""
    return shutil.disk_usage(folder).free // 2


def check_disk(needed: int, folder: Path, reserve: int) -> None:
    if needed > (room := shutil.disk_usage(folder).free - reserve):
        raise LowtuneError(
            f"its arguments take {mebibytes(needed)}, and captures have {mebibytes(max(room, 0))} left of their half "
            "of the free disk space; put --out, or TMPDIR for a command without it, on a larger disk"
        )


def check_memory(needed: int) -> None:
    if needed > (free := _free_memory()) // 2:
        raise LowtuneError(f"its arguments take {mebibytes(needed)}, over half of the {mebibytes(free)} of free memory")


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    # A container's limit does not show in the host's figures. With none, the file is absent or says "max".
    with contextlib.suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((CGROUP / "memory.max").read_text()) - int(used["anon"]) - int(used["shmem"]))
    return free
