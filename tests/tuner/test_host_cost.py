"""A knob that slows the host, on short and long launches: real compiles, with a scripted device in place of a GPU."""

import json

import pytest

from lowtune.cli import verifying
from lowtune.cli.request import Request
from lowtune.cli.tuning import tune
from lowtune.device.service import Baseline
from lowtune.launch.gpu import Gpu
from lowtune.lowering.knobs import KNOBS
from lowtune.presets.store import read_presets
from lowtune.search import tuning
from support.cli import EXAMPLES, lowtune_json

PROGRAM = f"""
import runpy, torch
multiply = runpy.run_path({str(EXAMPLES / "gemm.py")!r})["multiply"]
for rows in (512, 2048):
    multiply(torch.ones(rows, 256).half(), torch.ones(256, 256).half())
"""
OTHERS = [f"{name}=auto" for name in KNOBS if name != "tma"]


class TmaGains:
    def __init__(self, worker, subject, *_):
        self.worker, self.baseline = worker, Baseline(subject.shipped_call.arguments["M"] / 20, {})

    def share(self, settings):
        return 0.7 if settings.get("tma") == "on" else 1.0

    def submit(self, _, settings):
        self.worker.submit(float, self.share(settings), seconds=300)

    def result(self):
        return self.worker.result()

    def call(self, method, field=(), *_, **__):
        return [[self.baseline.time_us * self.share(each)] * 30 for each in field] if method == "race" else None


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "main.py").write_text(PROGRAM)
    for each in lowtune_json("capture", "--out", "saved", "main.py", cwd=folder):
        manifest = folder / each["folder"] / "capture.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"has_real_values": True}))
    return [str(folder / "saved")]


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("Scripted GPU", "sm90"))
    monkeypatch.setattr(tuning, "Device", TmaGains)


def tuned(saved, out, *sets):
    tiles = ["TILE_M=128", "TILE_N=128", "TILE_K=64"]
    assert (
        tune(Request.parse(saved, None, None, [*OTHERS, *tiles, *sets], trials=3, time=300, workers=1), out, False) == 0
    )
    return sizes_with_tma(out)


def sizes_with_tma(out):
    (preset,) = read_presets(out)
    return [entry.match.arguments["M"] for entry in preset.entries if entry.knobs.get("tma") == "on"]


def test_a_range_does_not_bring_it_to_a_short_launch(saved, tmp_path):
    assert tuned(saved, tmp_path) == [2048]


def test_where_the_user_named_it_a_range_has_it_and_verify_keeps_it(saved, tmp_path):
    assert tuned(saved, tmp_path, "tma=on") == ["512..2048"]
    assert verifying.verify(tmp_path, Request.parse(saved, None, workers=1), as_json=False) == 0
    assert sizes_with_tma(tmp_path) == ["512..2048"]
