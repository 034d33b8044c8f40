"""Divides a family's domain among the fewest entries that stay near the best at each size that was measured."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from lowtune.launch.settings import Plain
from lowtune.presets.schema import Entry, Match, Sizes, Support
from lowtune.profiles.comparison import Comparison
from lowtune.search.budget import PROVED_US, shortest_us
from lowtune.session.cutting import open_arguments, sizes_at
from lowtune.session.domains import CLEAR_GAIN, DOWN, FAR_DOWN, Domain, Slot, Tier
from lowtune.session.probing import NO_SLOWER, Option, Probe
from lowtune.session.verdict import figures

# How much slower than the best an entry may be, if that makes it more general or saves another entry.
SLACK = 1.02


@dataclass(frozen=True)
class Segment:
    """Neighbours along one size, and what serves them. None leaves them as shipped."""

    option: Option | None
    probes: list[Probe]
    low: int | None = None
    high: int | None = None


class Ranges:
    def __init__(self, domain: Domain, probes: Sequence[Probe], steering: Collection[str], min_gain: float) -> None:
        """`steering` names the arguments that can change how much work a launch does."""
        self._domain, self._steering, self._min_gain = domain, steering, min_gain
        self._slot = _ordering_slot(domain, probes, steering)
        self._groups = [[*each] for _, each in itertools.groupby(sorted(probes, key=self._size), self._size)]
        # What is wrong at one size is not to be trusted at the others.
        wrong = {option.settings for probe in probes for option in probe.wrong}
        options = [*{option: None for probe in probes for option in probe.timings if option.settings not in wrong}]
        self._proved = {option for probe in probes for option, entry in probe.entries.items() if entry.proved}
        self._limited = {each for each in options if domain.limits_tables(dict(each.settings))}
        self._segments = self._with_fallbacks(options)

    def chosen(self, probe: Probe) -> Option | None:
        """What will run at that launch."""
        return _serving(self._segments, probe)

    def entries(self, evidence: Support) -> Iterator[Entry]:
        """Those that take precedence come last."""
        if idle := [probe for each in self._segments if each.option is None for probe in each.probes]:
            time_us = round(idle[0].baseline_us, 2)
            evidence_of_none = replace(evidence, baseline_us=time_us, best_us=time_us, speedup=1.0, interval=None)
            match = self._domain.match(Tier.NOTHING, {}, {})
            yield Entry(match=match, evidence=replace(evidence_of_none, sizes=self._launches(match, idle)))
        for segment in self._segments:
            if (option := segment.option) is None:
                continue
            exact, settings = segment.probes[0].entries[option], dict(option.settings)
            derived = {name: value for name, value in exact.match.heuristics.items() if isinstance(value, Plain)}
            match = self._domain.match(option.tier, settings, derived, self._down(option))
            match = self._domain.narrowed(match, self._slot, segment.low, segment.high) if self._slot else match
            least = min((probe.timings[option] for probe in segment.probes), key=lambda timing: timing.speedup)
            sizes = self._launches(match, segment.probes)
            support = replace(evidence, **figures(least), launches=len(segment.probes), sizes=sizes)
            yield replace(exact, match=replace(match, custom_knobs=exact.match.custom_knobs), evidence=support)

    def _launches(self, match: Match, probes: Sequence[Probe]) -> list[Sizes]:
        names = open_arguments(match, self._steering)
        return [sizes_at(each.capture, names) for each in probes]

    def _size(self, probe: Probe) -> int:
        return self._slot.of(probe.capture) if self._slot else 0

    def _down(self, option: Option) -> float:
        """How far below the smallest size a gain is to be expected."""
        down = FAR_DOWN if round(_speedup(option, self._groups[0]), 3) >= CLEAR_GAIN else DOWN
        shortest = min(probe.baseline_us for probe in self._groups[0])
        least = max(shortest_us(dict(option.settings)), PROVED_US * (option in self._proved))
        return max(1, min(down, shortest / least)) if least else down

    def _with_fallbacks(self, options: list[Option]) -> list[Segment]:
        """Beneath the best lie those for the launches at which a proof fails, or a table is too long."""
        best = self._layered(options)
        beneath: list[Segment] = []
        for narrow in (self._proved, self._limited):
            if any(each.option in narrow for each in best):
                found = self._with_fallbacks([each for each in options if each not in narrow])
                beneath = [*_interleaved(beneath, [each for each in found if each not in best])]
        return beneath + best

    def _layered(self, options: list[Option]) -> list[Segment]:
        segments: list[Segment] = []
        for tier in Tier:
            own = sorted((each for each in options if each.tier is tier), key=lambda each: len(each.settings))
            segments += [each for each in self._divided(own) if tier is Tier.NOTHING or _adds(each, segments)]
        return segments

    def _divided(self, options: list[Option]) -> list[Segment]:
        """Taking the longest run each time gives the fewest."""
        choices: list[Option | None] = [None, *options]
        segments: list[Segment] = []
        rest = self._groups

        def is_near_best(option: Option | None, group: list[Probe]) -> bool:
            gains = [each for each in options if all(self._is_gain(probe.timings.get(each)) for probe in group)]
            best = max((_speedup(each, group) for each in gains), default=1)
            return _speedup(option, group) >= max(NO_SLOWER, best / SLACK) and (option is not None or not gains)

        def run(option: Option | None) -> list[list[Probe]]:
            groups = [*itertools.takewhile(lambda group: is_near_best(option, group), rest)]
            gains = option is None or any(self._is_gain(probe.timings[option]) for each in groups for probe in each)
            return groups if gains else []

        while rest:
            option = max(
                choices, key=lambda each: (len(run(each)), round(sum(_speedup(each, g) for g in run(each)), 2))
            )
            groups = run(option)
            segments.append(Segment(option, [probe for group in groups for probe in group]))
            rest = rest[len(groups) :]
        cuts = [self._cut(*pair) for pair in itertools.pairwise(segments)]
        lows, highs = [None, *(cut + 1 for cut in cuts)], [*cuts, None]
        return [replace(each, low=low, high=high) for each, low, high in zip(segments, lows, highs, strict=True)]

    def _cut(self, below: Segment, above: Segment) -> int:
        """The last size of the lower one: where their speedups cross, if those are straight lines over log sizes."""
        ends = below.probes[-1], above.probes[0]
        # One that could not be timed at the other's size counts as twice as slow there.
        lead, lag = (
            math.log((_speedup(below.option, [end]) or 0.5) / (_speedup(above.option, [end]) or 0.5)) for end in ends
        )
        part = min(1, max(0, lead / (lead - lag))) if lead > lag else 0.5
        # A gain often sets in late, as a pipeline's does, so keep away from the side where it was a loss.
        if below.option is None and 0 < _speedup(above.option, ends[:1]) < NO_SLOWER:
            part = (1 + part) / 2
        elif above.option is None and 0 < _speedup(below.option, ends[1:]) < NO_SLOWER:
            part /= 2
        first, last = map(self._size, ends)
        return min(last - 1, max(first, int(max(1, first) ** (1 - part) * max(1, last) ** part)))

    def _is_gain(self, timing: Comparison | None) -> bool:
        return timing is not None and timing.is_gain(self._min_gain)


def _serving(segments: Sequence[Segment], probe: Probe) -> Option | None:
    return next((each.option for each in reversed(segments) if each.option and probe in each.probes), None)


def _interleaved(first: list[Segment], second: list[Segment]) -> Iterator[Segment]:
    """Each keeps its order, and where both serve a launch the faster comes later."""
    for segment in second:
        above = (each == segment or _leads(each, segment) for each in first)
        place = next((place for place, is_above in enumerate(above) if is_above), len(first))
        yield from first[:place]
        first = first[place:]
        if segment not in first:
            yield segment
    yield from first


def _leads(segment: Segment, other: Segment) -> bool:
    shared = [each for each in segment.probes if each in other.probes]
    return bool(shared) and _speedup(segment.option, shared) > _speedup(other.option, shared)


def _adds(segment: Segment, general: Sequence[Segment]) -> bool:
    """Whether it is clearly faster somewhere than the more general entries, and nowhere slower."""
    leads = [_speedup(segment.option, [each]) / _speedup(_serving(general, each), [each]) for each in segment.probes]
    return segment.option is not None and max(leads) > SLACK and min(leads) >= NO_SLOWER


def _speedup(option: Option | None, probes: Sequence[Probe]) -> float:
    """The least. It is 0 where the option may not run."""
    if option is None:
        return 1
    return min(probe.timings[option].speedup if option in probe.timings else 0 for probe in probes)


def _ordering_slot(domain: Domain, probes: Sequence[Probe], steering: Collection[str]) -> Slot | None:
    """The size that best orders the launches by their time."""

    def agreement(slot: Slot) -> int:
        pairs = itertools.permutations(probes, 2)
        return sum(
            1 if a.baseline_us <= b.baseline_us else -1 for a, b in pairs if slot.of(a.capture) < slot.of(b.capture)
        )

    integers = probes[0].capture.outline.integers
    slots = [slot for slot in domain.slots() if slot.name in steering or slot.name not in integers]
    return max(slots, key=agreement, default=None)
