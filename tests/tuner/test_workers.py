"""Real child processes that fail, crash and hang."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lowtune.evaluate.device import Device
from lowtune.workers.cache import KEPT_BINARIES, Cache
from lowtune.workers.pool import DEVICE_LIFETIME_CALLS, WorkerPool
from lowtune.workers.process import Failure, Worker, finished


@pytest.fixture
def worker():
    started = Worker({}, "json")
    yield started
    started.stop()


def has_ended(marker):
    status = Path("/proc", marker.read_text().strip(), "stat")
    time.sleep(0.5)
    return not status.exists() or status.read_text().split()[2] == "Z"


def test_an_error_is_a_value_and_the_worker_lives_on(worker):
    process = worker.call(os.getpid, seconds=60)
    assert worker.call(int, "x", seconds=60).message.startswith("ValueError")
    assert worker.call(os.getpid, seconds=60) == process


def test_a_crash_is_a_value_and_a_new_worker_takes_over(worker):
    assert worker.call(os.abort, seconds=60).kind == "crash"
    assert worker.call(abs, -3, seconds=60) == 3


def test_a_hang_is_killed_with_its_children(worker, tmp_path):
    worker.call(abs, 0, seconds=60)
    outcome = worker.call(subprocess.run, ["sh", "-c", 'echo $$ > "$0"; exec sleep 600', tmp_path / "id"], seconds=2)
    assert outcome == Failure("timeout", "not finished after 2 s")
    assert has_ended(tmp_path / "id")


def test_no_child_outlives_a_coordinator_that_is_killed(tmp_path):
    script = (
        "import subprocess, sys\nfrom lowtune.workers.process import Worker\n"
        "Worker({}, 'json').call(subprocess.run, ['sh', '-c', sys.argv[1], sys.argv[2]], seconds=600)"
    )
    marker = tmp_path / "id"
    with subprocess.Popen([sys.executable, "-c", script, 'echo $$ > "$0"; exec sleep 60', marker]) as coordinator:
        while coordinator.poll() is None and not (marker.exists() and marker.read_text()):
            time.sleep(0.05)
        coordinator.kill()
    assert has_ended(marker)


def test_a_worker_is_replaced_once_it_has_served_its_calls():
    worker, ids = Worker({}, "os"), []
    for _ in range(4):
        ids.append(worker.call(os.getpid, seconds=60))
        worker.retire_after(2)
    assert ids[0] == ids[1] != ids[2] == ids[3] and not worker.is_running


def test_a_device_worker_is_replaced_between_launches(monkeypatch):
    monkeypatch.setattr("lowtune.workers.pool.DEVICE", "os")
    monkeypatch.setattr("lowtune.workers.pool.COMPILER", "os")
    with WorkerPool(1) as pool:
        device = Device.__new__(Device)
        device.worker, device._has_opened, ids = pool.device, True, []
        for calls in (1, DEVICE_LIFETIME_CALLS + 1, 1):
            pool.start(with_device=True)
            ids += {pool.device.call(os.getpid, seconds=60) for _ in range(calls) if device.is_open()}
    assert ids[0] == ids[1] != ids[2] and len(ids) == 3


def test_a_call_picks_up_the_same_one_that_was_begun(worker, tmp_path):
    worker.submit(os.mkdir, tmp_path / "once", seconds=60)
    assert worker.call(os.mkdir, tmp_path / "once", seconds=60) is None
    assert "FileExistsError" in worker.call(os.mkdir, tmp_path / "once", seconds=60).message


def test_a_job_goes_to_a_worker_that_need_not_start():
    with WorkerPool(1) as pool:
        pool.compilers = stopped, running = Worker({}, "os"), Worker({}, "os")
        running.call(int, seconds=60)
        assert pool.map(abs, [-1], 60) == [1] and not stopped.is_running


def test_a_call_that_nobody_waits_for_never_answers_for_a_later_one(worker):
    process = worker.call(os.getpid, seconds=60)
    worker.submit(abs, -1, seconds=60)
    assert finished([worker], 60)
    assert worker.call(os.getpid, seconds=60) == process
    worker.submit(time.sleep, 600, seconds=900)
    assert worker.call(abs, -2, seconds=60) == 2


def test_work_begun_ahead_is_done_once_and_the_rest_when_asked_for(tmp_path):
    # A second `mkdir` of one folder would fail.
    folders = [tmp_path / name for name in "abcde"]
    with WorkerPool(3) as pool:
        pool.begin(os.mkdir, [folders[1], folders[0], tmp_path / "no room"], 60)
        assert pool.map(os.mkdir, folders, 60) == [None] * 5
        assert sorted(tmp_path.glob("*")) == folders
        pool.begin(time.sleep, [600, 600], 900)
        assert not pool.spare_compilers
        assert pool.map(abs, [-1, -2, -1, -4], 60) == [1, 2, 1, 4]


def test_the_cache_keeps_the_baseline_the_best_and_newest_binaries_and_those_under_way(tmp_path):
    def compile_into(name, age, file="__grp__kernel.json"):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).touch()
        os.utime(tmp_path / name, (age, age))

    cache = Cache(tmp_path)
    compile_into("baseline", 0)
    cache.spare("baseline")
    compile_into("under way", time.time(), "kernel.source")
    compile_into("given up", 0, "kernel.source")
    for number in range(KEPT_BINARIES + 5):
        compile_into(str(number), number)
    cache.trim(keep=["2"])
    kept = {"baseline", "under way", "2", *map(str, range(5, KEPT_BINARIES + 5))}
    assert {folder.name for folder in tmp_path.iterdir()} == kept


def test_a_failed_pass_is_named_with_its_reason_however_much_was_logged_before(worker):
    worker.call(os.write, 2, b"chatter\n" * 2**18, seconds=60)
    log = (
        "k.py:1:0: error: Failures have been detected while processing an MLIR pass pipeline\n"
        "k.py:1:0: note: Pipeline failed while executing [`PlanCTA` on 'builtin.module' operation]\n"
        "k.py:3:0: error: invalid layout\n"
    )
    code = f"import os; os.write(2, {log.encode()!r}); raise RuntimeError('PassManager::run failed')"
    message = worker.call(exec, code, seconds=60).message
    assert message.endswith("PassManager::run failed in Triton's pass PlanCTA. error: invalid layout")
