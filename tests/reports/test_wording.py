import pytest

from lowtune.profiles.runs import Side
from lowtune.reports import wording
from support.runs import estimate, gain, roofline


@pytest.mark.parametrize(
    ("roof", "expected"),
    [
        (None, ""),
        (roofline(40), "At 50% of the memory limit (measured ceilings)"),
        (roofline(75.9), "At 94% of the memory limit (measured ceilings)"),
        (roofline(76), "At 95% of the memory limit: nothing left to gain (measured ceilings)"),
        (roofline(90), "At the memory limit: nothing left to gain (measured ceilings)"),
        (roofline(77, "data sheet"), "At 96% of the memory limit (data sheet ceilings)"),
        (roofline(40, is_complete=False), "At least 50% of the memory limit (measured ceilings)"),
    ],
)
def test_the_distance_to_the_limit(roof, expected):
    assert wording.limit(gain(roofline=roof)) == expected


def test_with_no_time_the_limit_is_a_floor():
    result = estimate(roofline=roofline(12.5, "data sheet", is_complete=False))
    assert wording.limit(result) == "The memory limit sets a floor of at least 12.50 us (data sheet ceilings)"


def test_a_gain_in_energy_may_cost_time():
    joules = {"stock": Side(joules=0.05), "tuned": Side(joules=0.04), "energy_interval": (1.2, 1.3)}
    result = gain(objective="energy", energy_gain=1.25, speedup=0.8, best_us=125, **joules)
    assert wording.headline(result) == (
        "1.25x less energy, 50.0 mJ -> 40.0 mJ (99% interval 1.20x to 1.30x); "
        "1.25x slower, 100.0 us -> 125.0 us, measured"
    )


def test_no_gain_in_energy():
    result = gain(objective="energy", verdict="no gain", stock=Side(joules=2e-4), reason="none took less")
    assert wording.headline(result) == "no gain in energy over 200.0 uJ and 100.0 us, measured: none took less"


def test_the_example_flag_names_a_tile_and_not_a_count_of_heads():
    (line,) = wording.constexprs(gain(tiles_left={"heads": 32, "BLOCK_Q": 4}))
    assert "heads=32, BLOCK_Q=4" in line and line.endswith("--space BLOCK_Q=2,4,8")
