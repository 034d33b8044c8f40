"""Shares out the sizes between a family's new entries and those that a folder already has.

A stored entry stays ahead of the new ranges, and is cut back from the launches at which it measures slower.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lowtune.capture.store import Capture
from lowtune.evaluate.admission import Rejected, is_fault
from lowtune.evaluate.confirm import TIE
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Settings, show
from lowtune.presets.schema import Entry, Sizes
from lowtune.profiles.runs import LaunchResult
from lowtune.session.cutting import cut, reaches, sizes_at, was_measured_at
from lowtune.session.domains import Tier
from lowtune.session.entries import foreign_constexprs, matches, serves
from lowtune.session.failures import Failures
from lowtune.session.families import nearest
from lowtune.session.probing import Option, Probe


class _Timed(NamedTuple):
    entry: Entry
    # Over the baseline, at launches that it matches. It is 0 where the entry must not run.
    speedups: dict[Capture, float]


class Serving(NamedTuple):
    entry: Entry
    # At the nearest launch that was timed.
    speedup: float


class StoredEntries:
    def __init__(
        self,
        entries: Sequence[Entry],
        members: Sequence[Capture],
        beaten: Mapping[Capture, Sequence[Entry]],
        failures: Failures,
    ) -> None:
        """`members` are the family's. `beaten` has those that lost to each search's result, or may not run there."""
        self._timed = [_Timed(each, {}) for each in entries]
        self._ranges = [each for each in entries if each.match.has_ranges and each.settings]
        self._members, self._beaten, self._failures = members, beaten, failures
        self._new: Sequence[Entry] = []
        self._speedups: Mapping[Capture, float] = {}

    def probes(self, chosen: Collection[Capture]) -> list[Capture]:
        """Those, and one for each range that would otherwise serve some of the family with no measurement."""
        probes = [*chosen]
        for entry in self._ranges:
            if not any(matches(entry, each.manifest) for each in probes):
                probes += [each for each in self._members if matches(entry, each.manifest)][:1]
        return probes

    def settings(self) -> list[Settings]:
        """Of the ranges that match any of the family."""
        return [each.settings for each in self._ranges if any(matches(each, one.manifest) for one in self._members)]

    def options(self, task: TuningTask, result: LaunchResult) -> list[Option]:
        """Those to check and time at this launch."""
        entries = (each for each, _ in self._weighed(task, result) if _changes_something(each, task))
        allowed = (each for each in entries if not foreign_constexprs(each, task))
        return [_option(each, task) for each in allowed if not self._failures.of(each, task)]

    def record(self, task: TuningTask, result: LaunchResult, found: Probe) -> None:
        for entry, speedups in self._weighed(task, result):
            outcome = self._failures.of(entry, task) or found.earlier.get(_option(entry, task))
            if isinstance(outcome, Rejected) and is_fault(outcome):
                speedups[found.capture] = 0
            elif isinstance(outcome, Rejected) and not was_measured_at(entry, found.capture):
                speedups[found.capture] = 0
                result.warnings.append(
                    f"the earlier range with {show(entry.settings)} is cut back, since it could not be checked here: "
                    + outcome.message
                )
            elif isinstance(outcome, float):
                speedups[found.capture] = outcome
            elif not entry.match.has_ranges:
                speedups[found.capture] = entry.evidence.speedup or 1

    def settle(self, entries: Sequence[Entry], speedups: Mapping[Capture, float]) -> list[Entry]:
        """Takes the new entries, which give these speedups. They leave out where an earlier run found no gain."""
        self._new, self._speedups = entries, speedups
        for entry, own in (each for each in self._timed if each.entry.match.has_ranges):
            for capture in (each for each in speedups if each not in own):
                if entry.is_as_shipped and matches(entry, capture.manifest):
                    own[capture] = 1
                elif entry in self._beaten.get(capture, ()):
                    own[capture] = 0
        for old in (each for each, _ in self._timed if each.is_as_shipped):
            idle = [each for each in old.evidence.sizes if not self._is_measured(each)]
            self._new = [
                part
                for new in self._new
                for part in cut(new, [each for each in idle if new.settings and reaches(new.match, old.match, each)])
            ]
        return [*self._new]

    def merged(self, kept: Sequence[Entry]) -> Iterator[Entry]:
        """The preset's entries. `kept` may have some that another command has written since."""
        yield from self._new
        for old in kept:
            yield from self._parts(next((each for each in self._timed if each.entry == old), _Timed(old, {})))

    def serving(self, searched: Collection[Capture]) -> dict[Capture, Serving]:
        """What each of the family will run under. At a `searched` launch, only ranges count."""
        ordered = [_Timed(each, dict(self._speedups)) for each in self._new]
        ordered += [_Timed(part, old.speedups) for old in self._timed for part in self._parts(old)]
        ordered.sort(key=lambda each: (not each.entry.match.has_ranges, not each.entry.is_as_shipped))
        found = {}
        for entry, speedups in ordered:
            timed = [each for each in speedups if matches(entry, each.manifest)]
            for capture in (each for each in self._members if matches(entry, each.manifest)):
                if entry.match.has_ranges or capture not in searched:
                    speedup = speedups[nearest(capture, timed)] if timed else entry.evidence.speedup or 1
                    found[capture] = Serving(entry, speedup if entry.settings else 1)
        return found

    def _weighed(self, task: TuningTask, result: LaunchResult) -> list[_Timed]:
        """A search has already dealt with the exact entries for its own launch."""
        serving = (each for each in self._timed if serves(each.entry, task))
        return [each for each in serving if each.entry.match.has_ranges or not result.history]

    def _parts(self, old: _Timed) -> Iterator[Entry]:
        """A launch that was not timed goes the way of the nearest that was."""
        entry, speedups = old
        if entry in self._failures.dropped or (speedups and self._is_replaced(entry, speedups)):
            return
        held = [each for each, own in speedups.items() if own * (1 + TIE) >= self._speedups[each]]
        lost = [
            each
            for each in self._members
            if speedups and matches(entry, each.manifest) and (timed := nearest(each, [*speedups])) not in held
            if each is timed or not (speedups[timed] and was_measured_at(entry, each))
        ]
        yield from cut(entry, *([sizes_at(each, entry.match.arguments) for each in side] for side in (lost, held)))

    def _is_measured(self, launch: Sizes) -> bool:
        return any(sizes_at(each, launch) == launch for each in self._speedups)

    def _is_replaced(self, old: Entry, speedups: Mapping[Capture, float]) -> bool:
        is_no_faster = all(own <= self._speedups[each] * (1 + TIE) for each, own in speedups.items())
        is_covered = old.match.has_ranges and any(each.match.covers(old.match) for each in self._new)
        return is_no_faster and is_covered and all(map(self._is_measured, old.evidence.sizes))


def _option(entry: Entry, task: TuningTask) -> Option:
    return Option(tuple(task.settings(entry.settings).items()), Tier.NOTHING, entry.match.varying)


def _changes_something(entry: Entry, task: TuningTask) -> bool:
    """A range with the author's pick still has a binary of its own, which knows no sizes."""
    return bool(entry.settings) and (entry.match.has_ranges or task.settings(entry.settings) != task.settings({}))
