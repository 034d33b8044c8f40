"""Turns results into a preset's entries, and says which entries serve a launch."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from lowtune.capture.store import Manifest
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Settings
from lowtune.lowering.knobs.registry import custom_digests, find_knob
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.presets.schema import CheckRules, Entry, Match, Preset, Support
from lowtune.presets.selection import entry_provenance, fits
from lowtune.profiles.runs import LaunchResult, ranked
from lowtune.search.space import Space


def preset_for(task: TuningTask, space: Space, result: LaunchResult, shortlist_length: int) -> Preset:
    check = check_rules(result)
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


def check_rules(result: LaunchResult) -> CheckRules:
    return CheckRules(**result.model_dump()["check"])
