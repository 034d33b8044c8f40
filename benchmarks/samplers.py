"""How many trials each sampler needs to come within 2% of the best of a recorded space. Needs no GPU.

python benchmarks/samplers.py [--seeds N] [--workers N] [SAMPLER ...]
"""

import argparse
import math
import statistics

import numpy as np

from lowtune.config import load_config
from lowtune.lowering.targets import find_target
from lowtune.profiles.recording import Recording, load_recording, recording_names
from lowtune.search.recorded import replayed_trials

NEAR = 1.02
# A Gaussian process takes seconds for each trial beyond this.
MOST_TRIALS = {"gp": 100}


def trials_needed(recording: Recording, sampler: str, seed: int, workers: int) -> float:
    goal = NEAR * min(row.cost for row in recording.rows if row.cost)
    budget = MOST_TRIALS.get(sampler, max(300, len(recording.rows)))
    config = load_config([], find_target(recording.arch), sampler=sampler, seed=seed, workers=workers, trials=budget)
    near = (trial.number for trial in replayed_trials(recording, config) if trial.cost and trial.cost <= goal)
    return next(near, math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samplers", nargs="*", default=["guided", "tpe", "gp", "random"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--workers", type=int, default=1, help="candidates under way at once")
    asked = parser.parse_args()
    print("Space", "Candidates", *(f"`{sampler}`" for sampler in asked.samplers), sep=" | ")
    for name in recording_names():
        recording, cells = load_recording(name), []
        # The others would hardly meet a candidate that a part of a space has.
        for sampler in (each for each in asked.samplers if recording.is_whole or each == "guided"):
            needed = [trials_needed(recording, sampler, seed, asked.workers) for seed in range(asked.seeds)]
            cells.append(f"{statistics.median(needed):g} ({np.quantile(needed, 0.9, method='inverted_cdf'):g})")
        print(f"`{name}`", len(recording.rows), *cells, sep=" | ", flush=True)
    print("Each cell has the median, and in brackets the most that 90% of the seeds need. Evidence: recorded.")


if __name__ == "__main__":
    main()
