"""Fresh measurements of several candidates, in alternation, of whatever the search minimises."""

from collections.abc import Sequence
from typing import Any

from lowtune.device.instruments import SCREENING_SECONDS
from lowtune.launch.settings import Settings
from lowtune.profiles.comparison import Comparison, compare
from lowtune.search.config import SearchConfig
from lowtune.search.device import Device
from lowtune.search.subject import Subject, expect
from lowtune.workers.process import Failure

MIN_ROUNDS = 12
# Rounds, and seconds for a reading. The sign test needs 8 rounds for a 99% interval.
FINAL_READINGS, BRIEF_READINGS = (8, 0.7), (3, SCREENING_SECONDS)
# Another process may have held the GPU, or its memory, for a moment.
ATTEMPTS = 2


def timed_in_alternation(
    device: Device, field: Sequence[Settings], config: SearchConfig, extra_seconds: float = 0
) -> Any:
    """Each one's times in a race that takes half of `confirm_time`, or a `Failure`."""
    seconds = config.confirm_time / 2
    return device.call("race", field, seconds, MIN_ROUNDS, extra_seconds=5 * seconds + extra_seconds)


def race(
    subject: Subject, field: Sequence[Settings], device: Device, config: SearchConfig, is_final: bool = False
) -> list[Comparison]:
    """The others against the first of these changes. Where the objective is energy, joules stand for microseconds."""
    settings = [subject.settings(changes) for changes in field]
    for _ in range(ATTEMPTS):
        if config.objective == "energy":
            rounds, seconds = FINAL_READINGS if is_final else BRIEF_READINGS
            outcome = device.call("joules", settings, rounds, seconds, extra_seconds=2 * rounds * len(field))
        else:
            outcome = timed_in_alternation(device, settings, config)
        if not isinstance(outcome, Failure):
            break
    first, *others = expect(outcome, "the final comparison failed")
    return [compare(first, each) for each in others]
