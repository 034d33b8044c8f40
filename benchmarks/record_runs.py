"""Gathers the trials of real searches into a recording of a kernel's whole default space. Needs no GPU.

python benchmarks/record_runs.py OUT.json.xz CAPTURE RUN.json ...

Such a space has far too many candidates to time them all. The runs must have tuned the launch of this capture.
"""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

from lowtune.capture.store import Capture
from lowtune.config import Overrides
from lowtune.evaluate.task import TuningTask
from lowtune.lowering.targets import find_target
from lowtune.profiles.recording import Recording, Row
from lowtune.profiles.runs import Run
from lowtune.search.space import build_space
from lowtune.workers.pool import WorkerPool


def main() -> None:
    out, capture = Path(sys.argv[1]), Capture(Path(sys.argv[2]))
    runs = [Run.model_validate_json(Path(each).read_bytes()) for each in sys.argv[3:]]
    launch = capture.manifest.kernel, capture.manifest.match["arguments"]
    results = [each for run in runs for each in run.launches if (each.kernel, each.arguments) == launch]
    if len(results) != len(runs) or len({(each.gpu, run.triton) for each, run in zip(results, runs, strict=True)}) > 1:
        sys.exit("each run must have that launch, on one model of GPU and one Triton")
    with WorkerPool(1) as pool:
        space = build_space(TuningTask(capture, find_target(results[0].target), pool.compilers[0]), Overrides())
    found = defaultdict(list)
    for trial in (trial for result in results for trial in result.history):
        if all(value in space.dimensions.get(name, ()) for name, value in trial.changes.items()):
            found[tuple(space.point(trial.changes).values())].append(trial)
    rows = []
    for values, trials in found.items():
        costs = [trial.cost for trial in trials if trial.cost]
        cost, status = (round(statistics.median(costs), 4), "ok") if costs else (None, trials[0].status)
        rows.append(Row(values=[*values], status=status, cost=cost))
    Recording(
        kernel=launch[0],
        arguments=launch[1],
        gpu=results[0].gpu,
        arch=results[0].target,
        triton=runs[0].triton,
        baseline_us=statistics.median(result.baseline_us for result in results),
        dimensions=space.dimensions,
        seeds=space.seeds,
        joint_moves=space.joint_moves,
        proved=space.proved,
        rows=rows,
    ).save(out)
    print(f"{len(rows)} candidates in {len(space.dimensions)} dimensions")


if __name__ == "__main__":
    main()
