"""Profiles the kernel as shipped beside the tuned one."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lowtune.device.requests import ReadTelemetry
from lowtune.evaluate.admission import Rejected, job_or_rejected
from lowtune.evaluate.device import Device, read_joules, time_in_alternation
from lowtune.evaluate.diagnostics import counting_work, find_roofline, read_counters_of, with_counters
from lowtune.evaluate.task import BASELINE_SECONDS, TuningTask
from lowtune.launch.gpu import Gpu
from lowtune.launch.settings import Candidate, Plain, Settings, show
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.resources import Resources
from lowtune.presets.schema import Entry, Preset
from lowtune.presets.selection import fits
from lowtune.presets.store import read_presets
from lowtune.profiles.counters.running import ProfilerError
from lowtune.profiles.records import Counters, Diagnosed, Roofline, Telemetry, flags
from lowtune.search.space import Space, spelled
from lowtune.session.diagnosing import choices_of, diagnosis, find_activity
from lowtune.session.entries import foreign_constexprs
from lowtune.session.request import Request
from lowtune.session.tasks import inspected, usable
from lowtune.workers.compiling import compile_job
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import expect

DEFAULT_PRESETS = Path("lowtune-out")


@dataclass
class Column:
    """One column of the table."""

    changes: Settings
    candidate: Candidate
    resources: Resources
    counters: Counters | None = None
    measured_us: float | None = None
    joules: float | None = None

    def data(self, kernel: str) -> dict[str, Any]:
        # The keys are there even where no profiler ran.
        counters = self.counters or Counters.model_construct(kernel=kernel, profiler=None)
        static = {"config": self.candidate.settings, "changes": self.changes, "resources": asdict(self.resources)}
        return dict(counters) | static | {"measured_us": self.measured_us, "joules": self.joules}


@dataclass
class Profile:
    kernel: str
    arch: str
    arguments: Settings
    # "stock", and "tuned" if anything was changed.
    sides: dict[str, Column]
    # What is missing, and why.
    notes: list[str] = field(default_factory=list)
    roofline: Roofline | None = None
    telemetry: Telemetry | None = None
    # Of the last side.
    diagnosis: list[Diagnosed] = field(default_factory=list)

    def data(self) -> dict[str, Any]:
        sides = {name: side.data(self.kernel) for name, side in self.sides.items()}
        flat = {name: sides["stock"][name] for name in Counters.model_fields}
        launch: dict[str, Any] = {"target": self.arch, "arguments": self.arguments}
        launch["roofline"] = self.roofline and self.roofline.model_dump() | {"floors_us": self.roofline.floors_us}
        launch["telemetry"] = self.telemetry and self.telemetry.model_dump()
        launch["diagnosis"] = [each.model_dump() for each in self.diagnosis]
        return flat | launch | {"stock": sides["stock"], "tuned": sides.get("tuned"), "notes": self.notes}


def profiles(request: Request, presets_path: Path | None) -> Iterator[Profile]:
    """Each as soon as it is known."""
    presets = (
        read_presets(presets_path) if presets_path else [] if request.overrides.pinned else _default_presets(request)
    )
    with inspected(request, with_device=request.gpu is not None) as (pool, launches):
        for prepared, space in usable(request, launches):
            entry = matching_entry(presets, prepared, request.gpu)
            task = prepared.naming([*prepared.named, *(entry.named if entry else ())])
            found, device = _compiled(task, space, entry, presets_path), None
            if sides := _runnable(found, task, request):
                _add_counters(found, sides, task)
                device = _add_measurements(found, sides, task, request, pool)
            work = with_counters(counting_work(task)(), *(side.counters for side in sides))
            found.roofline = find_roofline(work, found.arch, device, found.notes)
            *_, last = found.sides.values()
            activity, choices = find_activity(task, last.changes), choices_of(task, space, last.changes)
            found.diagnosis = diagnosis(activity, choices, found.roofline, last.measured_us, last.counters)
            yield found


def _compiled(task: TuningTask, space: Space, entry: Entry | None, asked: Path | None) -> Profile:
    def side(changes: Settings, varying: frozenset[str] = frozenset()) -> Column:
        if isinstance(job := job_or_rejected(task, changes, varying), Rejected):
            raise LowtuneError(f"{task.name} cannot be launched with {show(changes)}: {job.message}")
        outcome = task.compiler.call(compile_job, job, seconds=BASELINE_SECONDS)
        binary = expect(outcome, f"{task.name} does not compile with {show(changes) or 'its own settings'}")
        return Column(changes, task.candidate(changes, varying), binary.resources)

    found = Profile(task.name, task.target.arch, task.manifest.match["arguments"], {"stock": side({})})
    if asked and entry is None:
        found.notes.append(f"no entry in {asked} is for this launch of {task.name} on {found.arch}")
    if changes := tuned_changes(entry, task, space):
        try:
            found.sides["tuned"] = side(changes, entry.match.varying if entry else frozenset())
        except LowtuneError as error:
            found.notes.append(str(error))
    elif entry and not space.pinned:
        found.notes.append(f"the preset for {task.name} keeps the kernel as shipped")
    return found


def _runnable(found: Profile, task: TuningTask, request: Request) -> list[Column]:
    """Notes why any side is left out."""
    fitting = {name: side for name, side in found.sides.items() if side.resources.programs_per_unit}
    found.notes += [
        f"the {name} {task.name} is too large to run on {found.arch}" for name in found.sides if name not in fitting
    ]
    if request.gpu is None:
        lack = f"counters need a GPU, and there is no {found.arch} here; `lowtune profile --from FILE` reads saved ones"
    elif not task.manifest.has_real_values:
        lack = f"{task.name} is not run, since its capture has no real values; capture the program on this GPU"
    elif task.survey.effects.foreign_addresses:
        lack = f"{task.name} is not run, since it reads addresses that no copy of its arguments has"
    else:
        return list(fitting.values())
    found.notes.append(lack)
    return []


def _add_measurements(
    found: Profile, sides: list[Column], task: TuningTask, request: Request, pool: WorkerPool
) -> Device | None:
    """Times, joules and telemetry. Returns the device, if the launch runs on it."""
    field = [side.candidate for side in sides]
    try:
        device = Device(pool.device, task, request.config.run_timeout)
        for side, times in zip(sides, expect(time_in_alternation(device, field, request.config), ""), strict=True):
            side.measured_us = round(statistics.median(times), 2)
        found.telemetry = expect(device.call(ReadTelemetry()), "")
    except LowtuneError as error:
        found.notes.append(f"{task.name} is not timed: {error}")
        return None
    found.notes += filter(None, [device.baseline.neighbours, device.baseline.no_graphs])
    found.notes += flags(found.telemetry) if found.telemetry else ()
    if isinstance(joules := read_joules(device, field), str):
        found.notes.append(joules)
    else:
        for side, each in zip(sides, joules, strict=True):
            side.joules = each
    return device


def _add_counters(found: Profile, sides: list[Column], task: TuningTask) -> None:
    try:
        for side, counters in zip(sides, read_counters_of(task, [side.candidate for side in sides]), strict=True):
            side.counters = counters
    except ProfilerError as error:
        found.notes.append(str(error))


def _default_presets(request: Request) -> list[Preset]:
    """The user did not ask for these, so a fault in them stops nothing."""
    try:
        return read_presets(DEFAULT_PRESETS) if any(DEFAULT_PRESETS.glob("*.yaml")) else []
    except InputError as error:
        request.observer.warn(f"{DEFAULT_PRESETS} is passed over: {error}")
        return []


def matching_entry(presets: Sequence[Preset], task: TuningTask, gpu: Gpu | None) -> Entry | None:
    """One measured on this model comes first, then any measured one, then one for these exact sizes."""
    manifest = task.manifest
    ranked = [
        (
            (
                gpu is not None and preset.gpu == gpu.model,
                preset.gpu is not None,
                not entry.match.has_ranges,
                not entry.is_as_shipped,
            ),
            entry,
        )
        for preset in presets
        if (preset.kernel, preset.source_hash, preset.arch) == (task.name, manifest.source_hash, task.target.arch)
        for entry in preset.entries
        if entry.match.covers(manifest.signature) and fits(task.launch, entry) and not foreign_constexprs(entry, task)
    ]
    return max(reversed(ranked), key=lambda each: each[0])[1] if ranked else None


def tuned_changes(entry: Entry | None, task: TuningTask, space: Space) -> dict[str, Plain]:
    """The entry's settings with the user's --set over them, as far as they differ from those shipped."""
    settings = {spelled(task, name): value for name, value in (entry.settings if entry else {}).items()}
    settings = {name: value for name, value in settings.items() if (name, value) not in task.manifest.shipped.items()}
    for name in settings.keys() - space.unchanged.keys():
        raise InputError(f"the preset sets {name}, which {task.name} does not have; is LOWTUNE_KNOBS as it was?")
    return space.changes(settings)
