"""All that is known of one launch, and the rough rates by which its suspects are weighed."""

import math
from dataclasses import dataclass
from functools import cached_property

from lowtune.lowering.explain.activity import Activity, Traffic
from lowtune.lowering.explain.executions import Basis
from lowtune.lowering.explain.findings import Place
from lowtune.profiles.records import Counters, Roofline

# The rates are round figures for a data-centre GPU. They order the causes, and nothing made from them is shown.
CYCLES_PER_US = 1700
BYTES_PER_US_OF_A_UNIT = 22_000
# From a load's issue to its data, with the memory under load.
LATENCY_US = 0.65
# The L2 cache's bandwidth, as a multiple of the memory's.
L2_FACTOR = 3
# What programs can count on finding again in the L2 cache.
CACHED_BYTES = 25e6
LEAST_LAUNCH_US = 2


@dataclass(frozen=True)
class Suspect:
    cause: str
    # What the launch would take with this fault alone.
    cost_us: float
    evidence: str
    source: Place | None
    # The argument that it is about, or why an access is no wider.
    detail: str = ""
    # Of the counts that the evidence states.
    basis: Basis = Basis.COUNTED


@dataclass(frozen=True)
class Case:
    activity: Activity
    roofline: Roofline | None = None
    time_us: float | None = None
    counters: Counters | None = None

    @property
    def unit(self) -> str:
        return "SM" if self.activity.target.vendor == "nvidia" else "CU"

    @cached_property
    def loads(self) -> list[Traffic]:
        return [each for each in self.activity.traffic if each.access.kind == "load"]

    @cached_property
    def bytes_per_us(self) -> float:
        """Of a long stream. A measured ceiling is lower for a short launch."""
        return max(self.roofline.bandwidth / 1e6 if self.roofline else 0, 0.8 * self._usual_bytes_per_us)

    @cached_property
    def memory_us(self) -> float:
        if self.roofline and self.roofline.work.is_complete:
            return self.roofline.floors_us["memory"]
        touched = sum(each.bytes for each in self.activity.traffic if not each.is_common)
        return max(self.roofline.floors_us["memory"] if self.roofline else 0, touched / self.bytes_per_us / L2_FACTOR)

    @property
    def compute_us(self) -> float:
        return self.roofline.floors_us["compute"] if self.roofline else 0

    @property
    def floor_us(self) -> float:
        return max(self.memory_us, self.compute_us, LEAST_LAUNCH_US)

    @property
    def resident(self) -> int:
        """The programs that run at once."""
        activity = self.activity
        return min(activity.programs, activity.target.units * max(1, activity.resources.programs_per_unit))

    @property
    def waves(self) -> float:
        return self.activity.programs / self.resident

    @property
    def warps(self) -> int:
        return self.activity.programs * self.activity.resources.num_warps

    def spread_us(self, cycles: float) -> float:
        """For cycles that all the units share."""
        return cycles / self.activity.target.units / CYCLES_PER_US

    def issue_us(self, *kinds: str) -> float:
        """At one instruction of these kinds, or of any, in each cycle of each unit."""
        executed = self.activity.executed
        return self.spread_us(self.warps * sum(executed[kind] for kind in kinds or executed))

    def beside_floor(self, cost_us: float) -> float:
        """For work that mostly overlaps with what sets the floor."""
        return math.cbrt(self.floor_us**3 + cost_us**3)

    @property
    def _usual_bytes_per_us(self) -> float:
        return BYTES_PER_US_OF_A_UNIT * self.activity.target.units


def size(count: float) -> str:
    scale, unit = next(each for each in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (0, "bytes")) if count >= each[0])
    return f"{count / (scale or 1):,.{1 if scale > 0 and count < 10 * scale else 0}f} {unit}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"
