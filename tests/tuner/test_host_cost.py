"""A knob that slows the host, on short and long launches: real compiles, with a scripted device in place of a GPU."""

import pytest

from lowtune.lowering.knobs import KNOBS
from lowtune.presets.store import read_presets
from lowtune.session import verifying
from lowtune.session.tuning import tune
from support.cli import EXAMPLES
from support.scripted import capture_as_if_run, request, script_device, succeeds

PROGRAM = f"""
import runpy, torch
multiply = runpy.run_path({str(EXAMPLES / "gemm.py")!r})["multiply"]
for rows in (512, 2048):
    multiply(torch.ones(rows, 256).half(), torch.ones(256, 256).half())
"""
OTHERS = [f"{name}=auto" for name in KNOBS if name != "tma"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return capture_as_if_run(tmp_path_factory.mktemp("host"), PROGRAM)


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    script_device(monkeypatch, lambda given: given["M"] / 20, lambda each: 0.7 if each.get("tma") == "on" else 1.0)


def tuned(saved, out, *sets):
    tiles = ["TILE_M=128", "TILE_N=128", "TILE_K=64"]
    assert succeeds(tune(request(saved, [*OTHERS, *tiles, *sets], trials=3), out))
    return sizes_with_tma(out)


def sizes_with_tma(out):
    (preset,) = read_presets(out)
    return [
        str(next(iter(entry.match.arguments.values())).shape[0])
        for entry in preset.entries
        if entry.knobs.get("tma") == "on"
    ]


def test_a_range_does_not_bring_it_to_a_short_launch(saved, tmp_path):
    (rows,) = tuned(saved, tmp_path)
    assert KNOBS["tma"].shortest_us * 20 < int(rows.partition("..")[0]) < 2048


def test_where_the_user_named_it_a_range_has_it_and_verify_keeps_it(saved, tmp_path):
    assert tuned(saved, tmp_path, "tma=on") == ["512..16384"]
    assert succeeds(verifying.verify(tmp_path, request(saved)))
    assert sizes_with_tma(tmp_path) == ["512..16384"]
