"""What a search's failed trials say, taken together."""

from collections import defaultdict

from lowtune.reports.run import Rejection, Trial

# This many wrong candidates with one answer, and no change in common, cast doubt on the baseline.
QUORUM = 3


def rejections(history: list[Trial]) -> list[Rejection]:
    """By cause, commonest first, each with its worst trial."""
    groups: dict[str, list[Trial]] = defaultdict(list)
    for trial in (trial for trial in history if trial.status != "ok"):
        groups[trial.finding.cause if trial.finding else trial.status].append(trial)
    found = []
    for cause, trials in groups.items():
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
            )
        )
    return sorted(found, key=lambda rejection: -rejection.count)


def doubt_about_baseline(history: list[Trial]) -> str | None:
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in history:
        if trial.finding and trial.finding.witness:
            groups[trial.finding.argument, trial.finding.witness].append(trial)
    for (argument, _), trials in groups.items():
        if len(trials) >= QUORUM and not set.intersection(*(set(trial.changes.items()) for trial in trials)):
            return (
                f"{len(trials)} candidates agree with each other on {argument}, and not with the kernel as shipped. "
                "It may be the one that is wrong, or its tolerance too tight; check it with --reference"
            )
    return None
