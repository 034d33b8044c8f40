"""Waits for the user's program, and collects what the recorder saved."""

import contextlib
import json
import os
import shlex
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lowtune.capture.extent import EVENTS, Extent
from lowtune.capture.protection.state import State
from lowtune.capture.protection.supervisor import Supervisor
from lowtune.capture.recorder import TOO_MANY, is_wanted
from lowtune.capture.store import MANIFEST, PRIVATE_FILE, USAGE, Capture, find_captures
from lowtune.capture.usage import Usage, read_usage
from lowtune.files import unknown, write_atomically
from lowtune.lowering.errors import InputError
from lowtune.observer import Observer
from lowtune.profiles.program_time import ProgramTime
from lowtune.session.called import Called
from lowtune.startup.watched import Watched

UNSEEN_PROGRAM = (
    "It must call kernel[grid](...) or use torch.compile, in a Python 3.11 or later that imports torch, keeps "
    "LOWTUNE_TASK in its environment, and is not started with -S. One without lowtune installed must also keep "
    "PYTHONPATH, and not be started with -I or -E"
)
UNSEEN_WORK = "It must launch one in this process, without TRITON_INTERPRET, and not only by replaying an older graph"


def collect(program: Watched, observer: Observer) -> list[Capture]:
    """The launches take the place of older captures of the same launches."""
    if program.extent.start_on_signal:
        observer.note(f"lowtune: `kill -USR1 {os.getpid()}` begins the capture")
    name = shlex.join(program.child.command)
    return _collect(program, lambda: _wait(program, observer), name, UNSEEN_PROGRAM, observer)


def collect_called(program: Called, observer: Observer) -> list[Capture]:
    return _collect(program, program.work.wait, "work", UNSEEN_WORK, observer)


def _collect(
    program: Watched | Called, wait: Callable[[], str | None], name: str, if_unseen: str, observer: Observer
) -> list[Capture]:
    folder, patterns, extent = program.folder, program.patterns, program.extent
    try:
        failure = wait()
    finally:
        # What was captured before Ctrl-C stays, too.
        captures = _move(find_captures(folder)[: extent.stop_after], folder, program.out)
    events = _read_events(folder)
    refusals = _refusals(events, {capture.folder.name for capture in captures})
    if captures:
        for (kernel, reason), count in refusals.items():
            observer.warn(
                f"{'a launch was' if count == 1 else f'{count} launches were'} not captured. {kernel}: {reason}"
            )
        if failure:
            observer.warn(f"{failure}\nThe launches before that were captured.")
        return captures
    if refusals:
        raise InputError(f"no launch could be captured. {'; '.join(map(': '.join, refusals))}")
    if failure:
        raise InputError(failure)
    kernels = list(dict.fromkeys(event["kernel"] for event in events))
    if any(is_wanted(kernel, patterns) for kernel in kernels):
        if extent.start_after or extent.start_on_signal:
            start = "SIGUSR1" if extent.start_on_signal else f"--start-after {extent.start_after:g}"
            raise InputError(f"`{name}` ended with no launch to capture after {start}")
        cause = f"launched no kernel more than the {extent.skip} times that --skip leaves out"
        raise InputError(f"`{name}` {cause if extent.skip else 'launched only empty grids'}")
    if kernels:
        raise InputError(unknown("kernel", ", ".join(patterns), kernels))
    raise InputError(f"`{name}` launched no Triton kernel. {if_unseen}")


def _wait(program: Watched, observer: Observer) -> str | None:
    """Gives the reason if the program failed, or had to be ended."""
    supervisor = Supervisor(State(program.folder), program.child.family, observer)
    has_enough = _has_enough(program.folder, program.extent)

    def should_stop() -> bool:
        supervisor.poll()
        if supervisor.reason:
            program.child.kill()
        return bool(supervisor.reason) or has_enough()

    failure = program.child.wait(should_stop)
    if supervisor.reason:
        return f"the program was ended after a skipped launch, to protect your files: {supervisor.reason}"
    if failure and supervisor.has_skipped:
        return f"{failure}\nWith no GPU, a program fails if it writes a file or checks a result after its first launch."
    return failure


def _has_enough(folder: Path, extent: Extent) -> Callable[[], bool]:
    first_at: float | None = None

    def has_enough() -> bool:
        nonlocal first_at
        if not (extent.stop_after or extent.capture_time) or not (saved := [*folder.glob(f"[!.]*/{MANIFEST}")]):
            return False
        first_at = first_at or time.monotonic()
        is_late = extent.capture_time is not None and time.monotonic() - first_at >= extent.capture_time
        if is_late or extent.stop_after is None:
            return is_late
        passed_over = {
            event["launch"] for event in _read_events(folder) if event["refusal"] == TOO_MANY or "is_passed" in event
        }
        return len(passed_over | {path.parent.name for path in saved}) >= extent.stop_after

    return has_enough


def _read_events(folder: Path) -> list[dict[str, Any]]:
    events = []
    for line in (folder / EVENTS).read_bytes().splitlines():
        # A kill or a full disk may have cut a line short.
        with contextlib.suppress(ValueError):
            events.append(json.loads(line))
    return events


def _refusals(events: list[dict[str, Any]], saved: set[str]) -> Counter[tuple[str, str]]:
    """How many distinct launches of each kernel were refused for each reason, and never saved later."""
    refused = dict.fromkeys((event["kernel"], event["refusal"], event["launch"]) for event in events)
    return Counter((kernel, reason) for kernel, reason, launch in refused if reason and launch not in saved)


def _usages(captures: list[Capture], folder: Path) -> list[Usage]:
    usages, whole = read_usage(folder, [each.folder.name for each in captures]), ProgramTime.read(folder)
    by_name = {capture.folder.name: usage for capture, usage in zip(captures, usages, strict=True)}
    for event in (event for event in _read_events(folder) if event["launch"] in by_name):
        usage = by_name[event["launch"]]
        usage.varied = sorted({*usage.varied, *filter(None, [event.get("varied")])})
        usage.is_direct |= "is_direct" in event
    by_listing: dict[str, list[Usage]] = defaultdict(list)
    for capture, usage in zip(captures, usages, strict=True):
        by_listing[whole.name_for(capture.manifest.kernel)].append(usage)
    # Events make a short launch seem longer, which would misrank the many small kernels of a compiled graph.
    prefers_profiler = any(capture.manifest.is_generated for capture in captures)
    for name in (name for name in by_listing if whole.us[name]):
        # The profiler knows kernels by name alone, and the events share out each one's time.
        own = by_listing[name]
        weights = [each.gpu_us or 0 for each in own] if all(each.gpu_us for each in own) else [e.count for e in own]
        total_us = sum(each.count for each in own) * whole.us[name] / whole.launches[name]
        for usage, weight in zip(own, weights, strict=True):
            usage.program_share = weight / sum(weights) * whole.us[name] / whole.us.total()
            usage.gpu_us = round(weight / sum(weights) * total_us, 1) if prefers_profiler else usage.gpu_us
    total = sum(usage.gpu_us or 0 for usage in usages)
    for usage in usages if prefers_profiler else ():
        usage.share = usage.gpu_us / total if usage.gpu_us else None
    return usages


def _move(captures: list[Capture], folder: Path, out: Path) -> list[Capture]:
    moved = []
    for capture, usage in zip(captures, _usages(captures, folder), strict=True):
        # On a full disk, the capture is worth keeping without it.
        with contextlib.suppress(OSError):
            write_atomically(capture.folder / USAGE, usage.model_dump_json(), PRIVATE_FILE)
        destination = out / capture.folder.name
        shutil.rmtree(destination, ignore_errors=True)
        moved.append(Capture(capture.folder.rename(destination)))
    return moved
