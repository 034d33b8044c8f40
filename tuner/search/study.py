"""The Optuna study, asked for candidates and told their costs."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages.journal import JournalStorage

from lowtune.launch.settings import Plain
from lowtune.search.config import SearchConfig
from lowtune.search.guide import Guide
from lowtune.search.journal import Journal
from lowtune.search.repair import Repairer
from lowtune.search.space import Space

# A failure is told as a bad cost: Optuna's samplers learn nothing from a trial in the FAIL state.
PENALTY = 100.0
# After this many proposals in a row that were all tried before, the space counts as used up.
MAX_REPEATS = 30


@dataclass(frozen=True)
class Proposal:
    trial: optuna.Trial
    point: dict[str, Plain]
    changes: dict[str, Plain]


class Study:
    """A cost is a candidate's time, or estimate, as a share of the baseline's."""

    def __init__(self, space: Space, config: SearchConfig, journal: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._repairer, self._journal = space, Repairer(space), Journal(journal)
        self._guide = Guide(space, config.seed) if config.sampler == "guided" else None
        self._distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in space.dimensions.items()
        }
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            self._study = optuna.create_study(
                storage=JournalStorage(self._journal),
                sampler=optuna.samplers.RandomSampler(config.seed)
                if config.sampler == "random"
                else optuna.samplers.TPESampler(seed=config.seed, multivariate=True, constant_liar=True),
            )
        self._queued = [] if self._guide else [space.start, *(space.start | seed for seed in space.seeds)]
        # The baseline has been costed before the study begins.
        self._costs: dict[str, float | None] = {repr([]): 1.0}

    def ask(self) -> Proposal | None:
        """A candidate that has not been proposed before; None if none can be found."""
        for _ in range(MAX_REPEATS):
            chosen = self._queued.pop(0) if self._queued else self._guide.propose() if self._guide else None
            if chosen:
                self._study.enqueue_trial(chosen)
            trial = self._study.ask(self._distributions)
            proposal = Proposal(trial, trial.params, self._space.changes(trial.params))
            key = repr(sorted(proposal.changes.items()))
            if not self._space.permits(proposal.point):
                self.tell(proposal, None)
                self._queued += filter(None, [self._repairer.repaired(proposal.point)])
            elif key not in self._costs:
                self._costs[key] = None
                return proposal
            elif self._costs[key] is not None:
                self.tell(proposal, self._costs[key])
            else:
                self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return None

    def recall(self, point: dict[str, Plain], cost: float | None) -> None:
        """Takes in a trial of an interrupted search."""
        if self._guide:
            self._guide.adopt(point)
        self._study.enqueue_trial(point)
        self.tell(Proposal(self._study.ask(self._distributions), point, self._space.changes(point)), cost)

    def tell(self, proposal: Proposal, cost: float | None) -> None:
        """None stands for a candidate that failed."""
        cost = PENALTY if cost is None else min(cost, PENALTY)
        self._costs[repr(sorted(proposal.changes.items()))] = cost
        self._study.tell(proposal.trial, cost)
        self._journal.flush()
        if self._guide:
            self._guide.learn(proposal.point, cost)
