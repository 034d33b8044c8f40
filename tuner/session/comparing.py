"""`lowtune compare`: the program's own GPU time, as shipped and under presets."""

import contextlib
import math
import shlex
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lowtune.files import scratch_folder
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.observer import SILENT, Observer
from lowtune.presets.usage import Tally
from lowtune.profiles.comparison import mean_interval
from lowtune.profiles.program_time import ProgramTime
from lowtune.startup import LAUNCHED, environment_for
from lowtune.startup.running import OUT_OF_REACH, frozen_presets
from lowtune.startup.watched import Child

# A GPU that is busy for less of the time than this is waiting for the host.
HOST_BOUND = 0.8


@dataclass(frozen=True)
class KernelComparison:
    """In one run of the program: the median time, and the counts of the last run."""

    kernel: str
    baseline_us: float
    tuned_us: float
    served: int
    # By the launches' shape and the reason.
    unserved: dict[str, int]


@dataclass(frozen=True)
class ProgramComparison:
    speedup: float
    # None after a single round.
    interval: tuple[float, float] | None
    # The share of the launches of kernels with presets that an entry served.
    covered: float
    kernels: list[KernelComparison]
    baseline_us: float
    tuned_us: float
    rounds: int
    # The share of the time for which the GPU had work, under the presets.
    busy: float
    is_host_bound: bool
    evidence: str = "measured"

    def meets(self, speedup: float) -> bool:
        """Only a gain that the whole interval shows counts."""
        return (self.interval[0] if self.interval else self.speedup) >= speedup


def least_speedup(min_gain: float) -> float:
    """A gain may be given as a fraction, 0.04, or as a speedup, 1.04."""
    if not 0 <= min_gain < math.inf:
        raise InputError(f"--min-gain must be a speedup such as 1.04, or a fraction such as 0.04, not {min_gain}")
    return min_gain if min_gain >= 1 else 1 + min_gain


def compare_program(
    command: Sequence[str], paths: Sequence[Path], rounds: int, observer: Observer = SILENT
) -> ProgramComparison:
    if rounds < 1:
        raise InputError(f"--rounds must be 1 or more, not {rounds}")
    baseline, tuned = list[ProgramTime](), list[ProgramTime]()
    with scratch_folder() as scratch:
        presets = frozen_presets(paths, scratch, observer.warn)
        for number in range(rounds):
            # Each goes first in turn, which cancels a steady drift.
            for name, applied, times in [("as shipped", [], baseline), ("tuned", presets, tuned)][:: (-1) ** number]:
                observer.note(f"lowtune: round {number + 1} of {rounds}, {name}")
                times.append(_timed(command, applied, scratch.absolute() / f"{name} {number}"))
        return summarised(baseline, tuned, Tally.read(scratch / f"tuned {rounds - 1}"))


def summarised(baseline: Sequence[ProgramTime], tuned: Sequence[ProgramTime], tally: Tally) -> ProgramComparison:
    listed = {row[0]: tuned[-1].name_for(row[0]) for rows in tally for row in rows}

    def median_us(runs: Sequence[ProgramTime], kernel: str | None = None) -> float:
        return round(statistics.median(run.us[kernel] if kernel else run.us.total() for run in runs), 1)

    def of_kernel(kernel: str) -> KernelComparison:
        unserved: Counter[str] = Counter()
        for _, label, count in (row for row in tally.missed if listed[row[0]] == kernel):
            unserved[label] += count
        served = sum(count for name, _, count in tally.served if listed[name] == kernel)
        return KernelComparison(kernel, median_us(baseline, kernel), median_us(tuned, kernel), served, {**unserved})

    kernels = [*map(of_kernel, {*listed.values()})]
    served, missed = (sum(row[2] for row in rows) for rows in tally)
    ratios = [math.log(before.us.total() / after.us.total()) for before, after in zip(baseline, tuned, strict=True)]
    ends = mean_interval(ratios)
    busy = statistics.median(run.busy_us / (run.busy_us + run.idle_us) for run in tuned)
    return ProgramComparison(
        speedup=round(math.exp(statistics.mean(ratios)), 4),
        interval=ends and (round(math.exp(ends[0]), 4), round(math.exp(ends[1]), 4)),
        covered=served / max(1, served + missed),
        kernels=sorted(kernels, key=lambda each: (each.tuned_us - each.baseline_us, each.kernel)),
        baseline_us=median_us(baseline),
        tuned_us=median_us(tuned),
        rounds=len(ratios),
        busy=round(busy, 3),
        is_host_bound=busy < HOST_BOUND,
    )


def _timed(command: Sequence[str], presets: Sequence[tuple[str, str]], folder: Path) -> ProgramTime:
    folder.mkdir()
    environment = environment_for(presets=presets, strict=False, usage=False, marks=str(folder), is_metered=True)
    with contextlib.closing(Child(command, environment)) as child:
        if failure := child.wait(lambda: False):
            raise LowtuneError(f"{failure}, {'under the presets' if presets else 'as shipped'}")
    if not (folder / LAUNCHED).exists():
        raise InputError(f"no process of `{shlex.join(command)}` launched a Triton kernel. {OUT_OF_REACH}")
    if not (found := ProgramTime.read(folder)).us.total():
        raise LowtuneError(
            "torch's profiler saw no kernel. `compare` needs a GPU, a program that exits, and no other profiler"
        )
    return found
