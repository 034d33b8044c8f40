"""A card's mean power over a short span, from an energy counter that moves only now and then."""

import statistics
import time
from typing import NamedTuple

from lowtune.profiles.telemetry.card import Card, NoTelemetry

POLL_SECONDS, SAMPLE_SECONDS = 0.002, 0.02
# NVML's counter moves about this often. One that stands still for ten times as long is stuck, as on some AMD cards.
STEP_SECONDS = 0.1
STUCK_SECONDS = 10 * STEP_SECONDS
# No busy GPU draws less, but a faulty counter may say so.
LEAST_WATTS = 5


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
