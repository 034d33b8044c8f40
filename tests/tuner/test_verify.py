"""`verify`, with real compiles and a scripted device worker in place of a GPU."""

import pytest
import yaml

from lowtune import InputError
from lowtune.cli import request, verifying
from lowtune.cli.tuning import tune
from lowtune.device.service import Baseline
from lowtune.launch.gpu import Gpu
from lowtune.presets.store import read_presets
from lowtune.search import tuning
from lowtune.workers.process import Failure
from support.cli import PROGRAMS, lowtune


class TwiceAsFast:
    baseline = Baseline(100.0, {})

    def __init__(self, worker, *_):
        self.worker = worker

    def submit(self, *_):
        self.worker.submit(float, 0.5, seconds=300)

    def result(self):
        return self.worker.result()

    def call(self, method, *_, **__):
        return [[100.0] * 30, [50.0] * 30] if method == "race" else None


@pytest.fixture
def verify(tmp_path, monkeypatch):
    lowtune("capture", "--out", "saved", PROGRAMS / "faulty.py", cwd=tmp_path)
    lowtune("tune", "--trials", 1, "saved", cwd=tmp_path)
    (path,) = tmp_path.glob("lowtune-out/*.yaml")
    monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("Scripted GPU", "sm90"))
    monkeypatch.setattr(tuning, "Device", TwiceAsFast)

    def with_knobs(knobs, **match):
        preset = yaml.safe_load(path.read_text())
        preset["entries"][0]["knobs"] = knobs
        preset["entries"][0]["match"] |= match
        path.write_text(yaml.dump(preset))
        assert verifying.verify(path, request.Request.parse([str(tmp_path / "saved")], None), as_json=False) == 0
        return next(preset for preset in read_presets(path.parent) if preset.gpu).entries[0]

    return with_knobs


def test_a_shortlist_for_one_argument_becomes_a_measured_entry(verify):
    entry = verify({"Load_Cache.x": "cg"})
    assert (entry.knobs, entry.evidence.kind, entry.evidence.speedup) == ({"load_cache.X": "cg"}, "measured", 2)


def test_an_entry_is_not_verified_without_its_own_knob(verify):
    with pytest.raises(InputError, match="LOWTUNE_KNOBS"):
        verify({"mine": 1}, custom_knobs={"mine": "0123abcd"})


def test_trials_outlive_a_failed_final_comparison(verify, tmp_path, monkeypatch, capsys):
    asked = request.Request.parse([str(tmp_path / "saved")], None, trials=3, time=300, workers=1)
    with monkeypatch.context() as patch:
        patch.setattr(
            TwiceAsFast, "call", lambda _, method, *a, **k: Failure("timeout", "") if method == "race" else None
        )
        assert tune(asked, tmp_path / "out", as_json=False) == 1
    assert "2 trials are kept" in capsys.readouterr().out
    monkeypatch.setattr(
        TwiceAsFast,
        "call",
        lambda _, method, field=(), *a, **k: [[9.0] * 30] * len(field) if method == "race" else None,
    )
    assert tune(asked, tmp_path / "out", as_json=False) == 0
    assert "resuming after 2 trials" in capsys.readouterr().err
