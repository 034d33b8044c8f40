"""Cuts a range back from some launches, so that it keeps the launches at which it was measured."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowtune.capture.store import Capture
from lowtune.launch.signature import (
    ANY_INT,
    ANY_SIZE,
    LARGEST,
    Argument,
    Dimension,
    Size,
    TensorSpec,
    covers,
    form_of,
    sizes_of,
    with_sizes,
)
from lowtune.presets.schema import Entry, Match, Sizes
from lowtune.session.domains import DOWN, Slot


def sizes_at(capture: Capture, names: Collection[str]) -> Sizes:
    named = capture.outline.signature.arguments.items()
    return {name: [size for size in _lengths(each) if isinstance(size, int)] for name, each in named if name in names}


def open_arguments(match: Match, steering: Collection[str]) -> list[str]:
    """Those whose sizes tell its launches apart. `steering` names the integers that can change a launch's work."""
    return [
        name
        for name, value in match.arguments.items()
        if any(isinstance(size, Dimension) for size in _lengths(value)) or (value == ANY_INT and name in steering)
    ]


def reaches(match: Match, other: Match, launch: Sizes) -> bool:
    """Whether it may serve that launch of the other's."""

    def admits(pattern: Argument, value: Argument, sizes: list[int] | None) -> bool:
        if sizes is None:
            return covers(pattern, value) or covers(value, pattern)
        is_alike = not isinstance(value, TensorSpec) or form_of(pattern) == form_of(value)
        return is_alike and all(map(covers, _lengths(pattern), sizes))

    rest = [(each.options, each.overlap, each.environment, each.arguments.keys()) for each in (match, other)]
    pairs = match.arguments.items()
    return rest[0] == rest[1] and all(admits(each, other.arguments[name], launch.get(name)) for name, each in pairs)


def was_measured_at(entry: Entry, capture: Capture) -> bool:
    if not entry.match.has_ranges:
        return entry.match.covers(capture.manifest.signature)
    return any(sizes_at(capture, each) == each for each in entry.evidence.sizes)


def differ_only_in_bounds(entry: Entry, other: Entry) -> bool:
    """As the parts of a range that was cut do. They run the same binaries."""

    def unbounded(value: Argument) -> Argument:
        if isinstance(value, Dimension):
            return ANY_INT
        return with_sizes(value, [ANY_SIZE if isinstance(size, Dimension) else size for size in sizes_of(value)])

    def rest(match: Match) -> tuple[object, ...]:
        arguments = {name: unbounded(value) for name, value in match.arguments.items()}
        return arguments, match.options, match.overlap, match.environment, match.has_ranges

    return entry.settings == other.settings and rest(entry.match) == rest(other.match)


def cut(entry: Entry, lost: Sequence[Sizes], held: Sequence[Sizes] = ()) -> Iterator[Entry]:
    """Its parts that have none of the `lost` launches. Each has one at which it was measured, or one of the `held`."""
    if not lost:
        yield entry
        return
    slots = [
        Slot(name, place)
        for name, value in entry.match.arguments.items()
        for place, size in enumerate(_bounds(value))
        if isinstance(size, Dimension)
        and all(place < len(each.get(name, ())) for each in (*lost, *entry.evidence.sizes))
    ]
    for match, kept in _parts(entry.match, slots, [*(entry.evidence.sizes or _round(entry.match, lost)), *held], lost):
        sizes = [{name: each[name] for name in first} for first in entry.evidence.sizes[:1] for each in kept]
        sizes = [each for place, each in enumerate(sizes) if each not in sizes[:place]]
        evidence = replace(entry.evidence, sizes=sizes, launches=len(sizes) or entry.evidence.launches)
        yield replace(entry, match=match, evidence=evidence)


class _Run(NamedTuple):
    """Launches that are neighbours along one size: kept ones, lost ones, or both at the very same size."""

    low: int
    high: int
    kept: list[Sizes]
    lost: list[Sizes]


def _parts(
    match: Match, slots: list[Slot], kept: Sequence[Sizes], lost: Sequence[Sizes]
) -> Iterator[tuple[Match, Sequence[Sizes]]]:
    if not lost:
        yield match, kept
        return
    choices = {slot: runs for slot in slots if len(runs := _runs(slot, kept, lost)) > 1}
    if not choices:
        return
    runs = choices[slot := min(choices, key=lambda each: _cost(choices[each]))]
    for below, run, above in zip([None, *runs], runs, [*runs[1:], None], strict=False):
        low = 0 if below is None else max(below.high, _between(below.high, run.low)) + 1
        # A range for the lost launch itself may begin no lower than a part of its size.
        high = LARGEST if above is None else min(above.low - 1, max(_between(run.high, above.low), above.low // DOWN))
        if run.kept and (part := _within(match, slot, min(run.low, low), max(run.high, high))):
            yield from _parts(part, slots, run.kept, run.lost)


def _runs(slot: Slot, kept: Sequence[Sizes], lost: Sequence[Sizes]) -> list[_Run]:
    runs: list[_Run] = []
    for size in sorted({_size(each, slot) for each in (*kept, *lost)}):
        run = _Run(size, size, *([each for each in side if _size(each, slot) == size] for side in (kept, lost)))
        if runs and not (runs[-1].kept + run.kept and runs[-1].lost + run.lost):
            last = runs.pop()
            run = _Run(last.low, size, last.kept + run.kept, last.lost + run.lost)
        runs.append(run)
    return runs


def _cost(runs: Sequence[_Run]) -> tuple[int, int, float]:
    """Best is a size that tells all the launches apart, with the fewest cuts and the widest gaps."""
    gaps = (max(1, above.low) / max(1, below.high) for below, above in itertools.pairwise(runs))
    return sum(bool(each.kept and each.lost) for each in runs), len(runs), -min(gaps)


def _within(match: Match, slot: Slot, low: int, high: int) -> Match | None:
    pattern = match.arguments[slot.name]
    sizes = [*sizes_of(pattern)] or [Dimension(low, high)]
    whole = sizes[slot.place]
    assert isinstance(whole, Dimension)
    sizes[slot.place] = part = replace(whole, low=max(low, whole.low), high=min(high, whole.high))
    arguments = match.arguments | {slot.name: with_sizes(pattern, sizes)}
    return replace(match, arguments=arguments) if part.low <= part.high else None


def _round(match: Match, lost: Sequence[Sizes]) -> Iterator[Sizes]:
    """For an entry that records no launches, those at half and at double the lost ones stand in."""

    def beside(bound: Size, size: int) -> int:
        return min(bound.high, max(bound.low, size)) if isinstance(bound, Dimension) else bound

    for end, factor in ((min, 0.5), (max, 2)):
        yield {
            name: [
                beside(bound, int(factor * end(sizes)))
                for bound, *sizes in zip(_bounds(value), *(each.get(name, ()) for each in lost), strict=False)
            ]
            for name, value in match.arguments.items()
        }


def _lengths(value: Argument) -> Sequence[Size]:
    return value.shape if isinstance(value, TensorSpec) else sizes_of(value)


def _bounds(value: Argument) -> Sequence[Size]:
    return [ANY_SIZE] if value == ANY_INT else _lengths(value)


def _size(launch: Sizes, slot: Slot) -> int:
    return launch[slot.name][slot.place]


def _between(low: int, high: int) -> int:
    return math.isqrt(max(1, low) * max(1, high))
