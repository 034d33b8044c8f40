"""The settings that gave a wrong answer or crashed in this run.

They are never retried, since a data race can pass by luck. Their stored entries leave the folder at once, so that no
later error or faster rival can keep them there.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lowtune.capture.store import Capture
from lowtune.evaluate.admission import Rejected, is_fault
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Settings, show
from lowtune.presets.schema import CheckRules, Entry
from lowtune.presets.store import stored_entries, update_preset
from lowtune.profiles.runs import LaunchResult
from lowtune.session.cutting import differ_only_in_bounds
from lowtune.session.entries import check_rules, foreign_constexprs, preset_of, serves


class _Fault(NamedTuple):
    settings: Settings
    rejected: Rejected
    # Tiles that the user named, which may have run where a range's proof does not hold.
    named: frozenset[str]


class Failures:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._faults: dict[Capture, list[_Fault]] = defaultdict(list)
        self.dropped: list[Entry] = []

    def add_search(self, task: TuningTask, result: LaunchResult) -> None:
        outcomes = ((trial.changes, Rejected(trial.status, trial.message)) for trial in result.history)
        self.add(task, result, check_rules(result), outcomes, task.named)

    def add(
        self,
        task: TuningTask,
        result: LaunchResult,
        check: CheckRules,
        outcomes: Iterable[tuple[Settings, Rejected]],
        named: frozenset[str] = frozenset(),
    ) -> None:
        """Of the `outcomes` at this launch, under these rules, it keeps the faults."""
        faults = [_Fault(task.settings(changes), each, named) for changes, each in outcomes if is_fault(each)]
        if not faults:
            return
        self._faults[task.capture] += faults
        preset = preset_of(task.manifest, result, [])
        stored, doomed = stored_entries(preset, self._out), []
        for entry in stored:
            if not (serves(entry, task) and (fault := self.of(entry, task))):
                continue
            # The search's winner has passed, as a binary that relies on this launch's sizes.
            if not entry.match.has_ranges and result.history and task.settings(entry.settings) == result.config:
                continue
            # What is wrong at one size is not to be trusted at the others.
            parts = [each for each in stored if differ_only_in_bounds(each, entry)]
            doomed += [each for each in parts if not _may_stay(each, fault, check)]
            fate = "is dropped" if entry in doomed else "is only cut back, since it passed another rule"
            warning = f"the earlier entry with {show(entry.settings)} fails here, and {fate}"
            if warning not in result.warnings:
                result.warnings.append(warning)
        if doomed:
            update_preset(preset, self._out, doomed.__contains__)
            self.dropped += doomed

    def of(self, entry: Entry, task: TuningTask, is_proved: bool = False) -> Rejected | None:
        """How its settings failed at this launch. `is_proved` says that its proof is known to hold here."""
        if not entry.settings or foreign_constexprs(entry, task):
            return None
        own = (each for each in self._faults[task.capture] if each.settings == task.settings(entry.settings))
        unproved = entry.proved if entry.match.has_ranges and not is_proved else ()
        return next((each.rejected for each in own if each.named.isdisjoint(unproved)), None)

    def settings(self, captures: Iterable[Capture]) -> list[Settings]:
        return [fault.settings for each in captures for fault in self._faults[each]]


def _may_stay(entry: Entry, fault: Rejected, check: CheckRules) -> bool:
    """A range keeps its other sizes if it failed only a rule that may be stricter than its own."""
    own = entry.evidence.check
    return entry.match.has_ranges and fault.status == "wrong" and own != check and not own.exact
