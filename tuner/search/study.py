"""The Optuna study, asked for candidates and told their costs."""

import random
import warnings
from dataclasses import dataclass
from pathlib import Path

import optuna

from lowtune.launch.settings import Plain
from lowtune.search.config import SearchConfig
from lowtune.search.journal import Journal
from lowtune.search.repair import Repairer
from lowtune.search.samplers import REPEAT, GuidedSampler, distributions, make_sampler
from lowtune.search.space import Space

# A failure is told as a bad cost: Optuna's samplers learn nothing from a trial in the FAIL state.
PENALTY = 100.0
# A Gaussian process would spend itself on fitting greater costs, and miss gains of a few percent.
GP_CEILING = 2.0
# After this many proposals in a row that were all tried before, the space counts as used up.
MAX_REPEATS = 30
# A model that proposes known points this often in a row gets a random one.
STUCK = 2


@dataclass(frozen=True)
class Proposal:
    trial: optuna.Trial
    point: dict[str, Plain]
    changes: dict[str, Plain]


class Study:
    """A cost is a candidate's time, or estimate, as a share of the baseline's."""

    def __init__(self, space: Space, config: SearchConfig, journal: Path | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._repairer, self._distributions = space, Repairer(space), distributions(space)
        self._journal = Journal(journal) if journal else None
        self._ceiling, self._random = GP_CEILING if config.sampler == "gp" else PENALTY, random.Random(config.seed)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = make_sampler(config.sampler, space, config.seed)
        self._study = optuna.create_study(sampler=sampler)
        self._guide = sampler.guide if isinstance(sampler, GuidedSampler) else None
        self._queued = [] if self._guide else [space.start, *(space.start | seed for seed in space.seeds)]
        # The baseline has been costed before the study begins.
        self._costs: dict[str, float | None] = {repr([]): 1.0}

    def ask(self) -> Proposal | None:
        """A candidate that has not been proposed before; None if none can be found."""
        for attempt in range(MAX_REPEATS):
            if self._queued:
                self._study.enqueue_trial(self._queued.pop(0))
            elif attempt >= STUCK and not self._guide:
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

    def recall(self, point: dict[str, Plain], cost: float | None) -> None:
        """Takes in a trial of an interrupted search."""
        if self._guide:
            self._guide.adopt(point)
        self._study.enqueue_trial(point)
        self.tell(Proposal(self._study.ask(self._distributions), point, self._space.changes(point)), cost)

    def tell(self, proposal: Proposal, cost: float | None, is_repeat: bool = False) -> None:
        """None stands for a candidate that failed. A repeat compiled to a binary that was known."""
        if is_repeat:
            proposal.trial.set_user_attr(REPEAT, True)
        cost = self._ceiling if cost is None else min(cost, self._ceiling)
        self._costs[repr(sorted(proposal.changes.items()))] = cost
        trial = self._study.tell(proposal.trial, cost)
        if self._journal:
            self._journal.add(trial)
