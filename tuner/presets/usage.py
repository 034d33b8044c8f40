"""Which entries a process used, and which launches matched none."""

import atexit
import contextlib
import itertools
import json
import os
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lowtune.files import write_atomically
from lowtune.launch.settings import show
from lowtune.launch.signature import first_shape
from lowtune.presets.schema import Entry, Preset

# Further kinds of unmatched launch of one kernel are counted together.
MISSES_PER_KERNEL = 20
SUFFIX = ".usage"


class Tally(NamedTuple):
    """Each row is a kernel, its launches in words, and their count."""

    served: list[tuple[str, str, int]]
    missed: list[tuple[str, str, int]]

    @classmethod
    def read(cls, folder: Path) -> "Tally":
        """That of all the processes that have written there."""
        each = [json.loads(path.read_bytes()) for path in folder.glob(f"*{SUFFIX}")]
        return cls([row for served, _ in each for row in served], [row for _, missed in each for row in missed])


class Count:
    """Threads may add to it at once: stepping an iterator is atomic, and `+=` is not."""

    def __init__(self, on_step: Callable[["Count"], None] | None = None) -> None:
        self._on_step = on_step
        self.reset()

    def reset(self) -> None:
        self._counter = itertools.count()
        self.steps: Iterator[int] = map(self._stepped, self._counter) if self._on_step else self._counter
        # What the replays of CUDA graphs add, less the launches that only went into one.
        self.replayed = 0

    def _stepped(self, step: int) -> int:
        assert self._on_step is not None
        self._on_step(self)
        return step

    def take(self) -> int:
        total = next(self._counter) + self.replayed
        self.reset()
        return total


class UsageLog:
    def __init__(self) -> None:
        self._presets: list[Preset] = []
        self._uses: dict[int, Count] = {}
        self._reported_by: int | None = None
        self._folder: Path | None = None
        self._graphs: Any = None
        self._lasting = contextlib.ExitStack()
        self._misses: dict[str, dict[str, Count]] = defaultdict(dict)
        # Called when a kernel is first launched or traced, whether or not it has a preset.
        self.on_kernel: Callable[[], None] = lambda: None

    @property
    def is_kept(self) -> bool:
        return bool(self._presets)

    def uses(self, entry: Entry) -> Count:
        return self._uses.get(id(entry)) or Count()

    def misses(self, kernel: str, arguments: Mapping[str, Any], reason: str) -> Count:
        known, label = self._misses[kernel], f"{first_shape(arguments)}: {reason}"
        label = label if label in known or len(known) < MISSES_PER_KERNEL else "others"
        return known.setdefault(label, Count(self._note_if_recorded if self.is_kept else None))

    def follow_graphs(self) -> None:
        """From now on, a launch in a CUDA graph counts at each replay. It needs torch."""
        if self.is_kept and self._graphs is None:
            from lowtune.capture.graphs import Graphs

            self._graphs = Graphs(self._replayed)
            self._lasting.enter_context(self._graphs.following())

    def _note_if_recorded(self, count: Count) -> None:
        if self._graphs and self._graphs.note(count):
            count.replayed -= 1

    def _replayed(self, launches: Mapping[Count, int]) -> None:
        for count, number in launches.items():
            count.replayed += number

    def report_at_exit(self, presets: list[Preset], folder: Path | None = None) -> None:
        """On standard error, or else as data in the folder."""
        from multiprocessing import util

        if not self._presets:
            atexit.register(self._report)
            os.register_at_fork(after_in_child=self._take)
            # A child that multiprocessing forks runs no `atexit` function.
            util.register_after_fork(self, lambda log: util.Finalize(None, log._report, exitpriority=0))
        self._presets, self._folder = self._presets + presets, folder
        self._uses |= {id(entry): Count(self._note_if_recorded) for preset in presets for entry in preset.entries}

    def _take(self) -> Tally:
        """Counting then starts afresh."""
        uses = [(preset, entry, self._uses[id(entry)].take()) for preset in self._presets for entry in preset.entries]
        served = [
            (preset.kernel, f"{first_shape(entry.match.arguments)}: {show(entry.settings) or 'as shipped'}", count)
            for preset, entry, count in sorted(uses, key=lambda use: -use[2])
            if count
        ]
        counts = ((kernel, *each) for kernel, known in self._misses.items() for each in known.items())
        return Tally(served, [(kernel, label, total) for kernel, label, count in counts if (total := count.take())])

    def _report(self) -> None:
        if self._reported_by == os.getpid():
            return
        self._reported_by, tally = os.getpid(), self._take()
        if self._folder:
            # A detached process may outlive the folder.
            with contextlib.suppress(OSError):
                write_atomically(self._folder / f"{uuid.uuid4().hex}{SUFFIX}", json.dumps(tally))
            return
        served, missed = ([f"{count:>10,}  {kernel} {label}" for kernel, label, count in rows] for rows in tally)
        title = f"lowtune: process {os.getpid()} used {len(served)} of {len(self._uses)} preset entries"
        print("\n".join([title, *served, *["launches that ran as shipped:"] * bool(missed), *missed]), file=sys.stderr)
