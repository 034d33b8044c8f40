"""Places a family's new entries among those that a folder already has, by what they measured at the same launches."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowtune.capture.store import Capture
from lowtune.evaluate.confirm import TIE
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import show
from lowtune.launch.signature import ANY_SIZE, Dimension, sizes_of
from lowtune.presets.schema import CheckRules, Entry
from lowtune.profiles.runs import LaunchResult
from lowtune.session.domains import Tier
from lowtune.session.entries import foreign_constexprs, serves
from lowtune.session.probing import NO_SLOWER, Option, Probe


class Timed(NamedTuple):
    entry: Entry
    # Over the baseline, at launches that it serves. It is 0 where the entry must not run.
    speedups: dict[Capture, float]


class StoredRanges:
    """A folder's entries for ranges, and what this run's launches show of them."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.timed = [Timed(each, {}) for each in entries if each.match.has_ranges]
        # What is wrong at one size is not to be trusted at the others.
        self.wrong: list[Entry] = []

    def reach(self, capture: Capture) -> bool:
        """Whether one with settings may serve it."""
        return any(each.settings and each.match.covers(capture.manifest.signature) for each, _ in self.timed)

    def serving(self, task: TuningTask) -> list[Timed]:
        return [each for each in self.timed if serves(each.entry, task)]

    def options(self, task: TuningTask, result: LaunchResult) -> list[Option]:
        """Those to check and time at this launch."""
        entries = (each for each, _ in self.serving(task) if each.settings and not foreign_constexprs(each, task))
        return [_option(each, task) for each in entries if not _has_failed(each, task, result)]

    def record(self, task: TuningTask, result: LaunchResult, found: Probe, check: CheckRules) -> None:
        for entry, speedups in self.serving(task):
            speedup = 1 if entry.is_as_shipped else found.earlier.get(_option(entry, task))
            if (speedup := 0 if _has_failed(entry, task, result) else speedup) is None:
                continue
            speedups[found.capture] = speedup
            # One that passed another rule may still be wanted at its own sizes.
            if not speedup and entry.evidence.check == check and entry not in self.wrong:
                self.wrong.append(entry)
                result.warnings.append(f"the earlier range with {show(entry.settings)} fails here, and is dropped")


class Merge:
    def __init__(self, new: Sequence[Timed], earlier: Sequence[Timed], beaten: Collection[Entry]) -> None:
        """`new` has those that take precedence last. `beaten` lost to a search's own result."""
        timed = [each for each in earlier if each.speedups]
        untimed = [each for each in beaten if each not in (old.entry for old in timed)]
        self._measured = [*(old.entry for old in timed), *untimed]
        # Each new entry, with the old ones that it goes above.
        self._new = [
            (_overruling(each, timed), [*(old.entry for old in timed if _beats(each, old)), *untimed]) for each in new
        ]

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry, _ in self._new]

    def replaces(self, old: Entry) -> bool:
        return any(
            new.match.covers(old.match)
            and new.overrules >= old.overrules
            and (old in beaten or (new.settings, new.match.varying) == (old.settings, old.match.varying))
            for new, beaten in self._new
        )

    def ordered(self, kept: Sequence[Entry]) -> Iterator[Entry]:
        """An old entry stays ahead of each new one that has not beaten it."""
        for new, beaten in self._new:
            passed, lower, ahead = list[Entry](), list[Entry](), list[Entry]()
            for old in reversed(kept):
                passed += [old] * (old in beaten)
                follows = old not in self._measured and any(_ends_alike(old, each) for each in passed)
                (lower if old in beaten or follows else ahead).append(old)
            yield from (*reversed(lower), new)
            kept = ahead[::-1]
        yield from kept


def _option(entry: Entry, task: TuningTask) -> Option:
    return Option(tuple(task.settings(entry.settings).items()), Tier.NOTHING, entry.match.varying)


def _has_failed(entry: Entry, task: TuningTask, result: LaunchResult) -> bool:
    """A failed config is not retried, since a data race can pass by luck."""
    # A tile that the user named may have run where the entry's proof does not hold.
    if not entry.settings or {*entry.proved} & {*result.named} or foreign_constexprs(entry, task):
        return False
    failed = [task.settings(trial.changes) for trial in result.history if trial.status in ("wrong", "run_error")]
    return task.settings(entry.settings) in failed


def _shared(new: Timed, old: Timed) -> list[tuple[float, float]]:
    return [(speedup, old.speedups[each]) for each, speedup in new.speedups.items() if each in old.speedups]


def _loses(new: Timed, old: Timed) -> bool:
    """Whether the old one is slower than the baseline at a launch of the new one's."""
    return any(theirs < NO_SLOWER for _, theirs in _shared(new, old))


def _beats(new: Timed, old: Timed) -> bool:
    """A tie goes to the new one."""
    leads = (ours * (1 + TIE) / theirs for ours, theirs in _shared(new, old))
    return bool(_shared(new, old)) and (_loses(new, old) or math.prod(leads) >= 1)


def _overruling(new: Timed, earlier: Sequence[Timed]) -> Entry:
    return replace(new.entry, overrules=new.entry.is_as_shipped and any(_loses(new, old) for old in earlier))


def _ends_alike(lower: Entry, upper: Entry) -> bool:
    """Ranges that end at the same sizes come from the same launches, so their order was measured and is kept."""
    ends = [
        (a.high, b.high)
        for name, value in lower.match.arguments.items()
        for a, b in zip(sizes_of(value), sizes_of(upper.match.arguments.get(name)), strict=False)
        if isinstance(a, Dimension) and isinstance(b, Dimension) and ANY_SIZE not in (a, b)
    ]
    return bool(ends) and all(a == b for a, b in ends)
