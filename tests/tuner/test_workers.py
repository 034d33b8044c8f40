"""Real child processes that fail, crash and hang."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from lowtune.workers.process import Failure, Worker


@pytest.fixture
def worker():
    started = Worker({}, "json")
    yield started
    started.stop()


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
    status = Path("/proc", (tmp_path / "id").read_text().strip(), "stat")
    time.sleep(0.5)
    assert not status.exists() or status.read_text().split()[2] == "Z"
