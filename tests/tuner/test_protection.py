"""With no GPU, nothing that follows a skipped launch reaches the user's files."""

import sys
import textwrap
from pathlib import Path

import pytest

from lowtune.capture.extent import Extent
from lowtune.capture.protection import landlock, open_files
from lowtune.lowering.targets import find_target
from lowtune.progress import Terminal
from lowtune.session.collecting import collect
from lowtune.startup.watched import watched
from support.cli import NO_GPU

needs_landlock = pytest.mark.skipif(landlock.version() < landlock.TRUNCATE_VERSION, reason="needs Landlock")
needs_all_threads = pytest.mark.skipif(landlock.version() < landlock.ALL_THREADS_VERSION, reason="needs Linux 7.0")

HEADER = """
import multiprocessing, os, signal, subprocess, sys, tempfile, threading, numpy, torch, triton, triton.language as tl
from pathlib import Path
from lowtune.capture.protection import landlock
@triton.jit
def fill(X, n):
    tl.store(X + tl.arange(0, 16), n)
def launch(n):
    fill[(1,)](out := torch.zeros(16), n)
    return out
def attempt(action, *arguments):
    try:
        action(*arguments)
    except (OSError, RuntimeError):
        print("refused", flush=True)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the `n` of each captured launch, and all that was printed. model.pt must keep its bytes."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "model.pt").write_text("weights")
    monkeypatch.chdir(home)
    for name, value in NO_GPU.items():
        monkeypatch.setenv(name, value)

    def run(body, shell=None, model="weights"):
        (home / "main.py").write_text(HEADER + textwrap.dedent(body))
        command = ["sh", "-c", shell, sys.executable] if shell else [sys.executable, "main.py"]
        with watched(command, tmp_path / "saved", [], Extent()) as program:
            program.announce(find_target("h100"))
            captures = collect(program, Terminal())
        assert (home / "model.pt").read_text() == model
        return [each.manifest.match["arguments"]["n"] for each in captures], capsys.readouterr().err

    return run


def files():
    return {path.name: path.read_text() for path in Path().iterdir() if path.name not in ("main.py", "model.pt")}


@needs_all_threads
def test_no_way_of_writing_changes_a_file_and_later_launches_are_captured(run):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        Path("data").write_text("made before")
        log, both = open("log", "w"), open("model.pt", "r+b", buffering=0)
        log.write("started")
        mapped = numpy.memmap("model.pt", mode="r+")
        tensor = torch.from_file("model.pt", shared=True, size=7, dtype=torch.uint8)
        (pool := ThreadPoolExecutor(1)).submit(int).result()
        early = tempfile.TemporaryDirectory()
        out = launch(2)
        log.write(str(out)), log.flush(), os.fsync(log.fileno())
        assert bytes(mapped) == both.read() == b"weights"
        mapped[:3] = tensor[3:] = 0
        mapped.flush()
        attempt(both.write, b"zeros")
        attempt(torch.save, out, "model.pt")
        attempt(torch.save, out, "new.pt")
        pool.submit(attempt, torch.save, out, "model.pt").result()
        attempt(os.truncate, "model.pt", 0)
        attempt(os.remove, "model.pt")
        attempt(os.mkdir, "checkpoints")
        torch.save(out, Path(early.name, "out.pt"))
        attempt(os.replace, Path(early.name, "out.pt"), "model.pt")
        attempt(os.link, "model.pt", Path(early.name, "link"))
        assert subprocess.run("echo 0 > model.pt", shell=True, stderr=subprocess.DEVNULL).returncode
        subprocess.run("echo 0 > $(mktemp)", shell=True, check=True)
        early.cleanup()
        launch(3)
        torch.save(out, "model.pt")
    """
    launches, printed = run(program)
    assert launches == [2, 3] and printed.count("refused\n") == 9
    assert files() == {"data": "made before", "log": "started"}
    assert printed.count("launches are skipped") == 1 and "fails if it writes a file" in printed


@needs_all_threads
@pytest.mark.skipif(not open_files.holds_only_segments(), reason="/dev/shm holds files")
def test_a_parent_and_a_sibling_cannot_save_what_they_are_sent_and_data_loaders_work(run):
    program = """
        def save(queue):
            attempt(torch.save, queue.get(), "model.pt")
        if __name__ == "__main__":
            queue = multiprocessing.get_context("fork").Queue()
            (sibling := multiprocessing.get_context("fork").Process(target=save, args=(queue,))).start()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                out = pool.apply(launch, (2,))
            queue.put(out), sibling.join()
            attempt(torch.save, out, "model.pt")
            for n in torch.utils.data.DataLoader([3, 4], num_workers=1):
                launch(int(n))
    """
    launches, printed = run(program)
    assert launches == [2, 3, 4] and printed.count("refused\n") == 2 and "warning" not in printed


@needs_landlock
def test_each_step_of_a_shell_script_runs_and_may_write_before_its_launch(run):
    program = "Path(sys.argv[1]).write_text('before')\nlaunch(int(sys.argv[1]))"
    launches, printed = run(program, '"$0" main.py 2 && "$0" main.py 3')
    assert launches == [2, 3] and files() == {"2": "before", "3": "before"} and "warning" not in printed


@needs_landlock
def test_a_shell_cannot_put_an_unfinished_file_in_place(run):
    launches, printed = run("print(launch(2), launch(3))", '"$0" main.py > new && mv new model.pt')
    assert launches == [2, 3] and files() == {"new": ""} and "left unfinished" in printed


@needs_landlock
def test_a_pipe_to_a_program_that_cannot_be_restricted_ends_both(run):
    launches, printed = run("print(launch(2), launch(3))", '"$0" main.py | (cat > /dev/null; echo 0 > model.pt)')
    assert launches == [2] and "could receive the values" in printed


@pytest.mark.parametrize(
    ("version", "reason"),
    [(0, "lacks the Landlock"), (2, "lacks the Landlock"), (7, "several threads")],
)
def test_where_landlock_falls_short_the_program_ends_with_no_last_word(run, version, reason):
    program = f"""
        landlock.version = lambda: {version}
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            launch(2), launch(3)
        finally:
            Path("model.pt").write_text("zeros")
    """
    launches, printed = run(program, '"$0" main.py; rm model.pt')
    assert launches == [2] and "launches are skipped" in printed and reason in printed


@needs_landlock
def test_the_thread_pools_of_torch_and_numpy_are_no_obstacle_to_an_older_landlock(run):
    program = """
        landlock.version = lambda: 3
        for n in (2, 3):
            assert torch.ones(2**20).exp().log().sum() > 0 and (numpy.ones((300, 300)) @ numpy.ones((300, 300))).all()
            assert len(os.listdir("/proc/self/task")) > 1 or torch.get_num_threads() == 1
            attempt(torch.save, launch(n), "model.pt")
    """
    launches, printed = run(program)
    assert launches == [2, 3] and printed.count("refused\n") == 2 and "warning" not in printed


def test_a_process_that_is_shown_its_gpu_late_is_not_restricted(run):
    program = """
        from lowtune.capture import recorder
        from unittest import mock
        from lowtune import frontends
        private = tempfile.gettempdir()
        with (
            mock.patch.object(torch.Tensor, "is_cuda", True),
            mock.patch.object(recorder.Clock, "timing"),
        ):
            run = frontends._in_charge().redirect(recorder.Launchable(fill, [], lambda *_, **__: None))
            run(torch.zeros(16), 2, grid=(1,))
        assert tempfile.gettempdir() != private
        Path("model.pt").write_text("trained")
    """
    launches, printed = run(program, model="trained")
    assert launches == [2] and "skipped" not in printed


def test_shared_memory_is_writable_only_while_it_holds_no_file_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "SHARED_MEMORY", tmp_path)
    for name in ("sem.mp-a1b2c3", "torch_12_345_0", "psm_0a1b2c3d"):
        (tmp_path / name).touch()
    assert open_files.holds_only_segments()
    (tmp_path / "torch_model.pt").touch()
    assert not open_files.holds_only_segments()
