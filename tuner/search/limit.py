"""How near a launch is to what the hardware allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from lowtune.launch.values import launch_values
from lowtune.profiles.records import AT_LIMIT, Counters, Roofline, Work
from lowtune.profiles.roofline import data_sheet_roofline
from lowtune.reports.run import Trial
from lowtune.search.config import SearchConfig
from lowtune.search.device import Device
from lowtune.search.guide import NOISE
from lowtune.search.subject import Subject
from lowtune.workers.compiling import work_job
from lowtune.workers.process import Failure, is_loss

COUNTING_SECONDS = 30
# The first ceilings of a worker compile kernels and load the vendor's matrix library.
CEILING_SECONDS = 60
# At the limit, the search ends once this many trials in a row have gained nothing.
PATIENCE = 12


def counting_work(subject: Subject) -> Callable[[], Work | None]:
    """Sets the subject's compiler counting. The function waits for the count."""
    values = launch_values(subject.shipped_call, subject.manifest.has_real_values)
    task = (work_job, subject.job({}), values)
    subject.compiler.submit(*task, seconds=COUNTING_SECONDS)

    def counted() -> Work | None:
        if is_loss(work := subject.compiler.result()):
            work = subject.compiler.call(*task, seconds=COUNTING_SECONDS)
        return work if isinstance(work, Work) else None

    return counted


def with_counters(work: Work | None, *sides: Counters | None) -> Work | None:
    """Where the IR does not show all the bytes, the fewest that the profiler saw any binary move stand in."""
    seen = [
        (each.bytes_read, each.bytes_written)
        for each in sides
        if each and each.bytes_read is not None and each.bytes_written is not None
    ]
    if (work and work.is_complete) or not seen:
        return work
    read, written = min(seen, key=sum)
    return Work(bytes_read=read, bytes_written=written, operations=work.operations if work else {}, basis="counters")


def find_roofline(work: Work | None, arch: str, device: Device | None, notices: list[str]) -> Roofline | None:
    """Against ceilings measured on the device, or else the data sheet's. Adds to `notices` why measuring failed."""
    if not (work and work.bytes_read + work.bytes_written):
        return None
    measured = device and device.call("roofline", work, extra_seconds=CEILING_SECONDS)
    if isinstance(measured, Failure):
        notices.append(f"the card's ceilings could not be measured: {measured.message}")
    return measured if isinstance(measured, Roofline) else data_sheet_roofline(work, arch)


@dataclass
class Finish:
    """Says when a search has nothing left to find."""

    # The cost of a candidate that runs at the limit, or 0 where none is known.
    goal: float
    # Anywhere else, the search ends once this many timed trials in a row have gained nothing.
    patience: float
    # The author's configs and the neighbours' winners are tried in any case.
    least_trials: int
    is_reached: bool = False
    _best: float = 1.0
    _best_at: int = 0
    _timed_since: int = 0
    _seen: int = 0

    @classmethod
    def of(cls, config: SearchConfig, roofline: Roofline | None, baseline_us: float, least_trials: int) -> Self:
        is_wanted = config.stop_at_limit and config.objective == "time"
        goal = roofline.reached(baseline_us) / AT_LIMIT if is_wanted and roofline and roofline.is_bound else 0
        return cls(goal, config.patience or math.inf, least_trials)

    def __call__(self, history: list[Trial]) -> bool:
        for trial in history[self._seen :]:
            self._timed_since += bool(trial.number and trial.cost)
            if trial.cost and trial.cost < self._best * (1 - NOISE):
                self._best, self._best_at, self._timed_since = trial.cost, trial.number, 0
        self._seen = len(history)
        self.is_reached = self._best <= self.goal and len(history) > max(self._best_at + PATIENCE, self.least_trials)
        return self.is_reached or (self._timed_since >= self.patience and len(history) > self.least_trials)
