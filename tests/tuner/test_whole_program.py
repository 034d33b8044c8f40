"""`lowtune compare`, and entries on launches that were never captured."""

import random
import runpy
import sys
import warnings

import pytest
import torch

import lowtune
from lowtune.launch.signature import Dimension
from lowtune.presets.store import read_presets
from lowtune.presets.usage import Tally
from lowtune.profiles.program_time import Aliases, ProgramTime, Span
from lowtune.profiles.runs import LaunchResult
from lowtune.reports import wording
from lowtune.session.comparing import least_speedup, summarised
from support.cli import PROGRAMS, lowtune_json
from support.cli import lowtune as command

PROGRAM = PROGRAMS / "any_length.py"


def run_of(norm_us, gap_us=0):
    """Ten steps of two kernels, then a long pause, then one more kernel."""
    spans, now = [], 0
    for name, time_us in [("norm", norm_us), ("matmul", 900)] * 10:
        spans.append(Span(now, now := now + round(1000 * time_us), name))
        now += 1000 * gap_us
    return ProgramTime.of([*spans, Span(now + 10**9, now + 10**9, "late")])


def test_an_autotuners_benchmarks_and_long_pauses_do_not_count():
    spans = [Span(0, 1000, "a"), Span(500, 3000, "b"), Span(4000, 5000, "a"), Span(10**9, 10**9 + 1000, "a")]
    found = ProgramTime.of([*spans, Span(2 * 10**9, 3 * 10**9, "a")], [Span(2 * 10**9 - 1, 3 * 10**9)])
    assert (found.us, found.launches, found.busy_us, found.idle_us) == ({"a": 3, "b": 2.5}, {"a": 3, "b": 1}, 5, 1)


def test_the_gain_is_of_all_kernels_and_a_gate_needs_the_whole_interval():
    tally = Tally([("norm", "float32[8..64]: num_warps=1", 9)], [("norm", "float32[99]: no entry", 1)])
    found = summarised([run_of(each) for each in (200, 210, 190, 200)], [run_of(100)] * 4, tally)
    assert found.speedup == pytest.approx(1.1, abs=1e-3) and found.interval == pytest.approx((1.087, 1.113), abs=1e-3)
    assert (found.covered, found.is_host_bound) == (0.9, False)
    assert vars(found.kernels[0]) == {
        "kernel": "norm",
        "baseline_us": 2000,
        "tuned_us": 1000,
        "served": 9,
        "unserved": {"float32[99]: no entry": 1},
    }
    assert [found.meets(least_speedup(each)) for each in (0.08, 1.08, 0.09, 1.09)] == [True, True, False, False]
    waiting = summarised([run_of(200)], [run_of(100, gap_us=500)], tally)
    assert waiting.is_host_bound and waiting.interval is None


def test_kernels_that_two_graphs_name_alike_are_compared_together():
    names = Aliases()
    for binary, kernel in [("poi_0", "cast"), ("poi_1", "add"), ("poi_2", "cast"), ("poi_0", "copy")]:
        names.add(binary, kernel)

    def run(*launches):
        return ProgramTime.of(Span(0, 1000 * time_us, names[binary]) for binary, time_us in launches)

    before, after = (
        run(("poi_0", 8), ("poi_0", 4), ("poi_2", 8), ("poi_1", 3)),
        run(("cast", 10), ("poi_0", 4), ("add", 2)),
    )
    found = summarised([before], [after], Tally([("cast", "", 2), ("add", "", 1)], []))
    rows = [(each.kernel, each.baseline_us, each.tuned_us, each.served) for each in found.kernels]
    assert rows == [("cast and copy", 20, 14, 2), ("add", 3, 2, 1)]


def test_the_summary_estimates_the_gain_of_the_whole_program():
    blank = {"kernel": "k", "arguments": {}, "target": "sm90", "gpu": None, "evidence": "measured", "verdict": "gain"}
    parts = [
        {"program_share": 0.1, "speedup": 2},
        {"program_share": 0.1, "expected_speedup": 2},
        {"program_share": 0.05},
    ]
    text = wording.outlook([LaunchResult(**blank, **each) for each in parts])
    assert "25.0% of all" in text and "estimated to be 1.11x faster" in text
    assert wording.outlook([LaunchResult(**blank)]) == ""


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["--rounds", 0, "--", "true"], 2, "--rounds"),
        (["--min-gain", "nan", "--", "true"], 2, "--min-gain"),
        (["--", "true"], 2, "launched a Triton kernel"),
        (["--", "false"], 1, "exit code 1, as shipped"),
    ],
)
def test_compare_says_why_it_has_no_figure(tmp_path, words, code, cause):
    assert cause in command("compare", "--presets", "liger", *words, cwd=tmp_path, code=code).stderr


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lengths")
    results = lowtune_json("tune", "--time", 3, PROGRAM, 0, 40, cwd=folder, gpu=True)
    assert sum(bool(each["history"]) for each in results) == 2 and 0.05 < sum(e["program_share"] for e in results) < 1
    return folder / "lowtune-out"


@pytest.mark.gpu
def test_the_program_gains_on_lengths_and_seeds_that_were_not_captured(tuned):
    words = "--presets", tuned, "--rounds", 1, "--", sys.executable, PROGRAM, 1, 200
    found = lowtune_json("compare", *words, cwd=tuned.parent, gpu=True)
    print(found)
    assert found["covered"] == 1 and [each["served"] for each in found["kernels"]] == [200, 200]
    assert all(each["baseline_us"] > 0 and each["tuned_us"] > 0 for each in found["kernels"])


def drawn(size, chance):
    if not isinstance(size, Dimension):
        return size
    low, high = -(-size.low // size.divisor), size.high // size.divisor
    return size.divisor * chance.choice(
        [low, high, low + 1, high - 1, *[round(low * (high / low) ** chance.random())] * 6]
    )


@pytest.mark.gpu
def test_a_thousand_launches_from_the_entries_domains_agree_with_stock(tuned):
    chance, cases = random.Random(0), []
    stock, ours = (runpy.run_path(str(PROGRAM)) for _ in range(2))
    shapes = [each.match.arguments["X"].shape for preset in read_presets(tuned) for each in preset.entries]
    whole = torch.randn(2**29 + 2**20, device="cuda")
    for _ in range(500):
        rows, width = (drawn(size, chance) for size in chance.choice(shapes))
        cases.append((rows, min(width, 1024), chance.choice([0, 1, 16, 2**31 - 1, 2**31, chance.getrandbits(40)])))
    # Outside every domain, and past 2 GiB.
    cases += [(1, 1024, 5), (0, 1024, 5), (7, 1, 5), (len(whole) // 1024, 1024, 5)]

    def results(program, rows, width, seed):
        x = whole[: rows * width].view(rows, width)
        return program["scaled"](x, seed), program["summed"](x)

    for kernel in (stock["noisy_scale"], stock["column_sums"]):
        # Its own `run` keeps presets out.
        kernel.run = kernel.run
    with lowtune.apply(tuned), warnings.catch_warnings(record=True, action="always") as missed:
        for number, case in enumerate(cases):
            (y, sums), (expected_y, expected_sums) = results(ours, *case), results(stock, *case)
            assert torch.equal(y, expected_y), case
            torch.testing.assert_close(sums, expected_sums, rtol=1e-4, atol=1e-3)
            assert number >= 500 or not any("may be wrong" in str(each.message) for each in missed)
