"""What is known about a binary on hardware, in one vocabulary for both vendors. None stands for "not known"."""

from typing import Literal

from pydantic import BaseModel

# From this share of a measured limit on, the least gain worth reporting is about all that is left.
AT_LIMIT = 0.95
# From this share on, what is left needs no cause.
NEAR_LIMIT = 0.8
Plain = bool | int | float | str | None


class Counters(BaseModel):
    """One dispatch, as a vendor's profiler saw it. Rates and uses are shares of 1."""

    kernel: str
    dispatch: int | None = None
    profiler: str
    # Under the profiler, which serialises and replays launches. Never compared with lowtune's own times.
    time_us: float | None = None
    # Beyond the L2 cache.
    bytes_read: int | None = None
    bytes_written: int | None = None
    l2_hit_rate: float | None = None
    # Extra passes over the banks of shared memory, in all and for each pass that was needed.
    bank_conflicts: int | None = None
    bank_conflict_rate: float | None = None
    matrix_use: float | None = None
    occupancy: float | None = None
    # The main causes, each with its share of the warps' time, largest first.
    stalls: dict[str, float] = {}
    # The counters that none of the above stands for, by the vendor's names.
    other: dict[str, float] = {}

    def followed_by(self, second: "Counters") -> "Counters":
        """With a launch that completes its work. Times and bytes add up, and the rest stay those of the first."""
        names = ("time_us", "bytes_read", "bytes_written")
        pairs = {name: (getattr(self, name), getattr(second, name)) for name in names}
        return self.model_copy(update={name: None if None in pair else sum(pair) for name, pair in pairs.items()})


class Telemetry(BaseModel):
    """The GPU while a measurement ran."""

    clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    temperature_c: float | None = None
    # Why the GPU held its clocks down: power, temperature, ...
    throttling: list[str] = []
    other_processes: int | None = None


class Work(BaseModel):
    """The least that one launch has to do."""

    bytes_read: int
    bytes_written: int
    # By unit and type: "matrix fp16", "vector fp32", ...
    operations: dict[str, float] = {}
    basis: Literal["IR", "counters"] = "IR"
    # False where some of the work could not be counted, so that the figures are only lower bounds.
    is_complete: bool = True


class Roofline(BaseModel):
    work: Work
    # Bytes and operations a second. The latter is for this kernel's mix of operations.
    bandwidth: float
    compute: float | None = None
    ceilings: Literal["measured", "data sheet"]

    @property
    def bytes_moved(self) -> int:
        return self.work.bytes_read + self.work.bytes_written

    @property
    def operations(self) -> float:
        return sum(self.work.operations.values())

    @property
    def floors_us(self) -> dict[str, float]:
        compute = self.operations / self.compute if self.compute else 0
        return {"memory": 1e6 * self.bytes_moved / self.bandwidth, "compute": 1e6 * compute}

    @property
    def limit(self) -> str:
        return max(self.floors_us, key=self.floors_us.__getitem__)

    @property
    def is_bound(self) -> bool:
        """A data sheet says too little of this GPU, a matrix library can be beaten, and counters include waste."""
        return (self.ceilings, self.limit, self.work.basis) == ("measured", "memory", "IR")

    def reached(self, time_us: float) -> float:
        """The share of the limit at which a launch of this time runs."""
        return self.floors_us[self.limit] / time_us


class SourceLine(BaseModel):
    file: str
    line: int
    text: str


class Diagnosed(BaseModel):
    """One reason why a launch is slower than the hardware allows. docs/diagnosis.md lists them."""

    cause: str
    evidence: str
    source: SourceLine | None = None
    # Flags and code stand between backticks.
    advice: str


def flags(telemetry: Telemetry) -> list[str]:
    return [warning for warning in (_throttled(telemetry), _shared(telemetry)) if warning]


def _throttled(telemetry: Telemetry) -> str | None:
    if not telemetry.throttling:
        return None
    clock, most = telemetry.clock_mhz, telemetry.max_clock_mhz
    clocks = f", typically at {clock:.0f} of {most:.0f} MHz" if clock and most else ""
    return (
        f"the GPU was throttled by {' and '.join(telemetry.throttling)} while it was measured{clocks}; "
        "under a lighter load, times may differ"
    )


def _shared(telemetry: Telemetry) -> str | None:
    if not (count := telemetry.other_processes):
        return None
    who = "another process" if count == 1 else f"{count} other processes"
    return f"{who} had this GPU open while it was measured; any work of theirs is in the times and the energy"
