"""How much each setting matters: by the winner's ablation, or where there is none, by a fit to the trials."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lowtune.profiles.records import Plain
from lowtune.profiles.runs import LaunchResult, Trial

MIN_TRIALS = 5
# The fit is cubic in this, and a value that was hardly tried says little.
MAX_VALUES = 400
# Just enough to share an effect evenly between values that were only ever tried together.
RIDGE = 0.01
# A loss counts as no more than the best gain, or than this. Else one hopeless value would hide all that helped.
LEAST_CAP = 1.1
REFITS = 30


@dataclass(frozen=True)
class Importance:
    setting: str
    share: float
    # The value with the lowest fitted cost, and that cost as a multiple of the cost as shipped.
    best_value: Plain
    best_factor: float


def ranking(result: LaunchResult) -> list[Importance]:
    """A fit could contradict a measured verdict, so it stands in only where no ablation is made."""
    if result.evidence != "measured":
        return importances(result.history)
    worth = [each for each in result.worth if each.factor and not each.is_dropped]
    gains = [max(0, math.log(each.factor or 1)) for each in worth]
    if len(worth) < 2 or not sum(gains):
        return []
    found = (
        Importance(each.setting, gain / sum(gains), each.value, math.exp(-gain))
        for each, gain in zip(worth, gains, strict=True)
    )
    return sorted(found, key=lambda each: -each.share)


def importances(history: list[Trial]) -> list[Importance]:
    """Fits log(cost) as a sum of one effect for each changed value. A setting's share is its part's variance."""
    trials = [trial for trial in history if trial.cost and 0 < trial.cost < np.inf]
    commonest = Counter(change for trial in trials for change in trial.changes.items()).most_common(MAX_VALUES)
    if len(trials) < MIN_TRIALS or not commonest:
        return []
    changes = [change for change, _ in commonest]
    column_of = {change: column for column, change in enumerate(changes)}
    design = np.zeros((len(trials), len(changes)))
    for row, trial in enumerate(trials):
        design[row, [column_of[change] for change in trial.changes.items() if change in column_of]] = 1
    costs = np.log([trial.cost or 1 for trial in trials])
    effects = _fitted(design, costs)

    columns_of = defaultdict(list)
    for (setting, _), column in column_of.items():
        columns_of[setting].append(column)
    variances = {name: float(np.var(design[:, columns] @ effects[columns])) for name, columns in columns_of.items()}
    if not (total := sum(variances.values())):
        return []
    found = []
    for setting, columns in columns_of.items():
        best = min(columns, key=lambda column: float(effects[column]))
        found.append(Importance(setting, variances[setting] / total, changes[best][1], float(np.exp(effects[best]))))
    return sorted(found, key=lambda each: -each.share)


def _fitted(design: NDArray[np.float64], costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Least squares, in which a cost above the cap says only that it is at least the cap."""
    cap = max(np.log(LEAST_CAP), abs(costs.min()))
    inverse = np.linalg.inv(design.T @ design + RIDGE * np.eye(design.shape[1]))
    effects: NDArray[np.float64] = np.zeros(design.shape[1])
    for _ in range(REFITS):
        effects = inverse @ (design.T @ np.minimum(costs, np.maximum(cap, design @ effects)))
    return effects
