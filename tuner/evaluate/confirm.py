"""Picks the winner by fresh times, since the best of many noisy trials flatters itself, and weighs its changes."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from lowtune.config import SearchConfig
from lowtune.device.requests import Check
from lowtune.evaluate.admission import Rejected, compile_all, device_rejection, finding_of, is_fault, jobs_for
from lowtune.evaluate.device import Device, compare_timings
from lowtune.evaluate.diagnostics import begin_anatomies
from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Plain, Settings
from lowtune.lowering.errors import LowtuneError
from lowtune.profiles.comparison import Comparison
from lowtune.profiles.runs import Trial, Worth
from lowtune.workers.compiling import build_job
from lowtune.workers.pool import WorkerPool

# A change that gains less than this is worth nothing.
NOTHING = 0.005
# Dropping one change alters what the others are worth, so they are measured again, up to this often.
MAX_PASSES = 4
# Among finalists this close to the fastest, the one that changes least wins.
TIE = 0.005
# Finalists that fail their harder check are replaced, up to this multiple of their number.
MAX_RECHECKS = 3


@dataclass
class Ablation:
    task: TuningTask
    # What each setting is as shipped; those that the user has set; and whether the search may take some changes.
    unchanged: Settings
    pinned: Collection[str]
    permits: Callable[[Settings], bool]
    history: list[Trial]
    pool: WorkerPool
    device: Device
    config: SearchConfig
    # It is told of each trial that a later check has shown to be wrong, or to crash.
    on_fault: Callable[[Trial], None]

    def __post_init__(self) -> None:
        self.worth: dict[str, Worth] = {}
        self._known = {_key(trial.changes): trial.status == "ok" for trial in self.history}

    def prepare_for(self, finalists: list[Settings]) -> None:
        """Starts to compile what `trimmed` would ask for first, so that it is ready when their comparison ends."""
        self.begin_compiling(each for changes in finalists for each in self._reverted(changes).values())

    def begin_compiling(self, field: Iterable[Settings]) -> None:
        """Those that have not been tried, as far as workers are spare."""
        unknown = {_key(each): each for each in field if each and _key(each) not in self._known and self.permits(each)}
        self.pool.begin(build_job, jobs_for(self.task, unknown.values()), self.config.compile_timeout)

    def trimmed(self, changes: Settings) -> Settings:
        """Without the changes that are worth nothing. The result has passed a finalist's check."""
        for passes_left in reversed(range(MAX_PASSES)):
            if len(changes) < 2:
                break
            idle = self._weigh(changes)
            # Two changes may do one job, so that each alone can go, but not both.
            groups = dict.fromkeys([tuple(idle), *((name,) for name in idle)]) if idle and passes_left else {}
            options = [_without(changes, *names) for names in groups]
            simpler = next((each for each in options if each and self._can_replace(changes, each)), None)
            if simpler is None:
                break
            for name in changes.keys() - simpler.keys():
                self.worth[name].is_dropped = True
            changes = simpler
        return changes

    def listed(self, changes: Settings, final: Comparison) -> list[Worth]:
        """Dearest first. A lone change is worth the whole gain."""
        if len(changes) == 1:
            ((name, value),) = changes.items()
            self.worth[name] = self._worth(name, value, final.speedup, final.interval)
        return sorted(self.worth.values(), key=lambda each: (each.is_dropped, -(each.factor or math.inf)))

    def gain_alone(self, part: Settings) -> Comparison | None:
        """A part of the winner against the baseline, if it gains time and passes a finalist's check."""
        has_lost = any((trial.cost or 1) >= 1 and trial.changes == part for trial in self.history)
        if has_lost or self.config.objective != "time" or not self.permits(part):
            return None
        self._try([part])
        if not self._known[_key(part)]:
            return None
        brief = self.config.model_copy(update={"confirm_time": self.config.confirm_time / 4})
        try:
            (found,) = compare_timings(self.device, [self.task.candidate({}), self.task.candidate(part)], brief)
        except LowtuneError:
            # The winner stands without it.
            return None
        return found if found.is_gain(self.config.min_gain) and self.passes_as_finalist(part) else None

    def passes_as_finalist(self, changes: Settings) -> bool:
        """If not, its trial counts as failed too."""
        # The cache may have dropped its binary since its trial.
        outcome = self.device.call(Check(self.task.candidate(changes), is_final=True), self.config.compile_timeout)
        if outcome is None:
            return True
        rejected, self._known[_key(changes)] = device_rejection(outcome), False
        for trial in (trial for trial in self.history if trial.changes == changes):
            trial.status, trial.cost = rejected.status, None
            trial.message, trial.finding = str(rejected.message), finding_of(rejected.message)
            if is_fault(rejected):
                self.on_fault(trial)
        return False

    def _weigh(self, changes: Settings) -> list[str]:
        """The names that could go, the least worth first."""
        reverted = self._reverted(changes)
        self._try([*reverted.values()])
        working = [name for name, each in reverted.items() if self._known[_key(each)]]
        self.worth |= {name: self._worth(name, changes[name]) for name in reverted}
        field = [changes, *(reverted[name] for name in working)]
        factors = {}
        for name, found in zip(working, self._compared(field) if working else (), strict=True):
            low, high = found.interval
            factors[name] = 1 / found.speedup
            self.worth[name] = self._worth(name, changes[name], factors[name], (1 / high, 1 / low) if low else None)
        idle = [name for name, factor in factors.items() if factor < 1 + NOTHING and name not in self.pinned]
        return sorted(idle, key=factors.__getitem__)

    def _reverted(self, changes: Settings) -> dict[str, Settings]:
        return {name: _without(changes, name) for name in changes if self.permits(_without(changes, name))}

    def _can_replace(self, changes: Settings, simpler: Settings) -> bool:
        if not self.permits(simpler):
            return False
        # The next pass weighs its changes.
        self.begin_compiling([simpler, *self._reverted(simpler).values()])
        self._try([simpler])
        if not self._known[_key(simpler)]:
            return False
        if len(changes) - len(simpler) > 1 and self._compared([changes, simpler])[0].speedup * (1 + NOTHING) < 1:
            return False
        return self.passes_as_finalist(simpler)

    def _compared(self, field: list[Settings]) -> list[Comparison]:
        brief = self.config.model_copy(update={"confirm_time": self.config.confirm_time / 2})
        return compare_timings(self.device, [*map(self.task.candidate, field)], brief)

    def _try(self, candidates: list[Settings]) -> None:
        """Compiles and checks those that the search did not meet. It also brings the others back into the cache."""
        field = [changes for changes in candidates if self._known.get(_key(changes), True)]
        binaries = compile_all(self.task, [*map(self.task.candidate, field)], self.pool, self.config.compile_timeout)
        for changes, binary in zip(field, binaries, strict=True):
            self._known[_key(changes)] = not isinstance(binary, Rejected) and (
                _key(changes) in self._known or self.device.call(Check(self.task.candidate(changes))) is None
            )

    def _worth(
        self, name: str, value: Plain, factor: float | None = None, interval: tuple[float, float] | None = None
    ) -> Worth:
        return Worth(
            setting=name,
            value=value,
            shipped=self.unchanged[name],
            factor=factor and round(factor, 3),
            interval=interval and (round(interval[0], 3), round(interval[1], 3)),
        )


def _without(changes: Settings, *names: str) -> Settings:
    return {name: value for name, value in changes.items() if name not in names}


def _key(changes: Settings) -> str:
    return repr(sorted(changes.items()))


def confirm(ablation: Ablation, meanwhile: Callable[[Settings], None]) -> tuple[Trial | None, Comparison | None]:
    """The best candidate that passes every check, if any was faster in its trial, and its fresh comparison.

    A winner that seems to gain loses its idle changes before that comparison, and `meanwhile` is told the rest.
    """
    task, device, config = ablation.task, ablation.device, ablation.config
    contenders = _contenders(ablation.history)
    ablation.prepare_for([trial.changes for trial in contenders[: config.finalists]])
    passing = (
        trial for trial in contenders[: MAX_RECHECKS * config.finalists] if ablation.passes_as_finalist(trial.changes)
    )
    if not (finalists := [*itertools.islice(passing, config.finalists)]):
        return None, None
    # The search's last compilations have left more workers free by now.
    ablation.prepare_for([trial.changes for trial in finalists])
    winner, speedup = finalists[0], 1 / (finalists[0].cost or 1)
    if len(finalists) > 1:
        field = [task.candidate({}), *(task.candidate(trial.changes) for trial in finalists)]
        speedups = [comparison.speedup for comparison in compare_timings(device, field, config)]
        tied = [
            (trial, each) for trial, each in zip(finalists, speedups, strict=True) if each * (1 + TIE) >= max(speedups)
        ]
        winner, speedup = min(tied, key=lambda pair: (len(pair[0].changes), -pair[1]))
    if seems_a_gain := speedup > 1 + config.min_gain - TIE:
        winner = winner.model_copy(update={"changes": dict(ablation.trimmed(winner.changes))})
    begin_anatomies(task, [{}, winner.changes], ablation.pool)
    if seems_a_gain:
        meanwhile(winner.changes)
    (final,) = compare_timings(device, [task.candidate({}), task.candidate(winner.changes)], config, is_final=True)
    return winner, final


def _contenders(history: list[Trial]) -> list[Trial]:
    faster = sorted((trial for trial in history if (trial.cost or 1) < 1), key=lambda trial: trial.cost or 1)
    if not faster:
        return []
    near_best = [trial for trial in faster if (trial.cost or 1) <= (faster[0].cost or 1) * (1 + 2 * TIE)]
    simplest = min(near_best, key=lambda trial: len(trial.changes))
    return [simplest, *(trial for trial in faster if trial is not simplest)]
