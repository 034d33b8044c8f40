"""Joules per launch: the GPU's mean power while it does nothing but replay them, times their time."""

import functools
import statistics
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import torch

from lowtune.profiles.telemetry.card import Card, NoTelemetry
from lowtune.profiles.timing import Replay

# The start of a reading, in which clocks and sensors settle, is not counted.
SETTLING_SHARE, LEAST_SETTLING_SECONDS = 0.25, 0.1
# Work is queued this far ahead, so that a pause of the host does not idle the GPU.
AHEAD_SECONDS = 0.025
FEWEST_QUEUED, MOST_QUEUED = 2, 128
# Restoring that takes less of the time than this is assumed to draw what the launches draw.
NEGLIGIBLE_SHARE = 0.05
RESTORE_READING_SECONDS = 1.0
POLL_SECONDS, SAMPLE_SECONDS = 0.002, 0.02
# NVML's counter moves about this often. One that stands still for ten times as long is stuck, as on some AMD cards.
STEP_SECONDS = 0.1
STUCK_SECONDS = 10 * STEP_SECONDS
# No busy GPU draws less, but a faulty counter may say so.
LEAST_WATTS = 5


@dataclass(frozen=True)
class Energy:
    """One launch, in a steady stream of them. The whole GPU counts, with what it draws when idle."""

    joules: float
    time_us: float

    @property
    def watts(self) -> float:
        return 1e6 * self.joules / self.time_us


class _Load(NamedTuple):
    """Means over rounds of restoring and then working."""

    watts: float
    work_seconds: float
    round_seconds: float


class _Span(NamedTuple):
    start: torch.cuda.Event
    end: torch.cuda.Event


class EnergyMeter:
    def __init__(self, card: Card, restore: Callable[[], None]) -> None:
        """`restore` puts back what the launches overwrite and then read. It must do the same work every time."""
        self._card, self._restore = card, restore

    def read(self, replay: Replay, seconds: float) -> Energy:
        """Takes about that long. Raises `NoTelemetry` if the GPU reports neither energy nor power."""
        load = self._sustain(replay.run, seconds)
        between = load.round_seconds - load.work_seconds
        watts_between = self._restoring_watts if between > NEGLIGIBLE_SHARE * load.round_seconds else load.watts
        joules = load.watts * load.round_seconds - watts_between * between
        if joules <= 0:
            # The launches are lost in the noise of a far longer restoring.
            joules = load.watts * load.work_seconds
        return Energy(joules / replay.count, 1e6 * load.work_seconds / replay.count)

    @functools.cached_property
    def _restoring_watts(self) -> float:
        """The counter is too slow to leave restoring out, so that is read alone and taken off."""
        return self._sustain(lambda: None, RESTORE_READING_SECONDS).watts

    def _sustain(self, work: Callable[[], None], seconds: float) -> _Load:
        settling = max(LEAST_SETTLING_SECONDS, SETTLING_SHARE * seconds)
        settled_at = time.perf_counter() + settling
        first, second = self._enqueue(work), self._enqueue(work)
        queue = deque([self._enqueue(work)])
        second.end.synchronize()
        round_seconds = _seconds(first.end, second.end)
        depth = min(MOST_QUEUED, FEWEST_QUEUED + int(AHEAD_SECONDS / max(round_seconds, 1e-6)))

        def advance() -> _Span:
            while len(queue) < depth:
                queue.append(self._enqueue(work))
            queue[0].end.synchronize()
            return queue.popleft()

        last = advance()
        while time.perf_counter() < settled_at:
            last = advance()
        counted_from, works = last.end, list[float]()
        # A query can take milliseconds, so another thread waits for it while this one feeds the GPU.
        with ThreadPoolExecutor(1) as pool:
            watts = pool.submit(mean_watts, self._card, max(seconds - settling, settling, 2 * round_seconds))
            while not (works and watts.done()):
                last = advance()
                works.append(_seconds(*last))
        torch.cuda.synchronize()
        return _Load(watts.result(), statistics.fmean(works), _seconds(counted_from, last.end) / len(works))

    def _enqueue(self, work: Callable[[], None]) -> _Span:
        span = _Span(*(torch.cuda.Event(enable_timing=True) for _ in range(2)))  # type: ignore[no-untyped-call]
        self._restore()
        span.start.record()
        work()
        span.end.record()
        return span


def _seconds(start: torch.cuda.Event, end: torch.cuda.Event) -> float:
    return float(start.elapsed_time(end)) / 1000


class _Step(NamedTuple):
    joules: float
    seconds: float


def mean_watts(card: Card, seconds: float) -> float:
    """Blocks for about that long. The load must be steady throughout."""
    watts = _counted_watts(card, seconds)
    return watts if watts is not None and watts >= LEAST_WATTS else _sampled_watts(card, seconds)


def _counted_watts(card: Card, seconds: float) -> float | None:
    """From step to step. Two readings at arbitrary moments would be off by up to a whole step."""
    if (first := _next_step(card)) is None:
        return None
    time.sleep(max(seconds - STEP_SECONDS / 2, seconds / 2))
    if (last := _next_step(card)) is None:
        return None
    return (last.joules - first.joules) / (last.seconds - first.seconds)


def _next_step(card: Card) -> _Step | None:
    """It lies between the last poll that gave the old value and the first that gives a new one."""
    old, old_at = card.joules(), time.perf_counter()
    deadline = old_at + STUCK_SECONDS
    while old is not None and old_at < deadline:
        time.sleep(POLL_SECONDS)
        new, new_at = card.joules(), time.perf_counter()
        if new is not None and new != old:
            return _Step(new, (old_at + new_at) / 2)
        old, old_at = new, new_at
    return None


def _sampled_watts(card: Card, seconds: float) -> float:
    samples = []
    deadline = time.perf_counter() + seconds
    while watts := card.watts():
        samples.append(watts)
        if time.perf_counter() >= deadline:
            return statistics.fmean(samples)
        time.sleep(SAMPLE_SECONDS)
    raise NoTelemetry(
        "this GPU reports neither energy nor power, as is common in a virtual machine; "
        "tune for time, or use a whole card"
    )
