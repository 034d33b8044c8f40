"""Turns results into a preset's entries, and weighs those that a folder already has."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from lowtune.capture.store import Manifest
from lowtune.device.requests import Check
from lowtune.evaluate.admission import Rejected, compile_all, device_rejection, is_fault
from lowtune.evaluate.confirm import TIE
from lowtune.evaluate.device import compare_timings
from lowtune.evaluate.task import BASELINE_SECONDS, UNPROVED, TuningTask
from lowtune.launch.settings import Settings, show
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.knobs.registry import custom_digests, find_knob
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.presets.schema import CheckRules, Entry, Match, Preset, Support
from lowtune.presets.selection import entry_provenance, fits
from lowtune.profiles.runs import LaunchResult, ranked
from lowtune.search.space import Space
from lowtune.session.cutting import was_measured_at
from lowtune.session.tuner import Tuner
from lowtune.workers.process import expect


def preset_for(task: TuningTask, space: Space, result: LaunchResult, shortlist_length: int) -> Preset:
    check = CheckRules(**result.model_dump()["check"])
    if result.evidence == "estimated":
        best = ranked(result.history)[:shortlist_length]
        choices = [
            (each.changes, Support(kind="estimated", score=round(each.cost or 0, 3), check=check)) for each in best
        ]
    else:
        shown = {"baseline_us", "best_us", "speedup", "interval", "tolerance", "objective", "energy_gain"}
        times = result.model_dump(include=shown)
        choices = [(result.changes, Support(kind=result.evidence, check=check, **times))]
    return preset_of(task.manifest, result, [entry_for(task, *choice, space.named) for choice in choices])


def entry_for(task: TuningTask, changes: Settings, evidence: Support, named: Collection[str] = ()) -> Entry:
    call, settings, origin = task.call(changes), task.settings(changes), task.provenance(changes, named)
    knobs = {
        name: knob.parse(value)
        for name, value in settings.items()
        if (knob := find_knob(name)) and name not in task.constexprs
    }
    return Entry(
        match=Match(
            **vars(task.manifest.signature),
            heuristics={**call.derived},
            grid=call.grid,
            environment=task.manifest.environment,
            custom_knobs=custom_digests(knobs),
        ),
        constexprs={name: value for name, value in settings.items() if name not in knobs},
        named=[*origin.named],
        proved=[*origin.proved],
        knobs=knobs,
        shipped=task.manifest.shipped,
        evidence=evidence,
    )


def preset_of(manifest: Manifest, result: LaunchResult, entries: list[Entry]) -> Preset:
    identity: dict[str, Any] = {"kernel": manifest.kernel, "source_hash": manifest.source_hash, "arch": result.target}
    return Preset(**(identity | compiler_versions(result.target)), gpu=result.gpu, entries=entries)


def matches(entry: Entry, manifest: Manifest) -> bool:
    """Whether it matches the launch's arguments, with the variables and the user's own knobs that are set now."""
    match = entry.match
    is_alike = (match.environment, match.custom_knobs) == (manifest.environment, custom_digests(entry.knobs))
    return is_alike and match.covers(manifest.signature)


def serves(entry: Entry, task: TuningTask) -> bool:
    return matches(entry, task.manifest) and fits(task.launch, entry)


def foreign_constexprs(entry: Entry, task: TuningTask) -> str | None:
    """Why neither the author nor the user vouches for the entry's constexprs, and it asks for no proof."""
    return entry_provenance(
        task.launch, task.author_configs, replace(entry, constexprs=task.settings(entry.constexprs))
    ).refusal


def fault_in_search(entry: Entry, task: TuningTask, result: LaunchResult) -> Rejected | None:
    """Such settings are never retried: a data race can pass by luck."""
    own = (trial for trial in result.history if task.settings(trial.changes) == task.settings(entry.settings))
    return next(filter(is_fault, (Rejected(trial.status, trial.message) for trial in own)), None)


def is_faster_on_record(entry: Entry, speedup: float | None) -> bool:
    return (entry.evidence.speedup or 1) > (speedup or 1)


def challenge(
    stored: Sequence[Entry], task: TuningTask, result: LaunchResult, tuner: Tuner
) -> tuple[list[Entry], str | None]:
    """The entries that are no better than the result, or may no longer be used; and why one is better, if one is.

    A range whose proof does not hold at this launch never runs here, and so is neither.
    """
    beaten: list[Entry] = []
    for entry in stored:
        earlier = f"the earlier entry ({show(entry.settings) or 'as shipped'})"
        try:
            lead = _lead(entry, task, result, tuner)
        except LowtuneError as error:
            if was_measured_at(entry, task.capture) and is_faster_on_record(entry, result.speedup):
                return beaten, f"{earlier} had gained more, and could not be measured again ({error})"
            lead = 0
        if lead is None:
            continue
        if lead > 1 + TIE:
            return beaten, f"{earlier} measures {lead:.2f}x better than this result"
        beaten.append(entry)
    return beaten, None


def _lead(entry: Entry, task: TuningTask, result: LaunchResult, tuner: Tuner) -> float | None:
    """Its speedup over the result: 0 if today's rules or the check reject it, None if it is for other launches."""
    settings = task.settings(entry.settings)
    # The result has just been measured against the baseline.
    if settings in (result.config, task.settings({})):
        return 1
    if fault_in_search(entry, task, result) or foreign_constexprs(entry, task):
        return 0
    candidate = task.candidate(entry.settings, entry.match.varying)
    (rejected,) = compile_all(task.naming(entry.named), [candidate], tuner.pool, BASELINE_SECONDS)
    if isinstance(rejected, Rejected):
        if entry.match.has_ranges and rejected.message.startswith(UNPROVED):
            return None
        if rejected.status in ("refused", "too_large"):
            return 0
        raise LowtuneError(f"it does not compile: {rejected.message}")
    device, config = tuner.device_for(task), tuner.config.model_copy(update={"objective": result.objective})
    outcome = device.call(Check(candidate, is_final=True), config.compile_timeout)
    if outcome is not None and is_fault(device_rejection(outcome)):
        return 0
    expect(outcome, "its check failed")
    return compare_timings(device, [task.candidate(result.changes), candidate], config)[0].speedup
