"""A candidate's constexprs are one of the author's configs, whole, or values that the user named."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.authored import provenance, whole_configs
from lowtune.launch.call import Launch
from lowtune.launch.wrappers import AutotuneLayer, HeuristicsLayer
from lowtune.lowering.knobs import KNOBS
from lowtune.presets.store import read_presets
from lowtune.profiles.runs import find_run, read_run
from lowtune.session import verifying
from lowtune.session.tuning import tune
from support.scripted import capture_as_if_run, request, script_device, succeeds

PROGRAM = """
import torch, triton, triton.language as tl

configs = [triton.Config({"BLOCK": 128, "STEPS": 4}, 1), triton.Config({"BLOCK": 512}, 2)]

@triton.autotune([*configs, triton.Config({"BLOCK": 256, "STEPS": 2}, 4)], key=[])
@triton.jit
def rotate(X, stride, PITCH: tl.constexpr, BLOCK: tl.constexpr, STEPS: tl.constexpr = 1):
    tl.assume(stride > 0)
    for step in tl.static_range(STEPS):
        at = tl.program_id(0) * PITCH + step * BLOCK + tl.arange(0, BLOCK)
        tl.store(X + at, tl.load(X + at + 1))

rotate[(4,)](torch.ones(8192), 0, 1024)
"""
ONLY_TILES = [f"{name}=auto" for name in KNOBS if name != "num_warps"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return capture_as_if_run(tmp_path_factory.mktemp("constexprs"), PROGRAM)


def tuned(saved, out, monkeypatch, spaces=None, **flags):
    script_device(
        monkeypatch, lambda _: 100.0, lambda settings: 128 / settings["BLOCK"] * 1024 / settings.get("PITCH", 1024)
    )
    asked = request(saved, ONLY_TILES, spaces, **flags)
    assert succeeds(tune(asked, out))
    return read_run(find_run(out)).launches[0]


@pytest.mark.parametrize("sampler", ["guided", "random"])
def test_configs_are_tried_whole_with_their_warps_where_threads_depend_on_each_other(
    saved, tmp_path, monkeypatch, sampler, capsys
):
    result = tuned(saved, tmp_path, monkeypatch, sampler=sampler)
    tried = [{"BLOCK": 128, "STEPS": 4, "num_warps": 1} | trial.changes for trial in result.history]
    assert sorted(tuple(each.values()) for each in tried) == [(128, 4, 1), (256, 2, 4), (512, 1, 2)]
    summary = capsys.readouterr().out
    assert "left alone: PITCH=1024" in summary and "--space PITCH=512,1024,2048" in summary
    assert "tl.assume at line 9 is false" in summary and "only the check" not in summary


def test_an_entry_records_what_was_named_and_verify_wants_that_record(saved, tmp_path, monkeypatch, capsys):
    result = tuned(saved, tmp_path, monkeypatch, ["PITCH=1024,2048"])
    assert result.named == {"PITCH": 2048} and "only the check stands behind" in capsys.readouterr().out
    asked = request(saved)
    assert succeeds(verifying.verify(tmp_path, asked))
    assert [each.named for each in read_presets(tmp_path)[0].entries if not each.match.has_ranges] == [["PITCH"]]
    (path,) = tmp_path.glob("*.yaml")
    path.write_text(path.read_text().replace("  named: [PITCH]\n", ""))
    assert not succeeds(verifying.verify(tmp_path, asked))
    assert "may be wrong" in capsys.readouterr().err


@triton.jit
def fill(X, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    tl.store(X + tl.arange(0, ROWS * COLUMNS), 0.0)


def test_each_autotuner_gives_one_config():
    rows, columns = ([{name: value} for value in (2, 4)] for name in ("ROWS", "COLUMNS"))
    layers = tuple(AutotuneLayer([*map(triton.Config, each)]) for each in (rows, columns))
    configs = whole_configs(Launch(fill, layers, {"X": torch.ones(16)}, (1,)), rows + columns)
    assert configs == [first | second for first, second in itertools.product(rows, columns)]


def test_an_option_stays_if_a_heuristic_computes_a_constexpr_from_it():
    layer = HeuristicsLayer({"COLUMNS": lambda given: 32 * given["num_warps"]})
    launch = Launch(fill, (layer,), {"X": torch.ones(512), "ROWS": 2, "num_warps": 2}, (1,))
    assert "heuristic" in provenance(launch, [{}], {"num_warps": 4}).refusal
    assert provenance(launch, [{}], {"maxnreg": 64}).authors == ({"num_warps": 2},)
