"""From trials to a verdict and a preset: real compiles, with a scripted device worker in place of a GPU."""

import random
from dataclasses import replace

import pytest

from lowtune.capture.store import find_captures
from lowtune.device.service import Baseline
from lowtune.launch.gpu import Gpu
from lowtune.lowering.targets import find_target
from lowtune.presets.store import read_preset, save_preset
from lowtune.search import tuning
from lowtune.search.config import load_config
from lowtune.search.space import Wishes, build_space
from lowtune.search.subject import Subject
from lowtune.workers.crew import Crew
from support.cli import PROGRAMS, lowtune

TARGET = find_target("h100")


@pytest.fixture(scope="module")
def tune(tmp_path_factory):
    home = tmp_path_factory.mktemp("verdict")
    lowtune("capture", "--out", "saved", PROGRAMS / "faulty.py", cwd=home)
    with Crew(1) as crew, pytest.MonkeyPatch.context() as patch:
        subject = Subject(find_captures(home / "saved")[0], TARGET, crew.compilers[0])
        space = replace(build_space(subject, Wishes()), dimensions={"num_warps": [4, 1, 2]})
        tuner = tuning.Tuner(crew, load_config([], TARGET, time=300), TARGET, Gpu("Scripted GPU", "sm90"))
        patch.setattr(crew, "start", lambda **_: None)

        def scripted(screened, raced, faults=None):
            """Each table gives the share of the baseline's time, by warp count."""
            noise = random.Random(0)
            answers = {
                "screen": lambda settings: screened[settings["num_warps"]],
                "neighbours": lambda: None,
                "recheck": lambda settings: (faults or {}).get(settings["num_warps"]),
                "race": lambda field, *_: [
                    [100 * raced[each.get("num_warps", 4)] * noise.gauss(1, 0.003) for _ in range(30)] for each in field
                ],
            }

            class Device:
                worker, baseline = crew.device, Baseline(100.0, {"Y": 1e-6})

                def __init__(self, *_):
                    pass

                def call(self, method, *args, **_):
                    return answers[method](*args)

                def submit(self, method, *args):
                    self.worker.submit(float, self.call(method, *args), seconds=300)

                def result(self):
                    return self.worker.result()

            patch.setattr(tuning, "Device", Device)
            result = tuner.tune(subject, space, tmp_path_factory.mktemp("study") / "log", lambda *_: None)
            return result, read_preset(save_preset(tuning.preset_for(subject, result, 4), home))

        yield scripted


def test_the_final_comparison_picks_the_winner_and_gives_the_figures(tune):
    result, preset = tune(screened={1: 0.5, 2: 0.9}, raced={4: 1, 1: 0.95, 2: 0.8})
    assert (result.verdict, result.config, result.trials) == ("gain", {"num_warps": 2}, 3)
    assert result.interval[0] < 1.25 < result.interval[1]
    (entry,) = preset.entries
    assert (entry.knobs, entry.match.grid, preset.gpu) == ({"num_warps": 2}, (256, 1, 1), "Scripted GPU")
    assert (entry.evidence.best_us, entry.evidence.tolerance) == (result.best_us, {"Y": 1e-6})


def test_a_gain_that_does_not_repeat_is_no_gain(tune):
    result, preset = tune(screened={1: 0.93, 2: 1.1}, raced={4: 1, 1: 0.99})
    assert (result.verdict, result.config, result.best_us) == ("no gain", {}, result.baseline_us)
    assert preset.entries[0].settings == {}


def test_a_finalist_that_fails_the_harder_check_cannot_win(tune):
    result, _ = tune(screened={1: 0.5, 2: 0.9}, raced={4: 1, 1: 0.5, 2: 0.9}, faults={1: "Y differs"})
    assert result.config == {"num_warps": 2}
    assert [trial.status for trial in result.history if trial.changes == {"num_warps": 1}] == ["wrong"]
