"""Tunes one launch, from its space to its verdict and its preset."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowtune.capture.store import Manifest
from lowtune.launch.gpu import Gpu
from lowtune.launch.settings import Settings, show
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.knobs.registry import custom_digests, find_knob
from lowtune.lowering.targets import Target
from lowtune.presets.schema import Check, Entry, Match, Preset, Support
from lowtune.presets.store import compiler_versions
from lowtune.profiles.comparison import Comparison
from lowtune.reports.run import LaunchResult, Trial
from lowtune.search.checkpoint import Checkpoint
from lowtune.search.config import SearchConfig
from lowtune.search.confirm import confirm
from lowtune.search.device import Device
from lowtune.search.edits import source_edits
from lowtune.search.findings import doubt_about_baseline, rejections
from lowtune.search.loop import Search
from lowtune.search.space import Space
from lowtune.search.study import Study
from lowtune.search.subject import BASELINE_SECONDS, Subject, expect
from lowtune.workers.compiling import compile_job
from lowtune.workers.crew import Crew

Progress = Callable[[list[Trial], float], None]


@dataclass(frozen=True)
class Tuner:
    crew: Crew
    config: SearchConfig
    target: Target
    # The GPU present, if it is of the target's architecture.
    gpu: Gpu | None

    def measures(self, manifest: Manifest) -> bool:
        return self.gpu is not None and manifest.has_real_values

    def blank_result(self, manifest: Manifest, reason: str = "") -> LaunchResult:
        return LaunchResult(
            kernel=manifest.kernel,
            arguments=manifest.match["arguments"],
            target=self.target.arch,
            gpu=self.gpu.model if self.gpu and self.measures(manifest) else None,
            evidence="measured" if self.measures(manifest) else "estimated",
            verdict="not tuned",
            reason=reason,
        )

    def device_for(self, subject: Subject) -> Device:
        config = self.config
        return Device(self.crew.device, subject, config.run_timeout, config.strictness, config.reference_file)

    def tune(
        self, subject: Subject, space: Space, journal: Path, progress: Progress, checkpoint: Checkpoint | None = None
    ) -> LaunchResult:
        started = time.monotonic()
        if subject.survey.effects.foreign_addresses:
            raise LowtuneError("it reads addresses from a tensor or an integer, and no copy of its arguments has them")
        self.crew.start(with_device=self.measures(subject.manifest))
        self.crew.cache.clear()
        baseline = expect(self.crew.compilers[0].call(compile_job, subject.job({}), seconds=BASELINE_SECONDS))
        self.crew.cache.spare_present()
        device = self.device_for(subject) if self.measures(subject.manifest) else None
        search = Search(subject, Study(space, self.config, journal), self.config, baseline, device, checkpoint)
        started -= search.history[-1].seconds
        if not baseline.resources.programs_per_unit and device is None:
            search.history[0].status, search.history[0].cost = "too_large", None

        def report(history: list[Trial], seconds_left: float) -> None:
            self.crew.cache.trim()
            progress(history, seconds_left)

        search.run(self.crew.compilers, report)
        outcome = _shortlist(search.history) if device is None else self._verdict(subject, search.history, device)
        changes = outcome.setdefault("changes", {})
        return self.blank_result(subject.manifest).model_copy(
            update={
                **outcome,
                "config": subject.settings(changes),
                "shipped": {name: space.unchanged[name] for name in changes},
                "check": self.config.check_for(subject.name),
                "fixed": space.fixed,
                "trials": len(search.history),
                "history": search.history,
                "rejections": rejections(search.history),
                "seconds": round(time.monotonic() - started, 1),
            }
        )

    def _verdict(self, subject: Subject, history: list[Trial], device: Device) -> dict[str, Any]:
        winner, comparison = confirm(subject, history, device, self.config)
        baseline_us = round(comparison.baseline_us if comparison else device.baseline.time_us, 2)
        outcome = {
            "baseline_us": baseline_us,
            "tolerance": device.baseline.tolerances,
            "warnings": _warnings(history, device, self.config.check_for(subject.name)),
        }
        if winner is None or comparison is None:
            reason = "no candidate that passed the check was faster than the kernel as shipped"
        elif not comparison.is_gain(self.config.min_gain):
            low, high = comparison.interval
            reason = (
                f"the best candidate ran at {low:.3f}x to {high:.3f}x; a gain starts at {1 + self.config.min_gain:g}x"
            )
        else:
            edits = source_edits(subject, winner.changes)
            return outcome | {"verdict": "gain", "changes": winner.changes, "edits": edits, **figures(comparison)}
        return outcome | {"verdict": "no gain", "best_us": baseline_us, "speedup": 1.0, "reason": reason}


def _warnings(history: list[Trial], device: Device, check: Settings) -> list[str]:
    neighbours = device.call("neighbours")
    found = [neighbours if isinstance(neighbours, str) else device.baseline.neighbours]
    if fault := device.baseline.fault:
        right = _ranked(history[1:])
        others = f"With {show(right[0].changes)} it passes" if right else "No candidate passes; is --rtol too tight?"
        found.append(f"the kernel as shipped fails the check: {fault}. {others}")
    elif not check.keys() & {"reference", "exact"}:
        found.append(doubt_about_baseline(history))
    return list(filter(None, found))


def _shortlist(history: list[Trial]) -> dict[str, Any]:
    ranked = _ranked(history)
    if not ranked:
        raise LowtuneError("neither the kernel as shipped nor any candidate fits the target")
    return {"verdict": "shortlist", "changes": ranked[0].changes, "score": round(ranked[0].cost or 0, 3)}


def _ranked(history: list[Trial]) -> list[Trial]:
    return sorted((trial for trial in history if trial.cost), key=lambda trial: (trial.cost, len(trial.changes)))


def figures(comparison: Comparison) -> dict[str, Any]:
    return {
        "baseline_us": round(comparison.baseline_us, 2),
        "best_us": round(comparison.candidate_us, 2),
        "speedup": round(comparison.speedup, 3),
        "interval": tuple(round(bound, 3) for bound in comparison.interval),
    }


def preset_for(subject: Subject, result: LaunchResult, shortlist_length: int) -> Preset:
    check = Check(**result.model_dump()["check"])
    if result.evidence == "estimated":
        best = _ranked(result.history)[:shortlist_length]
        choices = [
            (each.changes, Support(kind="estimated", score=round(each.cost or 0, 3), check=check)) for each in best
        ]
    else:
        times = result.model_dump(include={"baseline_us", "best_us", "speedup", "interval", "tolerance"})
        choices = [(result.changes, Support(kind=result.evidence, check=check, **times))]
    return preset_of(subject.manifest, result, [entry_for(subject, *choice) for choice in choices])


def entry_for(subject: Subject, changes: Settings, evidence: Support) -> Entry:
    call, settings = subject.call(changes), subject.settings(changes)
    knobs = {
        name: knob.parse(value)
        for name, value in settings.items()
        if (knob := find_knob(name)) and name not in subject.constexprs
    }
    return Entry(
        match=Match(
            **subject.manifest.match,
            heuristics=call.derived,
            grid=call.grid,
            environment=subject.manifest.environment,
            custom_knobs=custom_digests(knobs),
        ),
        constexprs={name: value for name, value in settings.items() if name not in knobs},
        knobs=knobs,
        shipped=subject.manifest.shipped,
        evidence=evidence,
    )


def preset_of(manifest: Manifest, result: LaunchResult, entries: list[Entry]) -> Preset:
    identity: dict[str, Any] = {"kernel": manifest.kernel, "source_hash": manifest.source_hash, "arch": result.target}
    return Preset(**(identity | compiler_versions(result.target)), gpu=result.gpu, entries=entries)
