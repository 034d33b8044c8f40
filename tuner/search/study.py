"""The Optuna study, asked for candidates and told their costs."""

import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from lowtune.config import SearchConfig
from lowtune.launch.settings import Plain
from lowtune.profiles.runs import Trial
from lowtune.search.local_search import LocalSearch
from lowtune.search.space import Repairer, Space

# A failure is told as a bad cost: Optuna's samplers learn nothing from a trial in the FAIL state.
PENALTY = 100.0
# A Gaussian process would spend itself on fitting greater costs, and miss gains of a few percent.
GP_CEILING = 2.0
# After this many proposals in a row that were all tried before, the space counts as used up.
MAX_REPEATS = 30
# A model that proposes known points this often in a row gets a random one.
STUCK = 2
# Marks a trial whose binary an earlier one had.
REPEAT = "repeat"


@dataclass(frozen=True)
class Proposal:
    trial: optuna.Trial
    point: dict[str, Plain]
    changes: dict[str, Plain]


class Study:
    """A cost is a candidate's time, or estimate, as a share of the baseline's."""

    def __init__(self, space: Space, config: SearchConfig) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._repairer, self._distributions = space, Repairer(space), distributions(space)
        self._ceiling, self._random = GP_CEILING if config.sampler == "gp" else PENALTY, random.Random(config.seed)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = make_sampler(config.sampler, space, config.seed)
        self._study = optuna.create_study(sampler=sampler)
        self._local_search = sampler.local_search if isinstance(sampler, GuidedSampler) else None
        self._queued = [] if self._local_search else [space.start, *(space.start | seed for seed in space.seeds)]
        # The baseline has been costed before the study begins.
        self._costs: dict[str, float | None] = {repr([]): 1.0}

    def ask(self) -> Proposal | None:
        """A candidate that has not been proposed before; None if none can be found."""
        for attempt in range(MAX_REPEATS):
            if self._queued:
                self._study.enqueue_trial(self._queued.pop(0))
            elif attempt >= STUCK and not self._local_search:
                dimensions = self._space.dimensions.items()
                self._study.enqueue_trial({name: self._random.choice(values) for name, values in dimensions})
            trial = self._study.ask(self._distributions)
            point = trial.params
            proposal = Proposal(trial, point, self._space.changes(point))
            key = repr(sorted(proposal.changes.items()))
            if not self._space.permits(point):
                self.tell(proposal, None)
                self._queued += filter(None, [self._repairer.repaired(point)])
            elif key not in self._costs:
                self._costs[key] = None
                return proposal
            elif self._costs[key] is not None:
                self.tell(proposal, self._costs[key])
            else:
                self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return None

    def favour(self, moves: Sequence[tuple[str, Plain]]) -> None:
        """The guided sampler tries these early."""
        if self._local_search:
            self._local_search.favour(moves)

    def recall(self, point: dict[str, Plain], cost: float | None) -> None:
        """Takes in a trial of an interrupted search."""
        if self._local_search:
            self._local_search.adopt(point)
        self._study.enqueue_trial(point)
        self.tell(Proposal(self._study.ask(self._distributions), point, self._space.changes(point)), cost)

    def tell(self, proposal: Proposal, cost: float | None, is_repeat: bool = False) -> None:
        """None stands for a candidate that failed. A repeat compiled to a binary that was known."""
        if is_repeat:
            proposal.trial.set_user_attr(REPEAT, True)
        cost = self._ceiling if cost is None else min(cost, self._ceiling)
        self._costs[repr(sorted(proposal.changes.items()))] = cost
        self._study.tell(proposal.trial, cost)


def export_study(path: Path, space: Space, history: Sequence[Trial]) -> None:
    """Writes the trials as a journal, for Optuna's own tools. lowtune never reads it."""
    study, choices = optuna.create_study(storage=JournalStorage(JournalFileBackend(str(path)))), distributions(space)
    for trial in history:
        # The baseline may lie outside the values that the user named.
        if all(value in space.dimensions[name] for name, value in space.point(trial.changes).items()):
            study.add_trial(
                optuna.create_trial(
                    params=space.point(trial.changes), distributions=choices, value=trial.cost or PENALTY
                )
            )


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {name: CategoricalDistribution(values) for name, values in space.dimensions.items()}


class GuidedSampler(BaseSampler):
    """It learns of each trial once, and never reads the study, so a late trial costs what an early one does."""

    def __init__(self, space: Space, seed: int) -> None:
        self.local_search, self._distributions = LocalSearch(space, seed), distributions(space)
        self._random = optuna.samplers.RandomSampler(seed)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self.local_search.propose() or {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if values:
            self.local_search.learn(trial.params, values[0], REPEAT in trial.user_attrs)


def make_sampler(name: str, space: Space, seed: int) -> BaseSampler:
    if name == "guided":
        return GuidedSampler(space, seed)
    if name == "tpe":
        return optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
    return optuna.samplers.GPSampler(seed=seed) if name == "gp" else optuna.samplers.RandomSampler(seed)
