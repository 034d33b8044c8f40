"""Searches over the shipped recordings."""

import math
import re

import pytest
from scipy.stats import spearmanr

from lowtune.config import load_config
from lowtune.lowering.targets import find_target
from lowtune.profiles.estimate import WEIGHTS, weighted_cost
from lowtune.profiles.recording import load_recording, recording_names
from lowtune.search.recorded import replayed_trials
from support.cli import lowtune, lowtune_json

H100 = find_target("h100")
WHOLE = [name for name in recording_names() if load_recording(name).is_whole]


def test_four_whole_spaces_are_shipped():
    recordings = [*map(load_recording, WHOLE)]
    assert len(recordings) >= 4
    for each in recordings:
        assert len({tuple(row.values) for row in each.rows}) == math.prod(map(len, each.dimensions.values())) >= 500
        assert all((row.status == "ok") == (row.cost is not None) for row in each.rows)


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("workers", [1, 16])
def test_the_default_search_comes_within_2_percent_in_60_trials(name, workers):
    recording = load_recording(name)
    trials = list(replayed_trials(recording, load_config([], H100, trials=60, workers=workers)))
    assert len(trials) == len({frozenset(trial.changes.items()) for trial in trials}) == 60
    assert min(trial.cost for trial in trials if trial.cost) <= 1.02 * min(row.cost or 9 for row in recording.rows)


@pytest.mark.parametrize("name", sorted({*recording_names()} - {*WHOLE}))
def test_the_default_search_comes_near_the_best_of_a_real_space_and_gives_no_time_that_was_not_recorded(name):
    recording = load_recording(name)
    trials = list(replayed_trials(recording, load_config([], H100, trials=150, workers=16)))
    costs = {row.cost for row in recording.rows}
    assert len(recording.dimensions) >= 20 and {trial.cost for trial in trials} <= costs | {None}
    assert any("no time" in trial.message for trial in trials)
    assert min(trial.cost for trial in trials if trial.cost) <= 1.03 * min(filter(None, costs))


@pytest.mark.parametrize("name", WHOLE)
def test_the_estimate_ranks_recorded_binaries(name):
    rows = [row for row in load_recording(name).rows if row.cost and any(row.resources.instructions.values())]
    costs = [weighted_cost(row.resources, -(-row.programs // H100.units), row.iterations, WEIGHTS) for row in rows]
    assert spearmanr(costs, [row.cost for row in rows]).statistic > 0.5


def test_a_replay_is_labelled_and_writes_no_preset(tmp_path):
    (tmp_path / "gp.yaml").write_text("sampler: GP")
    (result,) = lowtune_json("replay", "GEMM", "--trials", 14, "--config", "gp.yaml", "--out", "out", cwd=tmp_path)
    assert (result["evidence"], result["trials"], result["interval"]) == ("recorded", 14, None)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["report.html", "trials.csv"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert 'class="badge recorded"' in page and 'class="badge measured"' not in page and "lowtune run" not in page
    assert "fresh, longer comparison" not in page


def test_an_unknown_recording_gets_the_list(tmp_path):
    assert (
        "choose from block_fp8, experts, gemm, int4_gemm" in lowtune("replay", "../gemm", cwd=tmp_path, code=2).stderr
    )


def test_the_help_names_every_recording(tmp_path):
    assert {*recording_names()} <= {*re.findall(r"\w+", lowtune("replay", "--help", cwd=tmp_path).stdout)}


def test_a_real_runs_report_is_not_replaced(tmp_path):
    (tmp_path / "runs").mkdir()
    assert "real run" in lowtune("replay", "gemm", "--out", ".", cwd=tmp_path, code=2).stderr
