"""Commands that a reader of the report can copy."""

import glob
import shlex
from collections.abc import Sequence

from lowtune.profiles.runs import LaunchResult, Run


def emitting(sides: Sequence[tuple[Run, LaunchResult, bool]], stage: str) -> list[str]:
    """For each side, one that prints this stage. A side is a launch, and whether its winner is meant."""
    return [_emitting(*side, stage) for side in sides]


def _emitting(run: Run, result: LaunchResult, is_tuned: bool, stage: str) -> str:
    # The author's autotuner may pick another config next time. Inductor's config has values that cannot be set.
    settings = {**({} if result.operators else result.config), **(result.changes if is_tuned else result.shipped)}
    sets = [f"{name}={value}" for name, value in settings.items() if value not in (None, "auto")]
    words = ["lowtune", "lower", "--emit", stage, "--target", result.target, "--kernel", glob.escape(result.kernel)]
    return f"{shlex.join([*words, *(word for each in sets for word in ('--set', each))])} {run.source}"
