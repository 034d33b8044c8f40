"""Groups captures into families, and picks the few sizes at which each is searched and measured."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from lowtune.capture.store import Capture
from lowtune.launch.family import MAX_WIDTHS, distance
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.targets import Target

# Beside the lead, the smallest and the largest, a launch is measured if it is this far from all that are.
APART = 3
MAX_PROBES = 6
# The smallest and the largest get a brief search of their own if they are this far from the lead.
FAR = 8
# Events in the program cannot tell shorter launches apart, and a first launch's time is mostly the host's.
SHORTEST_US, LEAST_LAUNCHES = 50, 3


@dataclass(frozen=True)
class Family:
    # The one that matters most comes first.
    members: Sequence[Capture]

    @property
    def lead(self) -> Capture:
        return self.members[0]

    @property
    def share(self) -> float | None:
        """Of the GPU time of Triton's launches."""
        return sum(each.usage.share or 0 for each in self.members) or None

    @cached_property
    def probes(self) -> list[Capture]:
        """Where its entries are checked and timed. There are few, however many sizes it has."""
        chosen = [self.lead]
        for end in self._ends:
            if all(_apart(end, each) > 1 for each in chosen):
                chosen.append(end)
        while len(chosen) < min(MAX_PROBES, len(self.members)):
            farthest = max(self.members, key=lambda member: _apart(member, nearest(member, chosen)))
            if _apart(farthest, nearest(farthest, chosen)) < APART:
                break
            chosen.append(farthest)
        return chosen

    @property
    def far_ends(self) -> list[Capture]:
        return [end for end in self._ends if _apart(end, self.lead) >= FAR]

    @property
    def _ends(self) -> list[Capture]:
        """The largest and the smallest."""
        if len(self.members) == 1:
            return []
        return [*dict.fromkeys(pick(self.members, key=_work) for pick in (max, min))]


def families(captures: Sequence[Capture], target: Target, are_apart: bool = False) -> list[Family]:
    """Those that matter most come first. With `are_apart`, each capture is one."""
    groups: dict[object, list[Capture]] = defaultdict(list)
    opened = set() if are_apart else {*filter(_opens, captures)}
    sizes: dict[str, set[str]] = defaultdict(set)
    for capture in opened:
        sizes[capture.manifest.source_hash] |= capture.outline.size_constexprs
    for capture in sorted(captures, key=lambda each: _weight([each]), reverse=True):
        key = _key(capture, target, sizes[capture.manifest.source_hash]) if capture in opened else capture.folder
        groups[key].append(capture)
    parts = (part for group in groups.values() for part in _by_width(group))
    return [*map(Family, sorted(parts, key=_weight, reverse=True))]


def _by_width(captures: list[Capture]) -> list[list[Capture]]:
    """A few widths that each stay while the lengths change are those of a model's layers, and may each be relied on."""
    parts: dict[object, list[Capture]] = defaultdict(list)
    for capture in captures if len(captures) > 1 else ():
        parts[capture.outline.widths].append(capture)
    has_lengths = all(len({each.outline.sizes for each in part}) > 1 for part in parts.values())
    return [*parts.values()] if 1 < len(parts) <= MAX_WIDTHS and has_lengths else [captures]


def nearest(capture: Capture, others: Sequence[Capture]) -> Capture:
    return min(others, key=lambda other: (other is not capture, _apart(capture, other)))


def _opens(capture: Capture) -> bool:
    try:
        return bool(capture.outline)
    except InputError:
        raise
    except LowtuneError:
        # Tuning it will say why.
        return False


def _key(capture: Capture, target: Target, sizes: Collection[str]) -> object:
    manifest, form = capture.manifest, capture.outline.family(target.vendor == "amd", sizes)
    return manifest.kernel, manifest.source_hash, form, manifest.has_real_values, *sorted(manifest.environment.items())


def _weight(captures: Sequence[Capture]) -> tuple[float, int]:
    """GPU time. Where nothing was timed, the bytes that were passed in all."""
    return sum(each.usage.gpu_us or 0 for each in captures), sum(each.usage.count * each.size for each in captures)


def _launch_us(capture: Capture) -> float:
    return max(SHORTEST_US, (capture.usage.gpu_us or 0) / capture.usage.count)


def _work(capture: Capture) -> tuple[int, int, float]:
    return capture.outline.elements, math.prod(capture.outline.sizes[-3:]), _launch_us(capture)


def _apart(first: Capture, second: Capture) -> float:
    """A time counts only where it says what the shapes do not, as when a length is an argument."""
    if first is second:
        return 1
    is_timed = min(first.usage.count, second.usage.count) >= LEAST_LAUNCHES
    times = distance([_launch_us(first)], [_launch_us(second)]) if is_timed else 1
    sizes = distance(first.outline.sizes, second.outline.sizes)
    return times if sizes == 1 and times >= APART else sizes
