"""Fits the estimate's weights to the recordings, and ranks each kernel with weights fitted to the others.

python benchmarks/calibrate_estimate.py
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from lowtune.lowering.targets import find_target
from lowtune.profiles.estimate import weighted_cost
from lowtune.profiles.recording import Row, load_recording, recording_names

# Rough guesses. A few kernels say little about some weights, so the fit is drawn towards these.
PRIOR = {"matrix": 8, "async_copy": 4, "global": 12, "spill": 24, "shuffle": 2, "shared": 3, "barrier": 8}
PRIOR |= {"latency": 4, "unpipelined": 0.5}
UNITS = find_target("h100").units


def disassembled(name: str) -> list[Row]:
    rows = [row for row in load_recording(name).rows if row.cost and any(row.resources.instructions.values())]
    return list({row.identity: row for row in rows}.values())


def estimates(rows: list[Row], log_weights: np.ndarray) -> np.ndarray:
    weights = dict(zip(PRIOR, np.exp(log_weights), strict=True))
    return np.array([weighted_cost(r.resources, math.ceil(r.programs / UNITS), r.iterations, weights) for r in rows])


def fit(kernels: Iterable[list[Row]]) -> np.ndarray:
    kernels, prior = list(kernels), np.log([*PRIOR.values()])

    def residuals(log_weights: np.ndarray) -> np.ndarray:
        errors = [np.log(estimates(rows, log_weights) / [row.cost for row in rows]) for rows in kernels]
        # The estimate has no unit, so each kernel has a scale of its own.
        return np.concatenate([*(each - np.median(each) for each in errors), log_weights - prior])

    return least_squares(residuals, prior, loss="soft_l1", f_scale=0.1).x


def main() -> None:
    kernels = {name: disassembled(name) for name in recording_names() if load_recording(name).is_whole}
    print("Left out | Binaries | Spearman's rank correlation")
    for name, rows in kernels.items():
        ranked = estimates(rows, fit(others for others in kernels.values() if others is not rows))
        print(f"`{name}` | {len(rows)} | {spearmanr(ranked, [row.cost for row in rows]).statistic:.2f}")
    print({name: round(math.exp(weight), 1) for name, weight in zip(PRIOR, fit(kernels.values()), strict=True)})


if __name__ == "__main__":
    main()
