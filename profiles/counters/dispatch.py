"""A profiler's output in its own words: a dispatch, and its passes."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

MAIN_STALLS, LEAST_STALL = 3, 0.01
# A pass may read a few counters again, and another run may have a few that had no value in the first.
MAX_REREAD_PER_NEW = 8


@dataclass
class Dispatch:
    profiler: str
    kernel: str
    number: int | None
    gpu: str = ""
    values: dict[str, float] = field(default_factory=dict)
    # One for each pass that was timed.
    times_ns: list[float] = field(default_factory=list)

    @property
    def time_us(self) -> float | None:
        return statistics.median(self.times_ns) / 1000 if self.times_ns else None

    def add_pass(self, other: "Dispatch") -> None:
        self.values = other.values | self.values
        self.times_ns += other.times_ns

    def repeats(self, other: "Dispatch") -> bool:
        """A second reading of the same counters is from another run, and is no further pass."""
        known = {*map(_without_unit, other.values)}
        is_known = [_without_unit(name) in known for name, _ in self.values.items() - other.values.items()]
        return is_known.count(True) > MAX_REREAD_PER_NEW * is_known.count(False)


def _without_unit(name: str) -> str:
    """ncu picks a unit to suit each value."""
    return name.partition(" (")[0]


def merge_passes(passes: Iterable[Dispatch]) -> list[Dispatch]:
    found: dict[tuple[object, ...], list[Dispatch]] = defaultdict(list)
    for each in passes:
        alike = found[each.profiler, each.gpu, each.number, each.kernel]
        if alike and each.number is not None and not each.repeats(alike[-1]):
            alike[-1].add_pass(each)
        else:
            alike.append(each)
    return sorted((each for alike in found.values() for each in alike), key=lambda each: each.number or 0)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def rounded(value: float | None) -> int | None:
    return None if value is None else round(value)


def conflict_rate(conflicts: float | None, passes: float | None) -> float | None:
    """Both vendors count the conflicts among the passes."""
    return None if conflicts is None or passes is None or passes <= conflicts else conflicts / (passes - conflicts)


def main_stalls(shares: Mapping[str, float]) -> dict[str, float]:
    largest = sorted(shares.items(), key=lambda each: -each[1])[:MAIN_STALLS]
    return {cause: share for cause, share in largest if share >= LEAST_STALL}
