"""`lowtune.tune`, in a script and in a notebook."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import lowtune
from support import cli
from support.cli import NO_GPU, PROGRAMS
from support.runs import gain


@triton.jit
def accumulate(Total, X, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Total + at, tl.load(Total + at, at < n) + tl.load(X + at, at < n), at < n)


def called(way, cwd):
    command = [sys.executable, PROGRAMS / "calling.py", way]
    done = subprocess.run(command, cwd=cwd, env=os.environ | NO_GPU, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr
    return done.stderr


def test_the_callers_process_is_left_as_it_was(tmp_path):
    assert "launches are skipped" in called("untouched", tmp_path)


def test_skipped_launches_reach_no_file_and_the_caller_can_write_afterwards(tmp_path):
    assert re.search(r"`work` ended early.*'model\.pt'", called("files", tmp_path))


def test_a_compiled_function_is_tuned(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROGRAMS.parent), prepend=os.pathsep)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    assert "lowtune: warning" not in called("compiled", tmp_path)


def test_a_command_takes_the_launches_of_a_program_that_tunes_itself(tmp_path):
    done = cli.lowtune("capture", "--json", "--out", "saved", PROGRAMS / "calling.py", "plain", cwd=tmp_path)
    assert [each["kernel"] for each in json.loads(done.stdout)] == ["double"]
    assert "a lowtune command is capturing" in done.stderr and not (tmp_path / "lowtune-out").exists()


def never():
    pytest.fail("`work` was called")


@pytest.mark.parametrize(
    ("work", "keywords", "message"),
    [
        (None, {}, "must be a function"),
        (accumulate, {}, "is a kernel"),
        (lambda x: x, {}, "no arguments"),
        (never, {"out": 3}, "`out` must be"),
        (never, {"kernel": 3}, "`kernel` must be"),
        (never, {"reference": never}, "FILE.py:FUNCTION"),
        (never, {"trails": 3}, "did you mean 'trials'"),
        (never, {"trials": 0}, "lowtune.tune: trials"),
        (never, {"constraints": "BLOCK <"}, "BLOCK <"),
        (never, {"target": "z80"}, "unknown target"),
        (lambda: None, {"workers": 1}, "`work` launched no Triton kernel"),
    ],
)
def test_bad_input(work, keywords, message, tmp_path):
    with pytest.raises(lowtune.InputError, match=message):
        lowtune.tune(work, **{"out": tmp_path, **keywords})


def test_the_notebook_view_keeps_text_as_text():
    launch = gain(kernel="<i>", warnings=["<i>"], changes={"<i>": 1})
    view = lowtune.Tuned([launch], Path("<i>"), Path())._repr_html_()
    assert view.count("&lt;i&gt;") == 4 and "<i>" not in view


CELL = """
import inspect, psutil, torch, triton, triton.language as tl, lowtune

@triton.jit
def twice(x):
    return 2 * x

@triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 1024)], key=["n"])
@triton.jit
def in_cell(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, twice(tl.load(X + at, at < n)), at < n)

def work():
    in_cell[lambda meta: (triton.cdiv(4096, meta["BLOCK"]),)](torch.ones(4096), torch.zeros(4096), 4096)
"""


def test_a_cells_kernel_is_tuned_in_jupyter_and_resumes_after_an_interrupt(tmp_path):
    def trials_on_disk():
        return sum(path.read_text().count("\n") for path in tmp_path.glob("lowtune-out/unfinished/*.jsonl"))

    def run(cell, interrupt_at=None):
        outputs = []

        def take(message):
            nonlocal interrupt_at
            outputs.append(message["content"])
            if interrupt_at and trials_on_disk() >= interrupt_at:
                interrupt_at = manager.interrupt_kernel()

        reply = client.execute_interactive(cell, output_hook=take, timeout=600, stop_on_error=False)
        return reply["content"].get("ename"), outputs

    jupyter = pytest.importorskip("jupyter_client.manager")
    manager, client = jupyter.start_new_kernel(cwd=tmp_path, env=os.environ | NO_GPU | {"IPYTHONDIR": str(tmp_path)})
    try:
        assert run(CELL)[0] is None
        error, outputs = run("lowtune.tune(work, trials=1000, time=600, workers=1)", interrupt_at=2)
        assert error == "KeyboardInterrupt" and "<progress" in str(outputs) and "best so far" in str(outputs)
        assert run("assert not psutil.Process().children() and 'in_cell' in inspect.getsource(work)")[0] is None
        assert not list(tmp_path.glob("lowtune-out/.lowtune-scratch*"))
        kept = trials_on_disk()
        error, outputs = run(f"lowtune.tune(work, trials={kept + 3}, time=600, workers=1)")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert error is None and f"resuming after {kept} trials" in str(outputs)
    [view] = [each["data"] for each in outputs if "execution_count" in each and "data" in each]
    assert "<code>in_cell float32[4096]</code>" in view["text/html"] and "estimated for sm90" in view["text/plain"]


@pytest.mark.gpu
def test_a_tuned_kernel_is_applied_and_the_callers_tensors_saw_only_its_own_launches(tmp_path):
    n = 2**22
    total, x = torch.zeros(n, device="cuda"), torch.randn(n, device="cuda")

    def work():
        accumulate[(n // 128,)](total, x, n, BLOCK=128, num_warps=8)

    random_state = torch.cuda.get_rng_state()
    result = lowtune.tune(work, out=tmp_path, trials=8, confirm_time=0.5, workers=4)
    [launch] = result.launches
    assert launch.evidence == "measured" and launch.baseline_us > 0 and launch.verdict in ("gain", "no gain")
    assert torch.equal(total, x) and torch.equal(torch.cuda.get_rng_state(), random_state)
    with result.apply(strict=True):
        work()
    assert torch.equal(total, x + x)
