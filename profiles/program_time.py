"""The GPU time of all of a program's kernels, Triton's or not, as torch's profiler sees it."""

import bisect
import json
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lowtune.files import write_atomically

SUFFIX = ".gpu-time"
# Between the names of kernels that the profiler cannot tell apart.
AND = " and "
# A longer wait between two kernels is a compilation or a pause, and not the pace of the host.
LONGEST_GAP_NS = 50_000_000


class Span(NamedTuple):
    start_ns: int
    end_ns: int
    kernel: str = ""


class Aliases:
    """Kernels by their binaries' names. Each compiled graph numbers its own anew, so a name may stand for several."""

    def __init__(self) -> None:
        self._groups: dict[str, frozenset[str]] = {}

    def add(self, binary: str, kernel: str) -> None:
        group = frozenset([kernel]).union(*(self._groups.get(name, ()) for name in (binary, kernel)))
        related = [name for name, kernels in self._groups.items() if kernels <= group]
        self._groups |= dict.fromkeys([binary, kernel, *related], group)

    def __getitem__(self, binary: str) -> str:
        return AND.join(sorted(self._groups.get(binary, [binary])))


@dataclass
class ProgramTime:
    # By kernel.
    us: Counter[str] = field(default_factory=Counter)
    launches: Counter[str] = field(default_factory=Counter)
    # While some kernel ran, and while the GPU waited for the next.
    busy_us: float = 0
    idle_us: float = 0

    @classmethod
    def of(cls, kernels: Iterable[Span], left_out: Sequence[Span] = ()) -> "ProgramTime":
        """Kernels that start within one of `left_out` do not count."""
        found, latest = cls(), None
        opened, closed = (sorted(span[edge] for span in left_out) for edge in (0, 1))
        for start, end, name in sorted(kernels):
            if bisect.bisect(opened, start) > bisect.bisect(closed, start):
                continue
            found.us[name] += (end - start) / 1000  # type: ignore[assignment]
            found.launches[name] += 1
            latest = start if latest is None else latest
            found.idle_us += (start - latest) / 1000 if 0 < start - latest < LONGEST_GAP_NS else 0
            found.busy_us += max(0, end - max(start, latest)) / 1000
            latest = max(latest, end)
        return found

    def name_for(self, kernel: str) -> str:
        """What its time is listed under."""
        return next((name for name in self.us if kernel in name.split(AND)), kernel)

    @classmethod
    def read(cls, folder: Path) -> "ProgramTime":
        """The sum over the processes that have written there."""
        total = cls()
        for own in (json.loads(path.read_bytes()) for path in folder.glob(f"*{SUFFIX}")):
            total.us.update(own["us"])
            total.launches.update(own["launches"])
            total.busy_us, total.idle_us = total.busy_us + own["busy_us"], total.idle_us + own["idle_us"]
        return total

    def write(self, folder: Path) -> None:
        write_atomically(folder / f"{uuid.uuid4().hex}{SUFFIX}", json.dumps(vars(self)))
