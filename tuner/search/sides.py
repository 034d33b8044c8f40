"""Stock beside tuned, for the report: what the compiler made, and what the hardware saw."""

import statistics
from collections.abc import Sequence

from lowtune.launch.settings import Settings
from lowtune.profiles.counters.errors import ProfilerError
from lowtune.reports.anatomy import Anatomy
from lowtune.reports.run import Side
from lowtune.search.device import Device
from lowtune.search.profiling import profile_settings
from lowtune.search.subject import Subject
from lowtune.workers.compiling import anatomy_job
from lowtune.workers.crew import Crew
from lowtune.workers.process import Failure

ANATOMY_SECONDS = 60
READING_SECONDS = 1.0


def begin_anatomies(subject: Subject, field: Sequence[Settings], crew: Crew) -> None:
    crew.begin(anatomy_job, [subject.job(changes) for changes in field], ANATOMY_SECONDS)


def anatomies(subject: Subject, field: Sequence[Settings], crew: Crew) -> list[Side]:
    """One side for each of these changes."""
    jobs = [subject.job(changes) for changes in field]
    sides = []
    for job, found in zip(jobs, crew.map(anatomy_job, jobs, ANATOMY_SECONDS), strict=True):
        if isinstance(found, Failure):
            # Triton's layout algebra aborts on some layouts.
            found = subject.compiler.call(anatomy_job, job, False, seconds=ANATOMY_SECONDS)
        sides.append(Side(anatomy=found if isinstance(found, Anatomy) else None))
    return sides


def read_joules(settings: Sequence[Settings], device: Device) -> list[float] | str:
    """For one launch of each, or why they cannot be read."""
    found = device.call("joules", settings, 1, READING_SECONDS, extra_seconds=5 * READING_SECONDS * len(settings))
    return found.message if isinstance(found, Failure) else [statistics.median(each) for each in found]


def add_profiles(subject: Subject, field: Sequence[Settings], sides: Sequence[Side], device: Device) -> list[str]:
    """Gives the sides their joules and counters. Returns what is missing, with its cure."""
    settings, notices = [subject.settings(changes) for changes in field], []
    if not device.baseline.no_telemetry and sides[0].joules is None:
        if isinstance(joules := read_joules(settings, device), str):
            notices.append(joules)
        else:
            for side, each in zip(sides, joules, strict=True):
                side.joules = each
    if (mask := device.worker.mask) is None:
        return [*notices, "counters are not read through Ray; run `lowtune profile` on a machine with the GPU"]
    try:
        for side, counters in zip(sides, profile_settings(subject, settings, mask), strict=True):
            side.counters = counters
    except ProfilerError as error:
        notices.append(str(error))
    return notices
