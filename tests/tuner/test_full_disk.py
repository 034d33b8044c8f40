"""A full temporary folder ends the command with its cause, and is never the kernel's fault."""

import errno
import os
from pathlib import Path

import pytest

from lowtune import LowtuneError
from lowtune.workers.process import Worker, expect
from support.cli import PROGRAMS, lowtune

CURE = "the temporary folder, .*, is full; .*TMPDIR"


@pytest.fixture
def worker():
    yield (worker := Worker({}, "os"))
    worker.stop()


def test_a_failed_write_is_a_full_disk(worker):
    with pytest.raises(OSError, match=CURE):
        expect(worker.call(Path("/dev/full").write_text, "binary", seconds=60))


@pytest.mark.parametrize("call", [(int, "no number"), (os._exit, 1)], ids=["an error", "a crash"])
@pytest.mark.parametrize(
    ("blocks", "files", "is_full"),
    [((10**6, 3), (0, 0), True), ((10**6, 10**5), (100, 0), True), ((0, 0), (0, 0), False)],
    ids=["no bytes", "no inodes", "no limit"],
)
def test_so_is_a_failure_that_gives_no_cause_if_no_room_is_left(worker, monkeypatch, call, blocks, files, is_full):
    disk = os.statvfs_result((4096, 4096, *blocks, blocks[1], *files, files[1], 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    with pytest.raises(OSError if is_full else LowtuneError, match=CURE if is_full else "does not compile"):
        expect(worker.call(*call, seconds=60))


@pytest.mark.parametrize("command", ["tune", "lower"])
def test_a_command_names_it(tmp_path, command):
    (ptxas := tmp_path / "ptxas").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo "release 12.8" || {{ echo {os.strerror(errno.EDQUOT)} >&2; exit 1; }}'
    )
    ptxas.chmod(0o755)
    paths = dict.fromkeys(("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"), str(ptxas))
    done = lowtune(command, PROGRAMS / "copying.py", 1, cwd=tmp_path, code=1, env=paths)
    assert "is full" in done.stderr.splitlines()[-1]
    assert "does not compile" not in done.stdout + done.stderr
