"""Cuts a range back from one launch, so that it keeps the launches at which it was measured."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from lowtune.capture.store import Capture
from lowtune.launch.signature import (
    ANY_INT,
    ANY_SIZE,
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


def cut(entry: Entry, launch: Sizes) -> Iterator[Entry]:
    """Its parts below and above the launch, along the size that differs most. A part with no measured launch goes."""
    kept = entry.evidence.sizes or _corners(entry.match)
    slots = [
        Slot(name, place)
        for name, value in entry.match.arguments.items()
        for place, size in enumerate(_bounds(value))
        if isinstance(size, Dimension) and all(place < len(each.get(name, ())) for each in (launch, *kept))
    ]

    def distance(slot: Slot) -> tuple[bool, int, float]:
        """Best is a size that need not be split, since the entry was measured between its ends too."""
        here, others = _size(launch, slot), [_size(each, slot) for each in kept]
        gaps = [abs(math.log(max(1, each) / max(1, here))) for each in others if each != here]
        return not min(others) <= here <= max(others), len(gaps), min(gaps, default=0)

    if (slot := max(slots, key=distance, default=None)) is None:
        return
    here = _size(launch, slot)
    if below := [each for each in kept if _size(each, slot) < here]:
        last = max(_size(each, slot) for each in below)
        # A range for the launch itself may begin no lower than this.
        high = max(last, min(here - 1, max(_between(last, here), here // DOWN)))
        yield from _part(entry, slot, below, min(0, *(_size(each, slot) for each in below)), high)
    if above := [each for each in kept if _size(each, slot) > here]:
        first = min(_size(each, slot) for each in above)
        yield from _part(entry, slot, above, min(first, max(here, _between(here, first)) + 1), ANY_SIZE.high)


def _part(entry: Entry, slot: Slot, kept: list[Sizes], low: int, high: int) -> Iterator[Entry]:
    pattern = entry.match.arguments[slot.name]
    sizes = [*sizes_of(pattern)] or [Dimension(low, high)]
    whole = sizes[slot.place]
    assert isinstance(whole, Dimension)
    sizes[slot.place] = part = replace(whole, low=max(low, whole.low), high=min(high, whole.high))
    if part.low <= part.high:
        match = replace(entry.match, arguments=entry.match.arguments | {slot.name: with_sizes(pattern, sizes)})
        yield replace(entry, match=match, evidence=replace(entry.evidence, sizes=entry.evidence.sizes and kept))


def _corners(match: Match) -> list[Sizes]:
    """They stand for the launches of an entry that records none."""
    named = {
        name: [size if isinstance(size, Dimension) else Dimension(size, size) for size in _lengths(value)]
        for name, value in match.arguments.items()
        if ANY_SIZE not in _lengths(value)
    }
    return [{name: [getattr(size, end) for size in sizes] for name, sizes in named.items()} for end in ("low", "high")]


def _lengths(value: Argument) -> Sequence[Size]:
    return value.shape if isinstance(value, TensorSpec) else sizes_of(value)


def _bounds(value: Argument) -> Sequence[Size]:
    return [ANY_SIZE] if value == ANY_INT else _lengths(value)


def _size(launch: Sizes, slot: Slot) -> int:
    return launch[slot.name][slot.place]


def _between(low: int, high: int) -> int:
    return math.isqrt(max(1, low) * max(1, high))
