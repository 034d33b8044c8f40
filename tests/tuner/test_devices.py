"""Several cards: the real command and its real workers, on stand-in cards."""

import json
import os
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest
import torch

from lowtune.config import load_config
from lowtune.launch.gpu import chosen_gpus
from lowtune.lowering.errors import InputError
from lowtune.lowering.targets import find_target
from lowtune.search.checkpoint import _budget
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import Worker
from lowtune.workers.turns import take_turns, waiting
from support.cli import PROGRAMS, lowtune, lowtune_json
from support.stand_ins import benches

MI300X, TARGET = "AMD Instinct MI300X", find_target("h100")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    lowtune("capture", "--out", "saved", PROGRAMS / "faulty.py", cwd=folder)
    return folder / "saved"


def test_cards_share_the_trials_lose_none_and_confirm_on_one(saved, tmp_path):
    script = {"together": 2, "killed": 2, "crashes": 8, "full": 4}
    environment = benches.environment(tmp_path, ["Other", *[MI300X] * 4], **script) | {"HIP_VISIBLE_DEVICES": "3,0,1,4"}
    flags = "--devices", "0,2,3", *benches.searching("4,1,2,8")
    (result,) = lowtune_json("tune", *flags, saved, cwd=tmp_path, env=environment)
    assert benches.outcomes(result) == {4: 1.0, 1: 0.9, 2: 0.5, 8: "run_error"}
    screens, races = benches.events(tmp_path, "screen"), benches.events(tmp_path, "race")
    assert {each["card"] for each in screens} == {1, 3}
    assert Counter(each["warps"] for each in screens) == {1: 1, 2: 2, 8: 1}
    # The last race is that of the entry for other sizes, against its own baseline.
    judged = benches.events(tmp_path, "race", "recheck")
    last_race = max(place for place, each in enumerate(judged) if each["kind"] == "race")
    (card,) = {each["card"] for each in judged[:last_race]}
    assert all(each["warps"][0] == 4 for each in races) and races[0]["warps"] == races[1]["warps"]
    assert (result["gpu"], result["baseline_us"], result["speedup"]) == (MI300X, 100 * (1 + card), 2)
    assert ["the card is full" in notice for notice in result["notices"]] == [True]


def test_a_candidate_that_loses_every_worker_is_recorded(saved, tmp_path):
    environment = benches.environment(tmp_path, [MI300X], always_killed=2) | {"HIP_VISIBLE_DEVICES": "0"}
    (result,) = lowtune_json("tune", *benches.searching("4,2"), saved, cwd=tmp_path, env=environment)
    assert "it lost 3 workers" in result["history"][1]["message"]
    assert len(benches.events(tmp_path, "screen")) == 3


@pytest.mark.parametrize("what", ["baseline", 2])
def test_a_graph_that_aborts_costs_no_candidate(saved, tmp_path, what):
    environment = benches.environment(tmp_path, [MI300X], graph_aborts=what) | {"HIP_VISIBLE_DEVICES": "0"}
    (result,) = lowtune_json("tune", *benches.searching("4,2"), saved, cwd=tmp_path, env=environment)
    assert benches.outcomes(result) == {4: 1.0, 2: 0.5} and result["speedup"] == 2
    assert ["timed by events, since a HIP graph failed" in text for text in result["warnings"]] == [True]
    uses_graphs = [each["uses_graphs"] for each in benches.events(tmp_path, "timed")]
    assert uses_graphs[0] == (what != "baseline") and not any(uses_graphs[1:])


@pytest.mark.parametrize(("script", "tries"), [({"crashes": 2}, 1), ({"faults_when_timed": 2}, 2)], ids=str)
def test_a_candidates_own_fault_is_not_put_down_to_graphs(saved, tmp_path, script, tries):
    environment = benches.environment(tmp_path, [MI300X], **script) | {"HIP_VISIBLE_DEVICES": "0"}
    (result,) = lowtune_json("tune", *benches.searching("4,2"), saved, cwd=tmp_path, env=environment)
    assert benches.outcomes(result) == {4: 1.0, 2: "run_error"}
    assert len(benches.events(tmp_path, "screen")) == tries


def test_a_compile_worker_that_is_killed_loses_no_trial(saved, tmp_path):
    (tmp_path / "knob.py").write_text(
        "import os, pathlib, lowtune\n"
        "class Fate(lowtune.Knob):\n"
        "    name, values = 'fate', ('once', 'always')\n"
        "    def rewrite(self, text, value):\n"
        "        if value == 'always' or not pathlib.Path(value).exists():\n"
        "            pathlib.Path(value).touch()\n"
        "            os.kill(os.getpid(), 9)\n"
        "        raise ValueError('second try')\n"
    )
    (result,) = lowtune_json("tune", *benches.searching("4"), saved, cwd=tmp_path, env={"LOWTUNE_KNOBS": "knob.py"})
    messages = {trial["changes"]["fate"]: trial["message"] for trial in result["history"][1:]}
    assert "second try" in messages["once"] and "it lost 3 workers" in messages["always"]


def test_calls_go_on_after_idle_workers_were_killed():
    with WorkerPool(1) as pool:
        pool.compilers = [Worker({}, "os"), Worker({}, "os")]
        for worker in pool.compilers:
            os.kill(worker.call(os.getpid, seconds=60), signal.SIGTERM)
        assert pool.map(abs, [-1, -2, -3], 60) == [1, 2, 3]


def test_cards_of_two_models_are_refused(saved, tmp_path):
    environment = benches.environment(tmp_path, [MI300X, "Other"]) | {"HIP_VISIBLE_DEVICES": "0,1"}
    done = lowtune("tune", "--devices", "all", saved, cwd=tmp_path, env=environment, code=2)
    assert f"--devices 0 ({MI300X}) or --devices 1 (Other)" in done.stderr


def test_numbers_count_within_the_users_mask(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert chosen_gpus("all") == {0: {"CUDA_VISIBLE_DEVICES": "0"}, 1: {"CUDA_VISIBLE_DEVICES": "1"}}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc")
    assert chosen_gpus([1]) == {1: {"CUDA_VISIBLE_DEVICES": "GPU-abc"}}
    with pytest.raises(InputError, match="no GPU 5; choose from 0, 1, which count within CUDA_VISIBLE_DEVICES=5,"):
        chosen_gpus([5])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match="needs a GPU"):
        chosen_gpus("all")


@pytest.mark.parametrize(("written", "read"), [("All", "all"), ("0", [0]), ("0, 2", [0, 2]), ("[2, 1]", [2, 1])])
def test_the_key_is_no_part_of_a_checkpoint(tmp_path, written, read):
    (path := Path(tmp_path, "cards.yaml")).write_text(f"devices: {written}")
    config = load_config([str(path)], TARGET)
    assert config.devices == read and _budget(config) == _budget(load_config([], TARGET))


@pytest.mark.parametrize("written", ["", "-1", "0,0", "0,", "first"])
def test_a_bad_list_is_refused(written):
    with pytest.raises(InputError, match="devices"):
        load_config([], TARGET, devices=written)


@pytest.mark.gpu
@pytest.mark.parametrize("devices", ["0", "all"])
def test_real_cards_measure(tmp_path, devices):
    flags = "--devices", devices, "--trials", 4
    (result,) = lowtune_json("tune", *flags, PROGRAMS / "faulty.py", cwd=tmp_path, gpu=True)
    assert (result["evidence"], result["gpu"] is not None, result["baseline_us"] > 0) == ("measured", True, True)
    assert "ok" in {trial["status"] for trial in result["history"][1:]}


def test_different_kernels_go_to_different_gpus_at_once(tmp_path):
    source = (PROGRAMS / "faulty.py").read_text()
    (tmp_path / "three.py").write_text("".join(source.replace("halve", name) for name in ("one", "two", "three")))
    lowtune("capture", "--out", "saved", "three.py", cwd=tmp_path)
    for manifest in tmp_path.glob("saved/*/capture.json"):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"has_real_values": True}))
    environment = benches.environment(tmp_path, [MI300X] * 2, together=2) | {"HIP_VISIBLE_DEVICES": "0,1"}
    flags = "--devices", "all", *benches.searching("4,2")
    results = lowtune_json("tune", *flags, "saved", cwd=tmp_path, env=environment)
    assert [each["speedup"] for each in results] == [2] * 3 and {each["rank"] for each in results} == {1, 2, 3}
    assert {each["baseline_us"] for each in results} == {100, 200}
    assert len(benches.events(tmp_path, "screen")) == len([*tmp_path.glob("lowtune-out/*.yaml")]) == 3


def test_a_part_that_has_lost_its_gpus_inherits_anothers():
    with WorkerPool(1, [{}] * 3) as pool:
        first, second, third = pool.split(5)
        assert [part.compilers for part in (first, second, third)] == [[worker] for worker in pool.compilers]
        third.devices.clear()
        first.hand_over()
        assert third.devices == first.devices and second.parts == [second, third] and not third.is_stranded


def test_an_error_in_one_search_ends_the_others():
    steps, (begun, wake, ended) = [], (threading.Event() for _ in range(3))

    def failing():
        with waiting():
            begun.wait()
        raise ZeroDivisionError

    def patient():
        try:
            begun.set()
            with waiting():
                wake.wait()
            steps.append("went on")
        finally:
            ended.set()

    with pytest.raises(ZeroDivisionError):
        take_turns([patient, failing])
    wake.set()
    assert ended.wait(60) and not steps
