"""Starts the user's program with the recorder inside it. It imports no torch, so the program need not wait."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowtune.capture.child import Child
from lowtune.capture.extent import Extent
from lowtune.capture.limits import disk_reserve
from lowtune.lowering.targets import Target
from lowtune.scratch import scratch_folder
from lowtune.startup import environment_for

EVENTS = "events.jsonl"


@dataclass(frozen=True)
class Watched:
    child: Child
    # The recorder writes here. The captures end up in its parent, `out`.
    folder: Path
    out: Path
    patterns: Sequence[str]
    extent: Extent


@contextlib.contextmanager
def watched(
    command: Sequence[str], out: Path, patterns: Sequence[str], target: Target, extent: Extent
) -> Iterator[Watched]:
    """`target` counts only where the program has no GPU."""
    out.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out) as scratch:
        folder = scratch.resolve()
        (folder / EVENTS).touch()
        task = {"folder": str(folder), "patterns": patterns, "target": target.arch, "skip": extent.skip}
        environment = environment_for(capture={**task, "disk_reserve": disk_reserve(folder)})
        # The interpreter would hide every launch.
        environment.pop("TRITON_INTERPRET", None)
        with contextlib.closing(Child(command, environment)) as child:
            yield Watched(child, folder, out, patterns, extent)
