"""What a device worker can be asked, and what it replies. It has one launch open at a time."""

from __future__ import annotations

import contextlib
import gc
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import torch

from lowtune.capture.store import Capture
from lowtune.device.bench import Bench, Screened
from lowtune.device.faults import Fault
from lowtune.device.rules import ReferenceFile, Strictness
from lowtune.launch.settings import Candidate
from lowtune.lowering.analysis.effects import Effects
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.environment import adopt_environment, hash_compiler
from lowtune.lowering.triton_compat.launching import active_driver
from lowtune.profiles.records import Roofline, Telemetry, Work
from lowtune.profiles.timing import TIMER
from lowtune.workers.process import Reply, pass_milestone

_open: list[Bench] = []


class BenchRequest(ABC, Generic[Reply]):
    """It is pickled, and run in the worker. It leaves the bench fit for the next one, unless it raises."""

    @abstractmethod
    def run(self, bench: Bench) -> Reply: ...


@dataclass(frozen=True)
class Screen(BenchRequest[Fault | Screened]):
    """A trial: the check, and a brief measurement."""

    candidate: Candidate
    is_for_energy: bool = False

    def run(self, bench: Bench) -> Fault | Screened:
        return bench.screen(self.candidate, self.is_for_energy)


@dataclass(frozen=True)
class Check(BenchRequest[Fault | None]):
    candidate: Candidate
    # A finalist's check is repeated, and made on other values too.
    is_final: bool = False

    def run(self, bench: Bench) -> Fault | None:
        return bench.recheck(self.candidate) if self.is_final else bench.check(self.candidate)


@dataclass(frozen=True)
class Measure(BenchRequest[list[list[float]]]):
    """Each candidate's microseconds in each round, taken in alternation over about `seconds`.

    For energy they are joules, and each reading takes `seconds`.
    """

    candidates: Sequence[Candidate]
    seconds: float
    least_rounds: int
    is_for_energy: bool = False

    def run(self, bench: Bench) -> list[list[float]]:
        return (bench.joules if self.is_for_energy else bench.times)(self.candidates, self.seconds, self.least_rounds)


@dataclass(frozen=True)
class FindRoofline(BenchRequest[Roofline | None]):
    work: Work

    def run(self, bench: Bench) -> Roofline | None:
        return bench.roofline(self.work)


class ReadTelemetry(BenchRequest[Telemetry | None]):
    def run(self, bench: Bench) -> Telemetry | None:
        return bench.telemetry()


class FindNeighbours(BenchRequest[str | None]):
    def run(self, bench: Bench) -> str | None:
        return bench.neighbours()


@dataclass(frozen=True)
class Baseline:
    time_us: float
    tolerances: dict[str, float]
    # What is wrong with it, by the user's reference.
    fault: str | None = None
    neighbours: str | None = None
    # Why the GPU's sensors cannot be read, and the cure.
    no_telemetry: str | None = None
    # Why launches are timed by events and not in graphs.
    no_graphs: str | None = None


def warm_up() -> None:
    """Builds Triton's driver module. That makes no context, so it takes no GPU memory from the user's program."""
    hash_compiler()
    active_driver()


def make_context() -> None:
    """Takes half a second, which can pass while the baseline compiles."""
    # Whatever fails here fails again in `open_bench`, which reports it.
    with contextlib.suppress(Exception):
        torch.zeros(1, device="cuda").sum().item()


def open_bench(
    folder: Path,
    target: Target,
    effects: Effects,
    strictness: Strictness | None = None,
    reference: ReferenceFile | None = None,
    no_graphs: str | None = None,
) -> Baseline:
    TIMER.uses_graphs, TIMER.before_graph = no_graphs is None, pass_milestone
    _open.clear()
    gc.collect()
    torch.cuda.empty_cache()
    capture = Capture(folder)
    adopt_environment(capture.manifest.environment)
    _open.append(bench := Bench(capture, target, effects, strictness, reference))
    checker = bench.checker
    notices = bench.neighbours(), bench.instruments.lack, no_graphs
    return Baseline(bench.baseline_us, checker.tolerances, checker.baseline_fault, *notices)


def use_bench(request: BenchRequest[Reply]) -> Reply:
    return request.run(_open[0])
