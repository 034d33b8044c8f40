"""What a whole program gains."""

from dataclasses import dataclass

from lowtune.profiles.runs import LaunchResult


@dataclass(frozen=True)
class Totals:
    """Over the launches that have a time, each as often as the program made it."""

    timed: int
    gains: int
    baseline_us: float
    saved_us: float
    # Of the launches that were tuned for energy.
    saved_joules: float | None
    evidence: list[str]

    @property
    def best_us(self) -> float:
        return self.baseline_us - self.saved_us

    @property
    def speedup(self) -> float | None:
        return self.baseline_us / self.best_us if self.baseline_us and self.best_us > 0 else None


def saved_us(result: LaunchResult) -> float | None:
    if result.baseline_us is None or result.best_us is None:
        return None
    return result.count * (result.baseline_us - result.best_us)


def by_time_saved(launches: list[LaunchResult]) -> list[LaunchResult]:
    """Those with no time follow, in the order of their tuning."""
    return sorted(launches, key=lambda each: (saved_us(each) is None, -(saved_us(each) or 0), each.rank))


def with_timed_shares(launches: list[LaunchResult]) -> list[LaunchResult]:
    """The timed launches divide their joint share by their own times, so that the two agree where both are shown.

    The program's events, from which the shares come, make a short launch seem longer.
    """
    shown = [each.model_copy() for each in launches]
    for field in ("share", "program_share"):
        timed = [each for each in shown if each.baseline_us and getattr(each, field)]
        weights = [each.count * (each.baseline_us or 0) for each in timed]
        joint = sum(getattr(each, field) for each in timed)
        for each, weight in zip(timed, weights, strict=True):
            setattr(each, field, joint * weight / (sum(weights) or 1))
    return shown


def totals(launches: list[LaunchResult]) -> Totals:
    timed = [each for each in launches if saved_us(each) is not None]
    gains = [each for each in timed if each.verdict == "gain"]
    joules = [
        each.count * (each.stock.joules - each.tuned.joules)
        for each in gains
        if each.objective == "energy" and each.stock.joules and each.tuned.joules
    ]
    return Totals(
        timed=len(timed),
        gains=len(gains),
        baseline_us=sum(each.count * (each.baseline_us or 0) for each in timed),
        saved_us=sum(saved_us(each) or 0 for each in timed),
        saved_joules=sum(joules) if joules else None,
        evidence=sorted({each.evidence for each in timed}),
    )
