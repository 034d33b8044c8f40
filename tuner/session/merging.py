"""Shares out the sizes between a family's new entries and the ranges that a folder already has.

A stored range stays ahead of the new ones, and is cut back from each launch at which it measures slower than they do.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lowtune.capture.store import Capture
from lowtune.evaluate.confirm import TIE
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Settings, show
from lowtune.presets.schema import CheckRules, Entry, Sizes
from lowtune.profiles.runs import LaunchResult
from lowtune.session.cutting import cut, reaches, sizes_at
from lowtune.session.domains import Tier
from lowtune.session.entries import failed_in_search, foreign_constexprs, matches, serves
from lowtune.session.probing import Option, Probe


class _Timed(NamedTuple):
    entry: Entry
    # Over the baseline, at launches that it matches. It is 0 where the entry must not run.
    speedups: dict[Capture, float]


class StoredRanges:
    def __init__(self, entries: Sequence[Entry], beaten: Mapping[Capture, Sequence[Entry]]) -> None:
        """`beaten` has those that lost to each search's own result, or may not run at its launch."""
        self._timed = [_Timed(each, {}) for each in entries if each.match.has_ranges]
        self._beaten = beaten
        self._wrong: list[Entry] = []
        self._new: Sequence[Entry] = []
        self._speedups: Mapping[Capture, float] = {}

    def settings(self, captures: Collection[Capture]) -> list[Settings]:
        """Of those that match any of these launches."""
        entries = (each for each, _ in self._timed if each.settings)
        return [each.settings for each in entries if any(matches(each, one.manifest) for one in captures)]

    def options(self, task: TuningTask, result: LaunchResult) -> list[Option]:
        """Those to check and time at this launch."""
        entries = (each for each, _ in self._serving(task) if each.settings and not foreign_constexprs(each, task))
        return [_option(each, task) for each in entries if not _has_failed(each, task, result)]

    def record(self, task: TuningTask, result: LaunchResult, found: Probe, check: CheckRules) -> None:
        for entry, speedups in self._serving(task):
            speedup = 0 if _has_failed(entry, task, result) else found.earlier.get(_option(entry, task))
            if speedup is not None and entry.settings:
                speedups[found.capture] = speedup
            if speedup == 0 and entry not in self._wrong:
                # What is wrong at one size is not to be trusted at the others, unless the rule may be stricter now.
                if is_dropped := entry.evidence.check == check or entry.evidence.check.exact:
                    self._wrong.append(entry)
                fate = "is dropped" if is_dropped else "is kept only for other sizes, since it passed another rule"
                result.warnings.append(f"the earlier range with {show(entry.settings)} fails here, and {fate}")

    def settle(self, entries: Sequence[Entry], speedups: Mapping[Capture, float]) -> list[Entry]:
        """Takes the new entries, which give these speedups. They stop short of where an earlier run found no gain."""
        self._new, self._speedups = entries, speedups
        for entry, own in self._timed:
            for capture in (each for each in speedups if each not in own):
                if entry.is_as_shipped and matches(entry, capture.manifest):
                    own[capture] = 1
                elif entry in self._beaten.get(capture, ()):
                    own[capture] = 0
        for old in (each for each, _ in self._timed if each.is_as_shipped):
            for launch in (each for each in old.evidence.sizes if not self._is_measured(each)):
                self._new = [_short_of(each, old, launch) for each in self._new]
        return [*self._new]

    def merged(self, kept: Sequence[Entry]) -> Iterator[Entry]:
        """The preset's entries. `kept` may have some that another command has written since."""
        yield from self._new
        for old in kept:
            speedups = next((each.speedups for each in self._timed if each.entry == old), {})
            if old in self._wrong or (speedups and self._is_replaced(old, speedups)):
                continue
            parts = [old]
            for capture in (each for each, own in speedups.items() if own * (1 + TIE) < self._speedups[each]):
                launch = sizes_at(capture, old.match.arguments)
                parts = [
                    part
                    for each in parts
                    for part in (cut(each, launch) if each.match.covers(capture.manifest.signature) else [each])
                ]
            yield from parts

    def _serving(self, task: TuningTask) -> list[_Timed]:
        return [each for each in self._timed if serves(each.entry, task)]

    def _is_measured(self, launch: Sizes) -> bool:
        return any(sizes_at(each, launch) == launch for each in self._speedups)

    def _is_replaced(self, old: Entry, speedups: Mapping[Capture, float]) -> bool:
        is_no_faster = all(own <= self._speedups[each] * (1 + TIE) for each, own in speedups.items())
        is_covered = any(each.match.covers(old.match) for each in self._new)
        return is_no_faster and is_covered and all(map(self._is_measured, old.evidence.sizes))


def _short_of(entry: Entry, idle: Entry, launch: Sizes) -> Entry:
    if entry.is_as_shipped or not reaches(entry.match, idle.match, launch):
        return entry
    return next((each for each in cut(entry, launch) if each.evidence == entry.evidence), entry)


def _option(entry: Entry, task: TuningTask) -> Option:
    return Option(tuple(task.settings(entry.settings).items()), Tier.NOTHING, entry.match.varying)


def _has_failed(entry: Entry, task: TuningTask, result: LaunchResult) -> bool:
    # A tile that the user named may have run where the entry's proof does not hold.
    if not entry.settings or {*entry.proved} & {*result.named} or foreign_constexprs(entry, task):
        return False
    return failed_in_search(entry, task, result)
