"""Groups the trials that failed."""

import re
from collections import defaultdict

from lowtune.profiles.records import Plain
from lowtune.profiles.runs import Rejection, Trial


def rejections(history: list[Trial]) -> list[Rejection]:
    """Commonest first, each with its worst trial. Messages that differ only in their numbers have one cause."""
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in (trial for trial in history if trial.status != "ok"):
        kind = (trial.finding.cause, "") if trial.finding else (trial.status, re.sub(r"\b\d+", "", trial.message))
        groups[kind].append(trial)
    passed = {change for trial in history if trial.status == "ok" for change in trial.changes.items()}
    found = []
    for (cause, _), trials in groups.items():
        worst = max(
            trials, key=lambda each: (each.finding.error or 0, each.finding.elements or 0) if each.finding else (0, 0)
        )
        argument, error = (worst.finding.argument, worst.finding.error) if worst.finding else (None, None)
        found.append(
            Rejection(
                cause=cause,
                count=len(trials),
                worst_error=error,
                argument=argument,
                trial=worst.number,
                message=worst.message,
                shared=_shared(trials, passed),
            )
        )
    return sorted(found, key=lambda rejection: -rejection.count)


def _shared(trials: list[Trial], passed: set[tuple[str, Plain]]) -> dict[str, list[Plain]]:
    """Of the settings that all of them change, those whose values never passed; or else all that have one value."""
    names = [name for name in trials[0].changes if all(name in trial.changes for trial in trials)]
    values = {name: [*dict.fromkeys(trial.changes[name] for trial in trials)] for name in names}
    guilty = {name: each for name, each in values.items() if passed.isdisjoint((name, value) for value in each)}
    return guilty or {name: each for name, each in values.items() if len(each) == 1}
