"""A function of the caller's as the source of launches. It stands where a command's `Watched` program does."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from lowtune.capture.extent import EVENTS, TARGET, Extent
from lowtune.files import scratch_folder
from lowtune.lowering.targets import Target


class Work(Protocol):
    def start(self, folder: Path) -> None:
        """Has the function called, with a recorder that writes in `folder`."""

    def wait(self) -> str | None:
        """Gives the reason if it ended early."""


@dataclass(frozen=True)
class Called:
    work: Work
    # The recorder writes here. The captures end up in its parent, `out`.
    folder: Path
    out: Path
    patterns: Sequence[str]
    extent: Extent = field(default_factory=Extent)


@contextlib.contextmanager
def called(work: Work, out: Path, patterns: Sequence[str], target: Target) -> Iterator[Called]:
    """Only a caller with no GPU reads the target, so a draft's will do."""
    with scratch_folder(out) as scratch:
        folder = scratch.resolve()
        (folder / EVENTS).touch()
        (folder / TARGET).write_text(target.arch)
        work.start(folder)
        yield Called(work, folder, out, patterns)
