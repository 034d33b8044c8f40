"""Brings a launch's binary, space and measurements together for its diagnosis."""

import math
from collections.abc import Callable, Iterable, Sequence

from lowtune.evaluate.diagnostics import ANATOMY_SECONDS, jobs_with_contents
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Plain, Settings, is_named_as_tile
from lowtune.lowering.explain.activity import Activity
from lowtune.lowering.knobs.registry import all_knobs, find_knob
from lowtune.profiles.diagnosis.advice import Choices, nearby_sizes
from lowtune.profiles.diagnosis.case import Case
from lowtune.profiles.diagnosis.ranking import diagnose, promising_moves, unexamined
from lowtune.profiles.records import Counters, Diagnosed, Roofline
from lowtune.profiles.runs import Trial
from lowtune.search.space import Space
from lowtune.search.study import Study
from lowtune.workers.compiling import activity_job


def find_activity(task: TuningTask, changes: Settings) -> Activity | None:
    (job,) = jobs_with_contents(task, [changes])
    found = task.compiler.call(activity_job, job, seconds=ANATOMY_SECONDS)
    return found if isinstance(found, Activity) else None


def guiding(task: TuningTask, space: Space, study: Study, roofline: Roofline | None) -> Callable[[object], None]:
    """Sets the task's compiler examining the baseline. The function takes its answer, and tells the study of it."""
    (job,) = jobs_with_contents(task, [{}])
    task.compiler.submit(activity_job, job, seconds=ANATOMY_SECONDS)

    def guide(activity: object) -> None:
        if isinstance(activity, Activity):
            study.favour(promising_moves(Case(activity, roofline), choices_of(task, space, {})))

    return guide


def diagnosis(
    activity: Activity | None,
    choices: Choices,
    roofline: Roofline | None,
    time_us: float | None = None,
    counters: Counters | None = None,
) -> list[Diagnosed]:
    return diagnose(Case(activity, roofline, time_us, counters), choices) if activity else unexamined()


def choices_of(task: TuningTask, space: Space, changes: Settings, timed: Sequence[Trial] = ()) -> Choices:
    knobs = {name: knob for name, knob in all_knobs().items() if not (knob.lacking(task.target) or knob.unsupported())}
    # `--space` also takes a knob that the user has set, or that is searched only when named.
    offered: dict[str, Sequence[Plain]] = {
        name: values
        for name, values in task.survey.offers.items()
        if name in space.pinned or (name in knobs and all(knobs[name].withheld(each, task.target) for each in values))
    }
    offered |= {name: values for name, values in space.dimensions.items() if values[1:]}
    is_generated = task.manifest.is_generated
    numbers = [name for name in task.constexprs if type(task.current[name]) is int]
    tiles = [name for name in numbers if is_generated or task.looks_like_a_tile(name)]
    in_grid = [name for name in tiles if _moves_grid(task, changes, name)]
    # A width or a group's size looks like a tile too. And a grid that the host computed would not follow one.
    likely = [name for name in tiles if name in in_grid or (callable(task.launch.grid) and is_named_as_tile(name))]
    return Choices(
        current={**space.unchanged, **changes},
        offered=offered,
        refused={
            name: space.fixed[name]
            for name in knobs
            if name in space.fixed.keys() - space.pinned.keys() - offered.keys()
        },
        tried={change for trial in timed for change in trial.changes.items()},
        tiles=[name for name in tiles if name in offered],
        nameable=[] if is_generated else [name for name in likely if name not in offered],
        in_grid=in_grid,
        growth={
            (name, size): growth
            for name in in_grid
            for size in offered.get(name) or nearby_sizes(int(changes.get(name, task.current[name]) or 0), "fewer")
            if (growth := _growth(task, changes, {name: size}))
        },
        is_generated=is_generated,
    )


def _moves_grid(task: TuningTask, changes: Settings, name: str) -> bool:
    now = int(changes.get(name, task.current[name]) or 0)
    try:
        return len({task.call({**changes, name: size}).grid for size in (max(1, now // 2), 2 * now)}) > 1
    except Exception:
        # The user's grid, heuristics or hooks have no answer for these values.
        return False


def _growth(task: TuningTask, changes: Settings, more: Settings) -> float | None:
    try:
        return math.prod(task.call({**changes, **more}).grid) / math.prod(task.call(changes).grid)
    except Exception:
        return None


def glossary(task: TuningTask, names: Iterable[str]) -> dict[str, str]:
    """The first line of the docstring of each knob among these settings."""
    knobs = (find_knob(name) for name in names if name not in task.constexprs)
    return {knob.name: knob.summary for knob in knobs if knob and knob.summary and not knob.lacking(task.target)}
