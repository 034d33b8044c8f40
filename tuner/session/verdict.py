"""From a search's trials to what is said of the launch."""

from collections import defaultdict
from typing import Any

from lowtune.device.requests import FindNeighbours, ReadTelemetry
from lowtune.evaluate.confirm import Ablation, confirm
from lowtune.evaluate.device import compare_timings
from lowtune.launch.settings import Settings, show
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.triton_compat.generated import terms_of
from lowtune.profiles.comparison import Comparison
from lowtune.profiles.records import Telemetry, flags
from lowtune.profiles.runs import Edited, LaunchResult, Trial, ranked
from lowtune.source_edits.conditions import conditions
from lowtune.source_edits.edits import begin_source_edits, made_by, source_edits

# This many wrong candidates with one answer, and no change in common, cast doubt on the baseline.
QUORUM = 3


def add_shortlist(result: LaunchResult) -> None:
    if not (best := ranked(result.history)):
        raise LowtuneError("neither the kernel as shipped nor any candidate fits the target")
    result.verdict, result.changes, result.score = "shortlist", best[0].changes, round(best[0].cost or 0, 3)


def add_measured_verdict(result: LaunchResult, ablation: Ablation) -> None:
    task, device, config = ablation.task, ablation.device, ablation.config
    # Inductor writes the file of a kernel in a compiled graph, even of the user's own.
    is_editable = not terms_of(task.launch.kernel)

    def begin_edits(changes: Settings) -> None:
        if is_editable:
            ablation.begin_compiling(each for each in begin_source_edits(task, changes) if each != changes)

    winner, final = confirm(ablation, begin_edits)
    is_for_time = config.objective == "time"
    result.baseline_us = round(final.baseline_us if final and is_for_time else device.baseline.time_us, 2)
    result.telemetry = found if isinstance(found := device.call(ReadTelemetry()), Telemetry) else None
    result.tolerance, result.warnings = device.baseline.tolerances, _warnings(ablation, result.telemetry)
    result.verdict, result.best_us, result.speedup = "no gain", result.baseline_us, 1.0
    if final and not is_for_time:
        result.stock.joules = final.baseline_us
    if winner is None or final is None:
        better = "was faster" if is_for_time else "took less energy"
        result.reason = f"no candidate that passed the check {better} than the kernel as shipped"
    elif not final.is_gain(config.min_gain):
        low, high = final.interval
        result.reason = (
            f"the best candidate ran at {low:.3f}x to {high:.3f}x; a gain starts at {1 + config.min_gain:g}x"
        )
    else:
        timed = final
        if not is_for_time:
            field = [task.candidate({}), task.candidate(winner.changes)]
            (timed,) = compare_timings(device, field, config.model_copy(update={"objective": "time"}))
            result.energy_gain, result.energy_interval = figures(final)["speedup"], figures(final)["interval"]
            result.tuned.joules = final.candidate_us
        result.verdict, result.changes = "gain", winner.changes
        result.worth = ablation.listed(winner.changes, final)
        for name, figure in figures(timed).items():
            setattr(result, name, figure)
        if is_editable:
            _add_edits(result, ablation, timed)


def _add_edits(result: LaunchResult, ablation: Ablation, whole: Comparison) -> None:
    """Only if they gain without the settings that have no edit."""
    edits = source_edits(ablation.task, result.changes)
    made = made_by(edits, result.changes)
    left_out = {name: value for name, value in result.changes.items() if name not in made}
    # A kernel-wide setting's edits spare the scopes that have their own, so no settings describe them alone.
    if not made or any(name.partition(".")[0] in made for name in left_out):
        return
    if timed := ablation.gain_alone(made) if left_out else whole:
        result.edits = edits
        result.edited = Edited(**figures(timed), left_out=left_out, conditions=conditions(ablation.task, made))


def figures(comparison: Comparison) -> dict[str, Any]:
    return {
        "baseline_us": round(comparison.baseline_us, 2),
        "best_us": round(comparison.candidate_us, 2),
        "speedup": round(comparison.speedup, 3),
        "interval": tuple(round(bound, 3) for bound in comparison.interval),
    }


def _warnings(ablation: Ablation, telemetry: Telemetry | None) -> list[str]:
    device, history = ablation.device, ablation.history
    neighbours = device.call(FindNeighbours())
    found = [neighbours if isinstance(neighbours, str) else device.baseline.neighbours]
    if telemetry:
        if found[0]:
            # That warning says more than the count does.
            telemetry.other_processes = None
        found += flags(telemetry)
    found.append(device.baseline.no_graphs)
    if fault := device.baseline.fault:
        right = ranked(history[1:])
        others = f"With {show(right[0].changes)} it passes" if right else "No candidate passes; is --rtol too tight?"
        found.append(f"the kernel as shipped fails the check: {fault}. {others}")
    elif not ablation.config.check_for(ablation.task.name).keys() & {"reference", "exact"}:
        found.append(doubt_about_baseline(history))
    return list(filter(None, found))


def doubt_about_baseline(history: list[Trial]) -> str | None:
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in history:
        if trial.finding and trial.finding.witness:
            groups[trial.finding.argument, trial.finding.witness].append(trial)
    for (argument, _), trials in groups.items():
        if len(trials) >= QUORUM and not set.intersection(*(set(trial.changes.items()) for trial in trials)):
            return (
                f"{len(trials)} candidates agree with each other on {argument}, and not with the kernel as shipped. "
                "It may be the one that is wrong, or its tolerance too tight; check it with --reference"
            )
    return None
