"""`lowtune profile`, with real compiles and stand-ins for the profilers."""

import contextlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import torch
import yaml

from lowtune import InputError
from lowtune.capture.store import find_captures
from lowtune.cli.profiles import show_saved
from lowtune.cli.summary import print_profiles
from lowtune.device import replay
from lowtune.evaluate import diagnostics
from lowtune.evaluate.diagnostics import with_counters
from lowtune.launch.gpu import Gpu
from lowtune.launch.settings import Candidate
from lowtune.lowering.targets import find_target
from lowtune.profiles.counters import nvidia
from lowtune.profiles.records import Counters, Work
from lowtune.session import profiling
from lowtune.session.request import Request
from lowtune.workers.process import run_command
from support.cli import NO_GPU, PROGRAMS, lowtune, lowtune_json
from support.scripted import capture_as_if_run
from support.stand_ins.profilers import MIB, install

SAVED = """\
"Dispatch_Id","Kernel_Name","Counter_Name","Counter_Value"
1,"void add<float>(float*, int)","FETCH_SIZE",2048
1,"void add<float>(float*, int)","SQ_WAVES",16384
2,"fill","WRITE_SIZE",1
"""
SUMMING = """
import torch, triton, triton.language as tl

@triton.jit
def add_up(X, Y, n):
    total = tl.zeros((256,), tl.float32)
    for done in range(0, n, 256):
        total += tl.load(X + done + tl.arange(0, 256))
    tl.store(Y, tl.sum(total))

add_up[(1,)](torch.ones(4096), torch.ones(1), 4096)
"""
# Starts a child, in a session of its own or not, and tells its id.
LINGERING = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session={apart})
open(sys.argv[1], "w").write(str(child.pid))
time.sleep(600)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    lowtune("capture", "--out", "saved", PROGRAMS / "copying.py", 2, cwd=folder)
    lowtune("tune", "--trials", 1, "--out", "tuned", "saved", cwd=folder)
    return folder


@pytest.fixture
def profile(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def on_gpu(arch, sets=(), presets=None, as_json=True):
        monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("Scripted GPU", arch))
        print_profiles(
            profiling.profiles(Request.draft([str(home / "saved")], None, None, sets).placed(), presets), as_json
        )
        out = capsys.readouterr().out
        return json.loads(out)[0] if as_json else out

    return on_gpu


def write_preset(home, folder, **entry):
    (path,) = home.glob("tuned/*.yaml")
    preset = yaml.safe_load(path.read_text())
    preset["entries"][0] |= entry
    folder.mkdir(exist_ok=True)
    (folder / path.name).write_text(yaml.dump(preset))
    return folder


def has_ended(pid):
    """An orphan may stay a zombie."""
    for _ in range(600):
        with contextlib.suppress(psutil.TimeoutExpired):
            try:
                if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                    return True
                psutil.Process(pid).wait(0.1)
            except psutil.NoSuchProcess:
                return True
    return False


def test_saved_output_is_shown_without_torch(tmp_path):
    (tmp_path / "run.csv").write_text(SAVED)
    done = lowtune("profile", "--from", "run.csv", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert {"torch", "triton"}.isdisjoint(done.stderr.split())
    assert ["bytes", "read", "2,097,152"] in map(str.split, done.stdout.splitlines())
    assert ["SQ_WAVES", "16,384"] in map(str.split, done.stdout.splitlines())
    (add,) = lowtune_json("profile", "--from", "run.csv", "--kernel", "add", cwd=tmp_path)
    assert (add["dispatch"], add["bytes_read"], add["bytes_written"]) == (1, 2 * MIB, None)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "needs a SOURCE"),
        (["--from", "absent.csv"], "absent.csv: No such file"),
        (["--from", "run.csv", "--kernel", "ad"], "did you mean 'add'"),
        (["--from", "run.csv", "run.csv"], "repeat --from"),
        (["--from", "run.csv", "--set", "num_warps=8"], "takes only --kernel"),
    ],
)
def test_bad_input_ends_with_code_2(tmp_path, words, cause):
    (tmp_path / "run.csv").write_text(SAVED)
    assert cause in lowtune("profile", *words, cwd=tmp_path, code=2).stderr


def test_without_a_gpu_the_binaries_are_shown_and_no_counter_is_made_up(home):
    done = lowtune("profile", "--json", "--target", "mi300x", "--set", "num_warps=2", "saved", cwd=home)
    (found,) = json.loads(done.stdout)
    assert "counters need a GPU" in done.stderr
    assert (found["kernel"], found["bytes_read"], found["time_us"]) == ("copy", None, None)
    assert [found[side]["resources"]["num_warps"] for side in ("stock", "tuned")] == [4, 2]
    assert (found["stock"]["measured_us"], found["roofline"]["ceilings"]) == (None, "data sheet")
    assert found["roofline"]["floors_us"]["memory"] == pytest.approx(4 * MIB / 5.3e6)


@pytest.mark.parametrize(("arch", "starts"), [("sm90", 1), ("gfx942", 4)])
def test_stock_stands_beside_tuned_for_either_vendor(profile, tmp_path, monkeypatch, arch, starts):
    calls = install(tmp_path / "bin", monkeypatch, kernel="copy", launches=2)
    found = profile(arch, ["BLOCK=512"])
    assert (found["bytes_read"], found["stock"]["bytes_read"], found["tuned"]["bytes_read"]) == (MIB, MIB, 2 * MIB)
    assert len(calls()) == starts
    assert json.loads(calls()[-1]["task"])["field"] == [[{}, []], [{"BLOCK": 512}, []]]
    table = profile(arch, ["BLOCK=512"], as_json=False)
    assert ["bytes", "written", "1,048,576", "2,097,152"] in map(str.split, table.splitlines())


def test_a_tuned_binary_that_is_too_large_leaves_the_stock_counters(profile, tmp_path, monkeypatch):
    calls, expect = install(tmp_path / "bin", monkeypatch), profiling.expect

    def too_large_when_tuned(value, context):
        if "BLOCK=512" in context:
            return replace(value, resources=replace(value.resources, programs_per_unit=0))
        return expect(value, context)

    monkeypatch.setattr(profiling, "expect", too_large_when_tuned)
    found = profile("sm90", ["BLOCK=512"])
    assert json.loads(calls()[-1]["task"])["field"] == [[{}, []]]
    assert (found["bytes_read"], found["notes"][0]) == (MIB, "the tuned copy is too large to run on sm90")


@pytest.mark.parametrize("lack", ["real values", "addresses"])
def test_a_launch_that_cannot_be_repeated_is_not_run(profile, tmp_path, monkeypatch, lack):
    calls, compiled = install(tmp_path / "bin", monkeypatch), profiling._compiled

    def spoiled(task, *others):
        if lack == "addresses":
            task.survey = replace(task.survey, effects=replace(task.survey.effects, foreign_addresses=True))
        else:
            task.manifest = task.manifest.model_copy(update={"has_real_values": False})
        return compiled(task, *others)

    monkeypatch.setattr(profiling, "_compiled", spoiled)
    (note,) = profile("sm90")["notes"]
    assert lack in note and not calls()


def test_the_roofline_takes_the_fewest_bytes_that_either_side_moved():
    stock, tuned = (Counters(kernel="k", profiler="ncu", bytes_read=size, bytes_written=1) for size in (900, 500))
    work = Work(bytes_read=1, bytes_written=1, is_complete=False)
    assert with_counters(work, stock, tuned, None) == with_counters(work, tuned, stock) == with_counters(work, tuned)
    assert with_counters(work, None) == work


@pytest.mark.parametrize("has_stores", [False, True])
def test_bytes_written_without_the_cached_stores_get_a_warning(tmp_path, capsys, has_stores):
    columns = [("ID", "", "0"), ("Process ID", "", "7"), ("Kernel Name", "", "k"), (nvidia.WRITTEN[0], "byte", "64")]
    columns += [(nvidia.L2_SIZE, "", "4096"), *[(nvidia.STORED[0], "sector", "8")] * has_stores]
    (tmp_path / "ncu.csv").write_text("".join(",".join(row) + "\n" for row in zip(*columns, strict=True)))
    show_saved([tmp_path / "ncu.csv"], [], as_json=True)
    assert ("L2 cache still held" in capsys.readouterr().err) != has_stores


def test_no_more_stays_in_the_cache_than_the_outputs_hold(profile, tmp_path, monkeypatch):
    install(tmp_path / "bin", monkeypatch, launches=3)
    found = []

    def three_launches(task, _):
        found.extend(diagnostics.read_counters_of(task, [Candidate({})] * 3))
        return found[:1]

    monkeypatch.setattr(profiling, "read_counters_of", three_launches)
    profile("sm90")
    assert [each.bytes_written for each in found] == [MIB, 2 * MIB, 2 * MIB]


def test_a_side_that_launches_twice_has_the_bytes_of_both(tmp_path, monkeypatch):
    saved = capture_as_if_run(tmp_path, SUMMING)
    install(tmp_path / "bin", monkeypatch, launches=3)
    monkeypatch.setattr("lowtune.launch.gpu.current_gpu", lambda: Gpu("Scripted GPU", "sm90"))
    monkeypatch.setattr(profiling, "_add_measurements", lambda *_: None)
    (found,) = profiling.profiles(Request.draft(saved, None, None, ["split_k=4"]).placed(), None)
    stock, tuned = (side.counters for side in found.sides.values())
    assert (stock.bytes_read, tuned.bytes_read) == (MIB, 5 * MIB) and found.diagnosis


def test_tuned_is_the_matching_preset(profile, home, tmp_path, monkeypatch):
    install(tmp_path / "bin", monkeypatch, launches=2)
    default = write_preset(home, tmp_path / "lowtune-out", knobs={"vector_width": 64})
    assert profile("sm90")["tuned"]["changes"] == {"vector_width": 64}
    assert profile("sm90", ["num_warps=8"])["tuned"]["changes"] == {"num_warps": 8}
    assert profile("sm90", ["num_warps=8"], default)["tuned"]["changes"] == {"vector_width": 64, "num_warps": 8}
    unmatched = profile("sm80", presets=default)
    assert unmatched["tuned"] is None
    assert "no entry in" in unmatched["notes"][0]
    with pytest.raises(InputError, match="the preset sets ir_override"):
        profile("sm90", presets=write_preset(home, tmp_path / "odd", knobs={}, constexprs={"ir_override": "x"}))


def test_a_profiler_that_fails_leaves_the_rest(profile, tmp_path, monkeypatch):
    for name, value in NO_GPU.items():
        monkeypatch.setenv(name, value)
    install(tmp_path / "bin", monkeypatch, runs_the_command=True)
    found = profile("sm90")
    assert "error in the replay" in found["notes"][0]
    assert found["stock"]["resources"]["registers"] > 0
    install(tmp_path / "bin", monkeypatch, launches=2)
    assert "saw 2 launches, where 1 were made" in profile("sm90")["notes"][0]
    monkeypatch.setattr(diagnostics, "TIMEOUT_SECONDS", 0)
    assert "was stopped after" in profile("sm90")["notes"][0]


def test_each_replayed_launch_gets_the_captured_inputs(home, monkeypatch):
    seen = []

    class Spoiling:
        def __init__(self, call, target):
            self.load = lambda call: None

        def run(self, call):
            seen.append((call.grid[0], call.keywords["X"].sum().item()))
            call.keywords["X"].zero_()

    monkeypatch.setattr(replay, "Variant", Spoiling)
    monkeypatch.setattr(replay, "last_level_cache_bytes", lambda: 64)
    monkeypatch.setattr(replay, "adopt_environment", lambda variables: None)
    monkeypatch.setattr(replay.triton, "set_allocator", lambda allocator: None)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    replay.replay(
        find_captures(home / "saved")[0], find_target("gfx942"), [Candidate({}), Candidate({"BLOCK": 512})], "cpu"
    )
    total = seen[0][1]
    assert total > 0
    assert seen == [(512, total), (1024, total)]


def test_a_command_that_runs_out_of_time_leaves_no_process(tmp_path, monkeypatch):
    told, wait = tmp_path / "pid", subprocess.Popen.wait

    def wait_until_told(process, timeout=None):
        while timeout and not (told.exists() and told.read_text()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                wait(process, timeout)
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", wait_until_told)
    with pytest.raises(subprocess.TimeoutExpired):
        run_command([sys.executable, "-c", LINGERING.format(apart=True), str(told)], {}, 0.1)
    assert has_ended(int(told.read_text()))


def test_a_command_ends_when_its_owner_is_killed(tmp_path):
    told = tmp_path / "pid"
    script = "import sys; from lowtune.workers.process import run_command; run_command(sys.argv[1:], {}, 600)"
    command = [sys.executable, "-c", LINGERING.format(apart=False), str(told)]
    with subprocess.Popen([sys.executable, "-P", "-c", script, *command]) as owner:
        while owner.poll() is None and not (told.exists() and told.read_text()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                owner.wait(0.1)
        owner.kill()
    assert has_ended(int(told.read_text()))


@pytest.mark.gpu
@pytest.mark.parametrize("mebibytes", [64, 512])
def test_the_bytes_of_a_copy_are_within_5_percent(tmp_path, mebibytes):
    profiler = "rocprofv3" if torch.version.hip else "ncu"
    if not shutil.which(profiler):
        pytest.skip(f"needs {profiler}")
    (found,) = lowtune_json(
        "profile", "--set", "num_warps=8", PROGRAMS / "copying.py", mebibytes, cwd=tmp_path, gpu=True
    )
    print(json.dumps(found, indent=1))
    assert found["roofline"]["ceilings"] == "measured"
    assert found["roofline"]["work"]["bytes_written"] == mebibytes * MIB
    for side in (found["stock"], found["tuned"]):
        assert side["measured_us"] > 0 and side["joules"] > 0
        assert [side["bytes_read"], side["bytes_written"]] == pytest.approx([mebibytes * MIB] * 2, rel=0.05)
        assert 0 < side["occupancy"] <= 1.05
        assert "memory" in next(iter(side["stalls"]))
