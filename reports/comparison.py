"""Pairs the launches of two runs."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from lowtune.profiles.runs import LaunchResult, Run, Side


@dataclass(frozen=True)
class Pair:
    first: LaunchResult
    second: LaunchResult

    @property
    def speedup(self) -> float | None:
        """Of the second run's best over the first's. Scores are shares of different baselines, and do not compare."""
        return _ratio(self.first.best_us, self.second.best_us)

    @property
    def shipped_speedup(self) -> float | None:
        return _ratio(self.first.baseline_us, self.second.baseline_us)


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    only_first: list[LaunchResult]
    only_second: list[LaunchResult]

    @property
    def speedup(self) -> float | None:
        """Over the pairs that have both times, each as often as the first program made it."""
        timed = [each for each in self.pairs if each.speedup]
        first = sum(each.first.count * (each.first.best_us or 0) for each in timed)
        return _ratio(first, sum(each.first.count * (each.second.best_us or 0) for each in timed))

    def data(self) -> dict[str, Any]:
        """For `--json`."""
        shown = {"kernel", "arguments", "evidence", "verdict", "baseline_us", "best_us", "speedup", "config"}

        def brief(launch: LaunchResult) -> dict[str, Any]:
            return launch.model_dump(mode="json", include=shown)

        pairs = [
            {"kernel": each.first.kernel, "speedup": each.speedup, "shipped_speedup": each.shipped_speedup}
            | {"first": brief(each.first), "second": brief(each.second)}
            for each in self.pairs
        ]
        return {
            "speedup": self.speedup,
            "pairs": pairs,
            "only_first": [*map(brief, self.only_first)],
            "only_second": [*map(brief, self.only_second)],
        }


def pair_launches(first: Run, second: Run) -> Pairing:
    """By kernel and arguments. Launches that share both are paired in the program's order."""
    waiting: dict[str, deque[LaunchResult]] = defaultdict(deque)
    for launch in second.launches:
        waiting[_identity(launch)].append(launch)
    pairs, only_first = [], []
    for launch in first.launches:
        if alike := waiting[_identity(launch)]:
            pairs.append(Pair(launch, alike.popleft()))
        else:
            only_first.append(launch)
    pairs.sort(key=lambda pair: pair.first.rank)
    return Pairing(pairs, only_first, [launch for alike in waiting.values() for launch in alike])


def chosen(result: LaunchResult) -> Side:
    """The binary that the run settled on."""
    return result.tuned if result.changes else result.stock


def _identity(launch: LaunchResult) -> str:
    return json.dumps([launch.kernel, launch.arguments], sort_keys=True)


def _ratio(first: float | None, second: float | None) -> float | None:
    return first / second if first and second else None
