"""`verify`, with real compiles and a scripted device worker in place of a GPU."""

import pytest
import yaml

from lowtune import InputError
from lowtune.device.requests import Measure
from lowtune.presets.store import read_presets
from lowtune.session import verifying
from lowtune.session.tuning import tune
from lowtune.workers.process import Failure
from support.cli import PROGRAMS, lowtune
from support.scripted import request, script_device, succeeds


@pytest.fixture
def verify(tmp_path, monkeypatch):
    lowtune("capture", "--out", "saved", PROGRAMS / "faulty.py", cwd=tmp_path)
    lowtune("tune", "--trials", 1, "saved", cwd=tmp_path)
    (path,) = tmp_path.glob("lowtune-out/*.yaml")
    script_device(monkeypatch, lambda _: 100.0, lambda settings: 0.5 if "load_cache.X" in settings else 1.0)

    def with_knobs(knobs, **match):
        preset = yaml.safe_load(path.read_text())
        preset["entries"][0]["knobs"] = knobs
        preset["entries"][0]["match"] |= match
        path.write_text(yaml.dump(preset))
        assert succeeds(verifying.verify(path, request([str(tmp_path / "saved")])))
        return next(preset for preset in read_presets(path.parent) if preset.gpu).entries[0]

    return with_knobs


def test_a_shortlist_for_one_argument_becomes_a_measured_entry(verify):
    entry = verify({"Load_Cache.x": "cg"})
    assert (entry.knobs, entry.evidence.kind, entry.evidence.speedup) == ({"load_cache.X": "cg"}, "measured", 2)


def test_an_entry_is_not_verified_without_its_own_knob(verify):
    with pytest.raises(InputError, match="LOWTUNE_KNOBS"):
        verify({"mine": 1}, custom_knobs={"mine": "0123abcd"})


def test_trials_outlive_a_failed_final_comparison(verify, tmp_path, monkeypatch, capsys):
    asked = request([str(tmp_path / "saved")], trials=3)
    with monkeypatch.context() as patch:
        failing = {Measure: Failure("timeout", "")}
        script_device(
            patch, lambda _: 100.0, lambda _: 0.5, answer=lambda asked: failing.get(type(asked), NotImplemented)
        )
        assert not succeeds(tune(asked, tmp_path / "out"))
    assert "2 trials are kept" in capsys.readouterr().out
    assert succeeds(tune(asked, tmp_path / "out"))
    assert "resuming after 2 trials" in capsys.readouterr().err


@pytest.mark.parametrize(("failure", "wins"), [("Y differs", False), (Failure("timeout", ""), True)])
def test_a_finalist_that_was_wrong_is_not_tried_again_after_an_interruption(
    verify, tmp_path, monkeypatch, failure, wins
):
    def share(settings):
        return {1: 0.5, 2: 0.8}.get(settings.get("num_warps"), 1)

    def fails_once(_, candidate, is_final):
        return failure if is_final and candidate.settings.get("num_warps") == 1 else None

    def interrupts(asked):
        return Failure("timeout", "") if isinstance(asked, Measure) else NotImplemented

    asked = request([str(tmp_path / "saved")], spaces=["num_warps=4,1,2"], trials=12)
    script_device(monkeypatch, lambda _: 100.0, share, fails_once, interrupts)
    assert not succeeds(tune(asked, tmp_path / "out"))
    script_device(monkeypatch, lambda _: 100.0, share)
    (result,) = tune(asked, tmp_path / "out").run.launches
    assert result.config["num_warps"] == (1 if wins else 2) and result.trials == 12
