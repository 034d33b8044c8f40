"""The final comparison. The best of many noisy trials flatters itself, so only fresh times are reported."""

from collections.abc import Sequence
from typing import Any

from lowtune.launch.settings import Settings
from lowtune.profiles.comparison import Comparison, compare
from lowtune.reports.run import Trial
from lowtune.search.config import SearchConfig
from lowtune.search.device import Device
from lowtune.search.loop import finding_of, rejection
from lowtune.search.subject import Subject, expect
from lowtune.workers.process import Failure

MIN_ROUNDS = 12
# Another process may have held the GPU, or its memory, for a moment.
RACE_ATTEMPTS = 2
# Among finalists this close to the fastest, the one that changes least wins.
TIE = 0.005
# Finalists that fail their harder check are replaced, up to this multiple of their number.
MAX_RECHECKS = 3


def confirm(
    subject: Subject, history: list[Trial], device: Device, config: SearchConfig
) -> tuple[Trial | None, Comparison | None]:
    """The best candidate that passes every check, if any was faster in its trial, and its fresh comparison."""
    finalists = _finalists(subject, history, device, config)
    if not finalists:
        return None, None

    def race(trials: list[Trial]) -> list[Comparison]:
        settings = [subject.settings(trial.changes) for trial in (history[0], *trials)]
        for _ in range(RACE_ATTEMPTS):
            outcome = timed_in_alternation(device, settings, config)
            if not isinstance(outcome, Failure):
                break
        baseline, *others = expect(outcome, "the final comparison failed")
        return [compare(baseline, times) for times in others]

    winner = finalists[0]
    if len(finalists) > 1:
        speedups = [comparison.speedup for comparison in race(finalists)]
        tied = [
            (trial, each) for trial, each in zip(finalists, speedups, strict=True) if each * (1 + TIE) >= max(speedups)
        ]
        winner = min(tied, key=lambda pair: (len(pair[0].changes), -pair[1]))[0]
    return winner, race([winner])[0]


def timed_in_alternation(
    device: Device, field: Sequence[Settings], config: SearchConfig, extra_seconds: float = 0
) -> Any:
    """Each one's times in a race that takes half of `confirm_time`, or a `Failure`."""
    seconds = config.confirm_time / 2
    return device.call("race", field, seconds, MIN_ROUNDS, extra_seconds=5 * seconds + extra_seconds)


def _finalists(subject: Subject, history: list[Trial], device: Device, config: SearchConfig) -> list[Trial]:
    faster = sorted((trial for trial in history if (trial.cost or 1) < 1), key=lambda trial: trial.cost or 1)
    if not faster:
        return []
    near_best = [trial for trial in faster if (trial.cost or 1) <= (faster[0].cost or 1) * (1 + 2 * TIE)]
    simplest = min(near_best, key=lambda trial: len(trial.changes))
    queue = [simplest, *(trial for trial in faster if trial is not simplest)]
    passed: list[Trial] = []
    for trial in queue[: MAX_RECHECKS * config.finalists]:
        if len(passed) == config.finalists:
            break
        # The cache may have dropped its binary since its trial.
        outcome = device.call("recheck", subject.settings(trial.changes), extra_seconds=config.compile_timeout)
        if outcome is None:
            passed.append(trial)
        else:
            trial.status, message = rejection(outcome)
            trial.message, trial.finding, trial.cost = str(message), finding_of(message), None
    return passed
