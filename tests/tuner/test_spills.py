from types import SimpleNamespace

import pytest

from lowtune.profiles.runs import Trial
from lowtune.search.budget import outspilled


@pytest.mark.parametrize(
    ("timed", "spilled", "is_skipped"),
    [
        ([(1, 0)], 1000, False),
        ([(1, 0)], 1100, True),
        ([(1, 0), (3, 400)], 400, True),
        ([(1, 0), (3, 400)], 399, False),
        ([(1, 0), (3, 100)], 1000, False),
        ([(1, 0), (1.2, 400)], 1000, False),
        ([(1, 0), (None, 400)], 1000, False),
        ([(1, 1500), (3, 2000)], 2500, False),
        ([(1, 1500), (0.1, 0)], 2500, True),
    ],
)
def test_a_measured_loss_rules_out_heavier_spills_and_the_heaviest_need_none(timed, spilled, is_skipped):
    history = [Trial(number=0, seconds=0, changes={}, status="ok", cost=cost, spill_bytes=size) for cost, size in timed]
    assert bool(outspilled(SimpleNamespace(resources=SimpleNamespace(spill_bytes=spilled)), history)) == is_skipped
