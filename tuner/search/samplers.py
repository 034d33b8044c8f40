"""lowtune's own Optuna sampler, beside Optuna's."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from lowtune.search.guide import Guide
from lowtune.search.space import Space

# Marks a trial whose binary an earlier one had.
REPEAT = "repeat"


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {name: CategoricalDistribution(values) for name, values in space.dimensions.items()}


class GuidedSampler(BaseSampler):
    """It learns of each trial once, and never reads the study, so a late trial costs what an early one does."""

    def __init__(self, space: Space, seed: int) -> None:
        self.guide, self._distributions = Guide(space, seed), distributions(space)
        self._random = optuna.samplers.RandomSampler(seed)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self.guide.propose() or {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if values:
            self.guide.learn(trial.params, values[0], REPEAT in trial.user_attrs)


def make_sampler(name: str, space: Space, seed: int) -> BaseSampler:
    if name == "guided":
        return GuidedSampler(space, seed)
    if name == "tpe":
        return optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
    return optuna.samplers.GPSampler(seed=seed) if name == "gp" else optuna.samplers.RandomSampler(seed)
