"""Weighs a search's result against the entries that a folder already has for its launch."""

from collections.abc import Sequence

from lowtune.device.requests import Check
from lowtune.evaluate.admission import Rejected, compile_all, device_rejection, is_fault
from lowtune.evaluate.confirm import TIE
from lowtune.evaluate.device import compare_timings
from lowtune.evaluate.task import BASELINE_SECONDS, UNPROVED, TuningTask
from lowtune.launch.settings import show
from lowtune.lowering.errors import LowtuneError
from lowtune.presets.schema import Entry
from lowtune.profiles.runs import LaunchResult
from lowtune.session.cutting import was_measured_at
from lowtune.session.entries import check_rules, foreign_constexprs
from lowtune.session.failures import Failures
from lowtune.session.tuner import Tuner
from lowtune.workers.process import expect


def is_faster_on_record(entry: Entry, speedup: float | None) -> bool:
    return (entry.evidence.speedup or 1) > (speedup or 1)


def challenge(
    stored: Sequence[Entry], task: TuningTask, result: LaunchResult, tuner: Tuner, failures: Failures
) -> tuple[list[Entry], str | None]:
    """The entries that are no better than the result, or may no longer be used; and why one is better, if one is.

    A range whose proof does not hold at this launch never runs here, and so is neither.
    """
    beaten: list[Entry] = []
    for entry in stored:
        earlier = f"the earlier entry ({show(entry.settings) or 'as shipped'})"
        try:
            lead = _lead(entry, task, result, tuner, failures)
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


def _lead(entry: Entry, task: TuningTask, result: LaunchResult, tuner: Tuner, failures: Failures) -> float | None:
    """Its speedup over the result: 0 if today's rules or the check reject it, None if it is for other launches."""
    settings = task.settings(entry.settings)
    # The result has just been measured against the baseline.
    if settings in (result.config, task.settings({})):
        return 1
    if failures.of(entry, task) or foreign_constexprs(entry, task):
        return 0
    candidate = task.candidate(entry.settings, entry.match.varying)
    (rejected,) = compile_all(task.naming(entry.named), [candidate], tuner.pool, BASELINE_SECONDS)
    if isinstance(rejected, Rejected):
        if entry.match.has_ranges and rejected.message.startswith(UNPROVED):
            return None
        if rejected.status in ("refused", "too_large"):
            return 0
        raise LowtuneError(f"it does not compile: {rejected.message}")
    if in_search := failures.of(entry, task, is_proved=True):
        failures.add(task, result, check_rules(result), [(settings, in_search)])
        return 0
    device, config = tuner.device_for(task), tuner.config.model_copy(update={"objective": result.objective})
    outcome = device.call(Check(candidate, is_final=True), config.compile_timeout)
    if outcome is not None and is_fault(fault := device_rejection(outcome)):
        failures.add(task, result, check_rules(result), [(settings, fault)])
        return 0
    expect(outcome, "its check failed")
    return compare_timings(device, [task.candidate(result.changes), candidate], config)[0].speedup
