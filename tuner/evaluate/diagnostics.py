"""What explains a result: what the compiler made, what the hardware saw, and how near that is to its limit."""

import functools
import itertools
import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lowtune.device import replay
from lowtune.device.requests import FindRoofline
from lowtune.evaluate.device import Device, read_joules
from lowtune.evaluate.task import TuningTask
from lowtune.files import scratch_folder
from lowtune.launch.arguments import launch_values, tensors
from lowtune.launch.settings import Candidate, Settings
from lowtune.profiles.counters import amd, ncu, nvidia, rocprofv3
from lowtune.profiles.counters.running import Finished, Hung, ProfilerError
from lowtune.profiles.records import Counters, Roofline, Work
from lowtune.profiles.roofline import data_sheet_roofline
from lowtune.profiles.runs import Side
from lowtune.workers.anatomy import Examined
from lowtune.workers.compiling import Job, anatomy_job, launches_job, work_job
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import Failure, is_loss, run_command

ANATOMY_SECONDS = 60
COUNTING_SECONDS = 30
# A larger integer tensor is seldom one of lengths, and is slow to send to each worker.
INDEX_BYTES = 2**22
# The first ceilings of a worker compile kernels and load the vendor's matrix library.
CEILING_SECONDS = 60
# For one start of the profiler, with the compilations.
TIMEOUT_SECONDS = 600
REPLAY = (sys.executable, "-P", "-m", replay.__name__)
# ncu writes numbers as the locale does.
_LOCALE = {"LC_ALL": "C.UTF-8"}


def jobs_with_contents(task: TuningTask, field: Sequence[Settings]) -> list[Job]:
    """With the launch's lengths and indices, by which a diagnosis counts its loops."""
    values = launch_values(task.shipped_call.arguments, task.shipped_call.grid, task.manifest.has_real_values)
    contents = {name: each for name, each in values.contents.items() if len(each[0]) <= INDEX_BYTES}
    return [replace(task.job(changes), contents=contents) for changes in field]


def begin_anatomies(task: TuningTask, field: Sequence[Settings], pool: WorkerPool) -> None:
    pool.begin(anatomy_job, jobs_with_contents(task, field), ANATOMY_SECONDS)


def anatomies(task: TuningTask, field: Sequence[Settings], pool: WorkerPool) -> list[Examined | None]:
    jobs = jobs_with_contents(task, field)
    sides = []
    for job, found in zip(jobs, pool.map(anatomy_job, jobs, ANATOMY_SECONDS), strict=True):
        if isinstance(found, Failure):
            # Triton's layout algebra aborts on some layouts.
            found = task.compiler.call(anatomy_job, job, False, seconds=ANATOMY_SECONDS)
        sides.append(found if isinstance(found, Examined) else None)
    return sides


def add_profiles(task: TuningTask, field: Sequence[Settings], sides: Sequence[Side], device: Device) -> list[str]:
    """Gives the sides their joules and counters. Returns what is missing, with its cure."""
    candidates, notices = [*map(task.candidate, field)], []
    if not device.baseline.no_telemetry and sides[0].joules is None:
        if isinstance(joules := read_joules(device, candidates), str):
            notices.append(joules)
        else:
            for side, each in zip(sides, joules, strict=True):
                side.joules = each
    if (mask := device.worker.mask) is None:
        return [*notices, "counters are not read through Ray; run `lowtune profile` on a machine with the GPU"]
    try:
        for side, counters in zip(sides, read_counters_of(task, candidates, mask), strict=True):
            side.counters = counters
    except ProfilerError as error:
        notices.append(str(error))
    return notices


def counting_work(task: TuningTask) -> Callable[[], Work | None]:
    """Sets the task's compiler counting. The function waits for the count."""
    values = launch_values(task.shipped_call.arguments, task.shipped_call.grid, task.manifest.has_real_values)
    task.compiler.submit(work_job, job := task.job({}), values, seconds=COUNTING_SECONDS)

    def counted() -> Work | None:
        if is_loss(work := task.compiler.result()):
            work = task.compiler.call(work_job, job, values, seconds=COUNTING_SECONDS)
        return work if isinstance(work, Work) else None

    return counted


def with_counters(work: Work | None, *sides: Counters | None) -> Work | None:
    """Where the IR does not show all the bytes, the fewest that the profiler saw any binary move stand in."""
    seen = [
        (each.bytes_read, each.bytes_written)
        for each in sides
        if each and each.bytes_read is not None and each.bytes_written is not None
    ]
    if (work and work.is_complete) or not seen:
        return work
    read, written = min(seen, key=sum)
    return Work(bytes_read=read, bytes_written=written, operations=work.operations if work else {}, basis="counters")


def find_roofline(work: Work | None, arch: str, device: Device | None, notices: list[str]) -> Roofline | None:
    """Against ceilings measured on the device, or else the data sheet's. Adds to `notices` why measuring failed."""
    if not (work and work.bytes_read + work.bytes_written):
        return None
    measured = device.call(FindRoofline(work), CEILING_SECONDS) if device else None
    if isinstance(measured, Failure):
        notices.append(f"the GPU's ceilings could not be measured: {measured.message}")
    return measured if isinstance(measured, Roofline) else data_sheet_roofline(work, arch)


def read_counters_of(
    task: TuningTask, field: Sequence[Candidate], mask: Mapping[str, str] | None = None
) -> list[Counters]:
    """For each candidate, one launch on the captured inputs with a cold cache. Raises `ProfilerError`."""
    arch, folder = task.target.arch, task.capture.folder.resolve()
    job = {
        "folder": str(folder),
        "arch": arch,
        "units": task.target.units,
        "field": [(dict(each.settings), sorted(each.varying)) for each in field],
        "owner": os.getpid(),
    }
    with scratch_folder() as scratch:
        environment = {replay.TASK: json.dumps(job), "TRITON_CACHE_DIR": str(scratch / "cache")}
        run = functools.partial(run_profiler, environment={**environment, **(mask or {})}, seconds=TIMEOUT_SECONDS)
        if task.target.vendor == "nvidia":
            writable = _writable_bytes(task)
            found = [nvidia.translate(each, writable) for each in ncu.collect(REPLAY, arch, scratch, run)]
        else:
            found = [*map(amd.translate, rocprofv3.collect(REPLAY, arch, task.name, scratch, run))]
    counts, rest = [_launches(task, each) for each in field], iter(found)
    if len(found) != sum(counts):
        raise ProfilerError(f"{found[0].profiler} saw {len(found)} launches, where {sum(counts)} were made")
    return [functools.reduce(Counters.followed_by, itertools.islice(rest, count)) for count in counts]


def _launches(task: TuningTask, candidate: Candidate) -> int:
    if not (call := task.call(*candidate)).knobs:
        return 1
    count = task.compiler.call(launches_job, task.job(*candidate), call.grid, seconds=ANATOMY_SECONDS)
    if isinstance(count, Failure):
        raise ProfilerError(f"the counters cannot be told apart: {count.message}")
    return int(count)


def run_profiler(command: Sequence[str], environment: dict[str, str], seconds: float) -> Finished:
    name = Path(command[0]).name
    try:
        return Finished(*run_command(command, {**environment, **_LOCALE}, seconds))
    except subprocess.TimeoutExpired:
        raise Hung(
            f"{name} was stopped after {seconds:g} s; stop any other profiler on this GPU, or capture a smaller launch"
        ) from None
    except OSError as error:
        raise ProfilerError(f"cannot start {command[0]}: {error.strerror}; install {name} again") from None


def _writable_bytes(task: TuningTask) -> float:
    effects, named = task.survey.effects, tensors(task.shipped_call.arguments)
    if effects.foreign_addresses or not effects.written <= named.keys():
        return math.inf
    # A kernel may write outside the view that it is given.
    return sum(named[name].untyped_storage().nbytes() for name in effects.written)
