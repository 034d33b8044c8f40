"""The diagnosis as the commands give it. The device is scripted, and the compiler real."""

import json
import re
import shlex

import pytest

from lowtune.cli.summary import print_outcome
from lowtune.lowering.explain.lowered import bare_ir
from lowtune.lowering.knobs import KNOBS
from lowtune.profiles.runs import find_run, read_run
from lowtune.reports.commands import emitting
from lowtune.session.tuning import tune
from support.cli import lowtune, lowtune_json
from support.scripted import capture_as_if_run, request, script_device
from support.slow import BENCHMARKS, SLOW

PROGRAM = """
import torch, triton, triton.language as tl

@triton.jit
def normalise(X, W, Y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x, w = tl.load(X + at), tl.load(W + at)
    tl.store(Y + at, (x - tl.sum(x * w) * w) * tl.sum(x * x))

x = torch.zeros(256, 8192)
normalise[(256,)](x, x + 1, x + 2, 8192, num_warps=1)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosing")
    capture_as_if_run(folder, PROGRAM)
    return folder


def test_lower_and_profile_give_it_with_no_gpu(home):
    (lowered,), (profiled,) = (lowtune_json(command, "saved", cwd=home) for command in ("lower", "profile"))
    first = lowered["diagnosis"][0]
    assert first.keys() == {"cause", "evidence", "source", "advice"} and profiled["diagnosis"] == lowered["diagnosis"]
    assert (first["cause"], first["source"]["line"]) == ("register spills", 7)
    assert "(estimated, not run):\n    1. register spills at main.py:7: a thread spills" in lowered["explanation"]
    assert "1. register spills at main.py:7" in lowtune("profile", "saved", cwd=home).stdout

    flags = shlex.split(re.search("`(--space num_warps=.*?)`", first["advice"])[1])
    (space,) = lowtune_json("knobs", *flags, "saved", cwd=home)
    warps = next(each["values"] for each in space["knobs"] if each["name"] == "num_warps")
    (cured,) = lowtune_json("lower", "--set", f"num_warps={max(warps)}", "saved", cwd=home)
    assert "register spills" not in [each["cause"] for each in cured["diagnosis"]]


def test_a_knob_that_is_searched_only_when_named_is_advised(tmp_path):
    (found,) = lowtune_json("lower", BENCHMARKS / "slow_kernels.py", "small_programs", cwd=tmp_path)
    assert found["diagnosis"][0]["advice"].startswith("Tune with `--space program_fusion=")


def tuned(home, monkeypatch, shares):
    script_device(monkeypatch, lambda _: 30.0, lambda given: shares.get(given["num_warps"], 1))
    source = request(
        [str(home / "saved")], [f"{name}=auto" for name in KNOBS if name != "num_warps"], ["num_warps=1,8"]
    )
    return tune(source, home / f"out{len(shares)}")


def test_a_tune_says_it_in_the_summary_the_json_and_the_report(home, monkeypatch, capsys):
    outcome = tuned(home, monkeypatch, {})
    print_outcome(outcome, as_json=True)
    printed = capsys.readouterr()
    (first, *_), report = json.loads(printed.out)[0]["diagnosis"], outcome.report.read_text()
    assert first["cause"] == "register spills" and "The search has tried `num_warps`" in first["advice"]
    assert "what holds it back:\n    1. register spills at main.py:7" in printed.err
    assert "<b>Register spills</b>" in report and "tl.load(W + at)</code>" in report


def test_it_is_about_the_winner_whose_settings_are_explained_and_can_be_lowered_again(home, monkeypatch):
    outcome = tuned(home, monkeypatch, {8: 0.5})
    run = read_run(find_run(home / "out1"))
    (result,) = run.launches
    assert result.diagnosis and "register spills" not in [each.cause for each in result.diagnosis]
    assert '<td colspan="5">Warps in a program.</td>' in outcome.report.read_text()
    commands = emitting([(run, result, False), (run, result, True)], "ttgir")
    for command, side in zip(commands, (result.stock, result.tuned), strict=True):
        assert bare_ir(lowtune(*shlex.split(command)[1:], cwd=home).stdout) == side.anatomy.ttgir


RAGGED = """
import torch, triton, triton.language as tl

@triton.jit
def sums(X, Lengths, Out):
    total = 0.0
    for done in range(0, tl.load(Lengths + tl.program_id(0)), 256):
        total += tl.sum(tl.load(X + tl.program_id(0) * 1024 + done + tl.arange(0, 256)))
    tl.store(Out + tl.program_id(0), total)

sums[(4096,)](torch.zeros(4096, 1024), torch.full((4096,), 512, dtype=torch.int32), torch.zeros(4096))
"""


def test_loops_are_counted_by_the_captured_lengths(tmp_path, monkeypatch):
    capture_as_if_run(tmp_path, RAGGED)
    (lowered,) = lowtune_json("lower", "saved", cwd=tmp_path)
    script_device(monkeypatch, lambda _: 30.0, lambda _: 1)
    tune(request([str(tmp_path / "saved")], trials=1), tmp_path / "out")
    (result,) = read_run(find_run(tmp_path / "out")).launches
    for causes in (lowered["diagnosis"], [each.model_dump() for each in result.diagnosis]):
        assert "(" not in next(each["evidence"] for each in causes if each["cause"] == "reductions")


def test_a_last_wave_is_advised_tiles_by_the_grids_that_they_give(tmp_path):
    (found,) = lowtune_json("lower", BENCHMARKS / "slow_kernels.py", "last_wave", cwd=tmp_path)
    advice = found["diagnosis"][0]["advice"]
    assert SLOW["last_wave"].advice in advice and "split_k=" not in advice
