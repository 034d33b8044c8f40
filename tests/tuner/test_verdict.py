"""From trials to a verdict and a preset: real compiles, with a scripted device worker in place of a GPU."""

import math
import random
from dataclasses import replace

import pytest

from lowtune.capture.store import find_captures
from lowtune.cli.summary import described
from lowtune.config import Overrides, load_config
from lowtune.device.bench import Screened
from lowtune.device.requests import FindRoofline, Measure, Screen
from lowtune.evaluate.confirm import Ablation
from lowtune.evaluate.diagnostics import counting_work
from lowtune.evaluate.task import TuningTask
from lowtune.launch.gpu import Gpu
from lowtune.lowering.targets import find_target
from lowtune.presets.store import read_preset, stored_winners, update_preset
from lowtune.profiles.roofline import roofline
from lowtune.profiles.runs import Trial
from lowtune.reports import wording
from lowtune.search import budget
from lowtune.search.checkpoint import Checkpoint
from lowtune.search.space import build_space
from lowtune.session.entries import preset_for
from lowtune.session.tuner import Tuner
from lowtune.workers.pool import WorkerPool
from support.cli import PROGRAMS, lowtune
from support.scripted import script_device

TARGET = find_target("h100")
WARPS = {"num_warps": [4, 1, 2]}


def by_warps(shares):
    return lambda settings: shares[settings.get("num_warps", 4)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdict")
    lowtune("capture", "--out", "saved", PROGRAMS / "faulty.py", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def tune(home):
    with WorkerPool(1) as pool, pytest.MonkeyPatch.context() as patch:
        task = TuningTask(find_captures(home / "saved")[0], TARGET, pool.compilers[0])
        patch.setattr(pool, "start", lambda **_: None)

        def scripted(screened, confirmed=None, fault=lambda _: None, dimensions=WARPS, **more):
            """`screened`, `confirmed` and `joules` give a candidate's share of the baseline's figure."""
            noise, joules = random.Random(0), more.pop("joules", None)
            floor_us, no_telemetry = more.pop("floor_us", 1), more.pop("no_telemetry", None)

            def rounds(share, scale, field):
                return [[scale * share(each) * noise.gauss(1, 0.002) for _ in range(30)] for each in field]

            def answer(request):
                match request:
                    case Screen((settings, _), is_for_energy=True):
                        return Screened(joules(settings), screened(settings))
                    case Measure(field, is_for_energy=is_for_energy):
                        share, scale = (joules, 0.05) if is_for_energy else (confirmed or screened, 100)
                        return rounds(share, scale, [each.settings for each in field])
                    case FindRoofline(work):
                        return roofline(work, 1e6 * (work.bytes_read + work.bytes_written) / floor_us, {}, "measured")
                return NotImplemented

            def final_fault(_, candidate, is_final):
                return fault(candidate.settings) if is_final else None

            script_device(patch, lambda _: 100.0, screened, final_fault, answer, no_telemetry=no_telemetry)
            space = replace(build_space(task, Overrides()), dimensions=dimensions)
            tuner = Tuner(pool, load_config([], TARGET, time=300, **more), TARGET, Gpu("Scripted GPU", "sm90"))
            result = tuner.tune(task, space, lambda *_: None, checkpoint := Checkpoint.private())
            checkpoint.discard()
            return result, read_preset(update_preset(preset_for(task, space, result, 4), home, bool))

        yield scripted


def test_the_final_comparison_picks_the_winner_and_gives_the_figures(tune):
    result, preset = tune(by_warps({1: 0.5, 2: 0.9}), by_warps({4: 1, 1: 0.95, 2: 0.8}))
    assert (result.verdict, result.config, result.trials) == ("gain", {"num_warps": 2}, 3)
    assert result.interval[0] < 1.25 < result.interval[1]
    (entry,) = preset.entries
    assert (entry.knobs, entry.match.grid, preset.gpu) == ({"num_warps": 2}, (256, 1, 1), "Scripted GPU")
    assert (entry.evidence.best_us, entry.evidence.tolerance) == (result.best_us, {"Y": 1e-6})
    assert [(each.setting, each.factor) for each in result.worth] == [("num_warps", result.speedup)]
    assert result.stock.anatomy != result.tuned.anatomy is not None


def test_a_gain_that_does_not_repeat_is_no_gain(tune):
    result, preset = tune(by_warps({1: 0.93, 2: 1.1}), by_warps({4: 1, 1: 0.99}))
    assert (result.verdict, result.config, result.best_us) == ("no gain", {}, result.baseline_us)
    assert preset.entries[0].settings == {}


def test_a_finalist_that_fails_the_harder_check_cannot_win(tune):
    result, _ = tune(by_warps({4: 1, 1: 0.5, 2: 0.9}), fault=by_warps({1: "Y differs", 2: None}))
    assert result.config == {"num_warps": 2}
    assert [trial.status for trial in result.history if trial.changes == {"num_warps": 1}] == ["wrong"]


THREE = {"num_warps": [4, 2], "load_cache": ["auto", "cg"], "vector_width": ["auto", 32]}


def product_of(factors):
    return lambda settings: math.prod(factors.get(change, 1) for change in settings.items())


# The cache policy looks like a gain only in its brief trials.
LUCKY = product_of({("num_warps", 2): 0.8, ("load_cache", "cg"): 0.9, ("vector_width", 32): 0.9})
REAL = product_of({("num_warps", 2): 0.8, ("vector_width", 32): 0.9})


def test_a_change_that_is_worth_nothing_leaves_the_preset(tune):
    result, preset = tune(LUCKY, REAL, dimensions=THREE, finalists=1)
    assert preset.entries[0].knobs == {"num_warps": 2, "vector_width": 32}
    assert [(each.setting, round(each.factor, 2), each.is_dropped) for each in result.worth] == [
        ("num_warps", 1.25, False),
        ("vector_width", 1.11, False),
        ("load_cache", 1.0, True),
    ]


def test_a_change_stays_if_the_rest_is_wrong_without_it(tune):
    def fault(settings):
        return None if "load_cache" in settings else "Y differs"

    result, preset = tune(LUCKY, REAL, fault, THREE, finalists=1)
    assert preset.entries[0].knobs == {"num_warps": 2, "vector_width": 32, "load_cache": "cg"}
    assert [trial.changes for trial in result.history if trial.status == "wrong"] == [
        {"num_warps": 2, "vector_width": 32}
    ]


def test_a_change_that_must_stay_keeps_no_other_idle_one(tune):
    def fault(settings):
        return None if "load_cache" in settings else "Y differs"

    real = product_of({("num_warps", 2): 0.8, ("load_cache", "cg"): 1.02})
    _, preset = tune(LUCKY, real, fault, THREE, finalists=1)
    assert preset.entries[0].knobs == {"num_warps": 2, "load_cache": "cg"}


def test_a_verdict_just_short_of_the_limit_says_why_the_search_stopped(tune, monkeypatch):
    monkeypatch.setattr(budget, "PATIENCE", 2)
    result, _ = tune(by_warps({4: 1, 2: 0.8}), by_warps({4: 1, 2: 0.82}), dimensions=THREE, floor_us=77)
    assert result.stopped_at_limit and not wording.is_at_limit(result)
    assert wording.early_stop(result).endswith("its brief trials reached 95% of the limit")


@pytest.mark.parametrize(
    ("floor_us", "stop_at_limit", "has_stopped"), [(96, True, True), (90, True, False), (96, False, False)]
)
def test_the_search_stops_at_the_memory_limit(tune, monkeypatch, floor_us, stop_at_limit, has_stopped):
    monkeypatch.setattr(budget, "PATIENCE", 2)
    result, _ = tune(lambda _: 1.0, dimensions=THREE, floor_us=floor_us, stop_at_limit=stop_at_limit)
    assert result.stopped_at_limit == has_stopped == (result.trials < 8)
    assert wording.limit(result).startswith(f"At {floor_us}% of the memory limit")
    assert ("nothing left to gain" in wording.limit(result)) == (floor_us == 96)


@pytest.mark.parametrize(("patience", "trials"), [(3, 4), (None, 8)])
def test_the_search_ends_when_its_patience_does(tune, patience, trials):
    result, _ = tune(lambda _: 1.0, dimensions=THREE, patience=patience)
    # One more may have been on the GPU by then.
    assert trials <= result.trials <= trials + 1 and not result.stopped_at_limit


def test_a_gain_renews_the_patience_and_failures_do_not_spend_it():
    def ends_after(*costs):
        finish = budget.EarlyStop(goal=0, patience=2, least_trials=0)
        history = [Trial(number=n, seconds=0, changes={}, status="ok", cost=cost) for n, cost in enumerate([1, *costs])]
        return next((count for count in range(1, len(history)) if finish(history[: count + 1])), None)

    assert ends_after(1.2, 0.995, 0.5) == 2
    assert ends_after(1.2, 0.9, 1.0, None, None, 0.9) == 6


def test_a_budget_of_the_users_own_is_spent(tmp_path):
    (tmp_path / "both.yaml").write_text("Time: 30\npatience: 7")
    (tmp_path / "seed.yaml").write_text("seed: 1")
    assert load_config([str(tmp_path / "seed.yaml")], TARGET, trials=None).patience == 80
    assert load_config([str(tmp_path / "both.yaml")], TARGET).patience == 7
    assert load_config([str(tmp_path / "both.yaml"), "quick"], TARGET, time=60).patience == 7
    (tmp_path / "whole.yaml").write_text("stop_at_limit: off")
    assert load_config([str(tmp_path / "whole.yaml")], TARGET).patience is None
    assert load_config(["thorough"], TARGET).patience is load_config([], TARGET, trials=50).patience is None


def test_the_most_frugal_candidate_wins_for_energy_though_it_is_slower(tune):
    times, joules = by_warps({4: 1, 1: 1.25, 2: 0.5}), by_warps({4: 1, 1: 0.8, 2: 0.9})
    result, preset = tune(times, joules=joules, objective="Energy")
    assert (result.config, round(result.speedup, 2), round(result.energy_gain, 2)) == ({"num_warps": 1}, 0.8, 1.25)
    assert (result.stock.joules, result.tuned.joules) == pytest.approx((0.05, 0.04), rel=0.01)
    assert {(trial.cost, trial.time) for trial in result.history[1:]} == {(0.8, 1.25), (0.9, 0.5)}
    assert (preset.entries[0].evidence.objective, preset.entries[0].evidence.energy_gain) == (
        "energy",
        result.energy_gain,
    )


def test_with_no_telemetry_tuning_goes_on_for_time(tune):
    result, _ = tune(by_warps({4: 1, 1: 1.25, 2: 0.5}), objective="energy", no_telemetry="install NVML")
    assert (result.objective, result.config, result.notices[0]) == ("time", {"num_warps": 2}, "install NVML")


def test_a_later_run_finds_the_measured_winners_of_a_folder(tune, home):
    result, _ = tune(by_warps({4: 1, 1: 0.5, 2: 0.9}))
    (home / f"{result.kernel}-broken.yaml").write_text("entries: [")
    assert stored_winners(home, result.kernel) == [{"num_warps": 1}]
    assert stored_winners(home, "another") == []


def test_work_is_counted_although_its_worker_is_killed(home):
    with WorkerPool(1) as pool:
        task = TuningTask(find_captures(home / "saved")[0], TARGET, pool.compilers[0])
        expected = counting_work(task)()
        task.compiler._process.kill()
        assert expected.bytes_written and counting_work(task)() == expected


def test_naming_a_setting_leaves_the_first_task_as_it_was(home):
    with WorkerPool(1) as pool:
        task = TuningTask(find_captures(home / "saved")[0], TARGET, pool.compilers[0])
    assert (task.naming(["BLOCK"]).named, task.named) == ({"BLOCK"}, set())
    # Work that was begun ahead is found by its job.
    assert task.job({"num_warps": 2}) == task.job({"num_warps": 2})
    with pytest.raises(AttributeError):
        task.named = {"BLOCK"}


TWO = {"num_warps": [4, 2], "vector_width": ["auto", 32]}


def test_an_edit_has_its_own_time_and_names_what_it_leaves_out(tune):
    result, _ = tune(REAL, dimensions=TWO)
    assert (round(result.speedup, 2), round(result.edited.speedup, 2)) == (1.39, 1.25)
    text = "\n".join(described(result))
    assert "or edit the source: 1.25x faster" in text and "without vector_width=32" in text
    assert "halve[grid](...), in place of any earlier value: num_warps=2" in text
    assert "safe only if, at every launch, no thread reads" in text


@pytest.mark.parametrize("in_its_trial", [1.19, 0.95])
def test_an_edit_that_does_not_gain_alone_is_not_shown(tune, in_its_trial):
    def shares(alone):
        return lambda settings: {(2, 32): 0.9, (2, "auto"): alone}.get(
            (settings.get("num_warps", 4), settings.get("vector_width", "auto")), 1
        )

    result, _ = tune(shares(in_its_trial), shares(1.19), dimensions=TWO)
    assert (len(result.changes), result.edits, result.edited) == (2, [], None)


def test_an_edit_that_is_the_whole_winner_has_the_verdicts_time(tune):
    result, _ = tune(by_warps({4: 1, 1: 0.5, 2: 0.9}))
    assert (result.edited.best_us, result.edited.left_out) == (result.best_us, {})


def test_what_follows_a_wait_for_the_gpu_is_begun_before_it(tune, monkeypatch):
    events = []
    monkeypatch.setattr(Ablation, "begin_compiling", lambda _, field: events.extend({*each} for each in field))
    monkeypatch.setattr("lowtune.evaluate.confirm.begin_anatomies", lambda *_: events.append("trimmed"))
    tune(LUCKY, REAL, lambda settings: events.append(("checked", len(settings))), THREE, finalists=1)
    winner, trimmed, done = (events.index(each) for each in (("checked", 3), ("checked", 2), "trimmed"))
    assert {"num_warps", "vector_width"} in events[:winner] and {"vector_width"} in events[winner:trimmed]
    # That is all which an edit can make.
    assert {"num_warps"} in events[done:]
