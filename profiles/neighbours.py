"""Notices other processes on this process's GPU."""

import os
import re
import statistics

import torch

from lowtune.profiles.timing import Replay, Stopwatch

# The GPU takes turns between processes about every 2 ms. A short replay fits inside one turn, and a long one does not.
SHORT_LAUNCHES, LONG_LAUNCHES, PROBE_ELEMENTS = 32, 1024, 2**22
SLOWDOWN = 1.4
ROUNDS = 3


def find_neighbours(stopwatch: Stopwatch) -> str | None:
    """A warning, if there are any. In a container the driver may list no process, so they are also felt for."""
    others = _listed_processes()
    who = f"another process ({', '.join(map(str, others))})" if others else "another process"
    if _takes_turns(stopwatch):
        return f"{who} is computing on this GPU, so these times are not to be trusted"
    return f"{who} has this GPU open, and would disturb the times if it computed" if others else None


def _listed_processes() -> list[int | str]:
    try:
        listing = torch.cuda.list_gpu_processes()
    except Exception:
        # The vendor's library may be absent or refuse to answer, with errors of its own.
        return []
    ids = [int(number) for number in re.findall(r"^process +(\d+)", listing, re.MULTILINE)]
    if os.getpid() in ids:
        return [number for number in ids if number not in (os.getpid(), os.getppid())]
    # They are the host's ids, and one of them is ours.
    return ["id unknown"] if len(ids) > 1 else []


def _takes_turns(stopwatch: Stopwatch) -> bool:
    probe = torch.zeros(PROBE_ELEMENTS, device="cuda")
    probe.neg_()
    short, long = stopwatch.alternate(
        [Replay([probe.neg_] * count) for count in (SHORT_LAUNCHES, LONG_LAUNCHES)], ROUNDS
    )
    return statistics.median(long) > SLOWDOWN * min(short)
