import random

import pytest

from lowtune.profiles.comparison import compare, time_shares


def drifting_times(speedup, seed, rounds=40):
    """Both drift by 7% together, with 2% of noise and a disturbed round."""
    noise = random.Random(seed)
    drift = [100 * (1 + 0.07 * step / rounds) for step in range(rounds)]
    baseline, candidate = ([time / share * noise.gauss(1, 0.02) for time in drift] for share in (1, speedup))
    baseline[3] *= 5
    return baseline, candidate


def test_the_baseline_against_itself_is_no_gain():
    assert not any(compare(*drifting_times(1, seed)).is_gain(0.02) for seed in range(300))


def test_a_real_gain_is_found_and_the_interval_holds_it():
    comparisons = [compare(*drifting_times(1.1, seed)) for seed in range(300)]
    assert all(each.is_gain(0.02) for each in comparisons)
    assert sum(each.interval[0] <= 1.1 <= each.interval[1] for each in comparisons) >= 291
    assert comparisons[0].baseline_us / comparisons[0].candidate_us == pytest.approx(comparisons[0].speedup)


def test_too_few_rounds_prove_nothing():
    assert not compare([200] * 5, [100] * 5).is_gain(0.02)


def test_a_baseline_that_was_held_up_is_no_gain_but_one_that_drifted_counts():
    assert time_shares([660, 120, 100], [100, 120, 80], least_baseline=100) == [1, 1, 0.8]
