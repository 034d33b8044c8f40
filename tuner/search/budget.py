"""Where a search saves its effort: it ends early, and leaves out what could not gain."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from lowtune.config import SearchConfig
from lowtune.launch.settings import Settings
from lowtune.lowering.knob import AUTO
from lowtune.lowering.knobs.registry import find_knob
from lowtune.profiles.records import AT_LIMIT, Roofline
from lowtune.profiles.runs import Trial
from lowtune.search.local_search import NOISE
from lowtune.search.space import Space
from lowtune.workers.compiling import Binary

PATIENCE = 12
# In the recorded spaces, each of the 182 candidates that spilled more took at least 1.9 times the best one's time.
HEAVY_BYTES = 256
LOST = 1.5
# On an H100, such candidates took up to 120 times the baseline's time, and with it much of the budget.
HOPELESS_BYTES = 1024
# A search that could save this share of Triton's GPU time gets the whole budget, and none gets less than the part.
WORTHWHILE, LEAST_PART = 0.04, 0.4
# A compiled graph has many kernels, which are short and compile quickly.
GENERATED_PART = 0.6
# At a new size, a proved tile costs the host about what tensor descriptors do: a second grid, and its conditions.
PROVED_US = 40
TOO_SHORT = "under {} us, its cost on the host could outweigh its gain; name it with --space to search it"
STAGES = ("num_stages", "loop_stages")


@dataclass
class EarlyStop:
    """Says when a search has nothing left to find."""

    # The cost of a candidate that runs at the limit, or 0 where none is known.
    goal: float
    # Anywhere else, the search ends once this many timed trials in a row have gained nothing.
    patience: float
    # The author's configs and the neighbours' winners are tried in any case.
    least_trials: int
    # At the limit, it ends once this many trials in a row have gained nothing.
    limit_patience: int = PATIENCE
    is_reached: bool = False
    _best: float = 1.0
    _best_at: int = 0
    _timed_since: int = 0
    _seen: int = 0

    @classmethod
    def of(
        cls,
        config: SearchConfig,
        roofline: Roofline | None,
        baseline_us: float,
        least_trials: int,
        is_brief: bool = False,
    ) -> Self:
        """With `is_brief`, a baseline that is at the limit gets no trial."""
        is_wanted = config.stop_at_limit and config.objective == "time"
        goal = roofline.reached(baseline_us) / AT_LIMIT if is_wanted and roofline and roofline.is_bound else 0
        if is_brief and goal >= 1:
            return cls(goal, 0, 0, 0)
        return cls(goal, config.patience or math.inf, least_trials, PATIENCE)

    def __call__(self, history: list[Trial]) -> bool:
        for trial in history[self._seen :]:
            self._timed_since += bool(trial.number and trial.cost)
            if trial.cost and trial.cost < self._best * (1 - NOISE):
                self._best, self._best_at, self._timed_since = trial.cost, trial.number, 0
        self._seen = len(history)
        is_tried = len(history) > max(self._best_at + self.limit_patience, self.least_trials)
        self.is_reached = self._best <= self.goal and is_tried
        return self.is_reached or (self._timed_since >= self.patience and len(history) > self.least_trials)


def part_of_budget(share: float, roofline: Roofline | None, baseline_us: float) -> float:
    """By what there is to win: the launches' share of the time, times their distance from the limit."""
    distance = 1 - min(1, roofline.reached(baseline_us)) if roofline else 1
    return min(1, max(LEAST_PART, share * distance / WORTHWHILE))


def weighed(
    config: SearchConfig, share: float, roofline: Roofline | None, baseline_us: float, is_brief: bool
) -> SearchConfig:
    """The budget for one family."""
    part = part_of_budget(share, roofline, baseline_us) * (GENERATED_PART if is_brief else 1)
    confirm_time = config.confirm_time * (part if is_brief else 1)
    return config.model_copy(update={"time": config.time * part, "confirm_time": confirm_time})


def outspilled(binary: Binary, history: list[Trial]) -> str | None:
    """Why the binary is not worth timing. A kernel whose best binary spills too is judged from there."""
    if (spilled := binary.resources.spill_bytes) <= HEAVY_BYTES:
        return None
    timed = [(trial.cost, trial.spill_bytes or 0, trial.number) for trial in history if trial.cost]
    best, own, _ = min(timed)
    if spilled > max(HOPELESS_BYTES, 4 * own):
        return f"not timed: a thread spills {spilled} bytes"
    for cost, size, number in timed:
        if max(HEAVY_BYTES, 2 * own) < size <= spilled and cost > LOST * best:
            return f"not timed: a thread spills {spilled} bytes, and trial {number} lost heavily with {size}"
    return None


def outgrows(point: Settings, too_large: Settings) -> bool:
    """Whether its tiles and stages are all at least those of a point that did not fit."""

    def is_no_smaller(name: str) -> bool:
        own, other, knob = point[name], too_large[name], find_knob(name)
        if own == other or (knob and knob.keeps_shared_memory):
            return True
        return (knob is None or knob.name in STAGES) and type(own) is type(other) is int and own > other > 1

    return all(map(is_no_smaller, point))


def within_host_pace(space: Space, baseline_us: float, tried: set[str]) -> Space:
    """The user's names stay, as do those that an interrupted search has `tried`."""
    if space.proved and baseline_us < PROVED_US and tried.isdisjoint(space.proved):
        space = _without_proved_tiles(space)
    needed = {name: shortest_us({name: "on"}, space.named | tried) for name in space.dimensions}
    costly = {name for name in needed if baseline_us < needed[name]}
    return replace(
        space,
        dimensions=space.dimensions | {name: space.dimensions[name][:1] for name in costly},
        fixed=space.fixed | {name: TOO_SHORT.format(needed[name]) for name in sorted(costly)},
        seeds=[{name: value for name, value in each.items() if name not in costly} for each in space.seeds],
        joint_moves=[{name: value for name, value in each.items() if name not in costly} for each in space.joint_moves],
    )


def _without_proved_tiles(space: Space) -> Space:
    kept = {
        name: [
            value for value in space.dimensions[name] if any(each[name] == value for each in space.permitted_unproved)
        ]
        for name in space.proved
    }
    return replace(
        space,
        dimensions=space.dimensions | kept,
        fixed=space.fixed | {name: TOO_SHORT.format(PROVED_US) for name in kept if len(kept[name]) == 1},
        seeds=[each for each in space.seeds if all(each[name] in kept[name] for name in each.keys() & kept.keys())],
        permitted=space.permitted_unproved,
    )


def shortest_us(settings: Settings, named: Collection[str] = ()) -> int:
    """The shortest kernel that is worth what these settings cost the host, bar the `named` knobs. 0 for no cost."""
    kept = {name.partition(".")[0] for name in named}
    knobs = (find_knob(name) for name, value in settings.items() if value not in (AUTO, "off"))
    return max((knob.shortest_us for knob in knobs if knob and knob.name not in kept), default=0)
