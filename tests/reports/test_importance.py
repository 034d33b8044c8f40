import pytest

from lowtune.profiles.runs import Trial, Worth
from lowtune.reports.importance import importances, ranking
from support.runs import estimate, gain, trials


def test_the_setting_that_moves_the_cost_comes_first():
    first, second = importances(trials(40))
    assert (first.setting, first.best_value, second.setting) == ("loop_stages", 3, "num_warps")
    assert first.share > 0.99 and first.best_factor == pytest.approx(0.8, abs=0.005)


def test_a_hopeless_value_does_not_hide_a_gain():
    hopeless = [Trial(number=n, seconds=9, changes={"maxnreg": 16}, status="ok", cost=30) for n in (40, 41)]
    assert importances([*trials(40), *hopeless])[0].setting == "loop_stages"


def test_too_few_trials_or_equal_ones_say_nothing():
    assert importances(trials(3)) == []
    assert importances([trial.model_copy(update={"cost": 1}) for trial in trials(20)]) == []


def test_a_measured_launch_is_ranked_by_its_ablation_whatever_its_trials_suggest():
    worth = [
        Worth(setting="num_warps", value=2, shipped=4, factor=1.21),
        Worth(setting="tma", value="on", shipped="auto", factor=1.1),
        Worth(setting="loop_stages", value=3, shipped="auto", factor=1.001, is_dropped=True),
    ]
    found = ranking(gain(history=trials(40), worth=worth))
    assert [(each.setting, round(each.share, 2)) for each in found] == [("num_warps", 0.67), ("tma", 0.33)]
    assert ranking(gain(history=trials(40), verdict="no gain", changes={})) == []
    assert ranking(estimate(history=trials(40)))[0].setting == "loop_stages"
