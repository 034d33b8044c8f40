"""What a report says, held against the GPU: its command, its edits, its counters and its diagnosis."""

import html
import json
import re
import shlex
import subprocess
import sys

import pytest

from lowtune.lowering.knobs import KNOBS
from support.cli import EXAMPLES, lowtune, lowtune_json
from support.slow import BENCHMARKS, SLOW

pytestmark = pytest.mark.gpu

PROGRAM = (
    (EXAMPLES / "norm_backward.py").read_text().partition("if __name__")[0]
    + """
device = "cuda" if torch.cuda.is_available() else "cpu"
x, grad_out, grad_x = torch.randn(3, 16384, 4096, device=device, dtype=torch.bfloat16)
gain, inverse_rms, parts = x[0].clone(), torch.ones(16384, device=device), torch.empty(128, 4096, device=device)
arguments = x.clone(), gain, inverse_rms, grad_out.clone(), grad_x.clone(), parts, 16384, 4096, 128, 4096

def launch():
    norm_backward[(128,)](*arguments, num_warps=8)

launch()
if device == "cuda":
    print(1000 * triton.testing.do_bench(launch, warmup=10, rep=50, return_mode="median"))
"""
)
# The cache policy has no source form, so the edit is timed apart from the winner.
SETTINGS = dict.fromkeys(KNOBS, "auto") | {"loop_stages": 4, "store_cache": "no_allocate"}
FLAGS = [word for name, value in SETTINGS.items() for word in ("--set", f"{name}={value}")]
# Another process, and another timer.
CLOSE = 0.12


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    home = tmp_path_factory.mktemp("report")
    (home / "main.py").write_text(PROGRAM)
    (result,) = lowtune_json("tune", "--profile", *FLAGS, "main.py", cwd=home, gpu=True)
    return home, result, (home / "lowtune-out" / "report.html").read_text()


def copied_command(report):
    return shlex.split(html.unescape(re.search(r'data-copy="(lowtune run .*?)"', report)[1]))


def edited(text, edits):
    lines = text.splitlines(keepends=True)
    for edit in edits:
        assert edit["before"] in lines[edit["line"] - 1]
        lines[edit["line"] - 1] = lines[edit["line"] - 1].replace(edit["before"], edit["after"])
    return "".join(lines)


def test_the_copied_command_gives_the_time_that_the_report_states(tuned):
    home, result, report = tuned
    assert result["speedup"] > 1 + CLOSE and f"{result['best_us']:,.1f} µs" in report
    done = lowtune(*copied_command(report)[1:], cwd=home, gpu=True)
    assert float(done.stdout) == pytest.approx(result["best_us"], rel=CLOSE)


def test_the_shown_edits_give_the_time_that_the_report_states(tuned):
    home, result, report = tuned
    stated = result["edited"]["best_us"]
    assert result["edited"]["left_out"] == {"store_cache": "no_allocate"} and f"{stated:.1f} µs" in report
    (home / "edited.py").write_text(edited(PROGRAM, result["edits"]))
    printed = subprocess.run([sys.executable, "edited.py"], cwd=home, check=True, capture_output=True).stdout
    assert float(printed) == pytest.approx(stated, rel=CLOSE)


def test_a_profiled_report_has_counters_or_says_why_not(tuned):
    _, result, report = tuned
    assert result["diagnosis"] and "What holds the tuned kernel back" in report
    if not (counters := result["tuned"]["counters"]):
        assert result["notices"]
        pytest.skip(result["notices"][-1])
    assert f"measured by {counters['profiler']}" in report
    assert counters["bytes_read"] == pytest.approx(result["roofline"]["work"]["bytes_read"], rel=0.2)


def test_two_real_runs_compare_by_their_best_times(tuned):
    home, first, _ = tuned
    flags = [word for name in KNOBS for word in ("--set", f"{name}=auto")]
    (second,) = lowtune_json("tune", *flags, "--out", "stock", "main.py", cwd=home, gpu=True)
    found = json.loads(lowtune("report", "lowtune-out", "--against", "stock", "--json", cwd=home).stdout)
    assert found["speedup"] == pytest.approx(first["best_us"] / second["best_us"])
    assert found["pairs"][0]["shipped_speedup"] == pytest.approx(1, abs=CLOSE)
    page = (home / "lowtune-out" / "comparison.html").read_text()
    assert re.search(r'B is <b class="bad">[\d.]+. slower', page) and first["gpu"] in page


@pytest.mark.parametrize("name", ["few_programs", "scattered", "powers"])
def test_the_true_cause_ranks_first_with_real_times_and_counters(name, tmp_path):
    (found,) = lowtune_json("profile", BENCHMARKS / "slow_kernels.py", name, cwd=tmp_path, gpu=True)
    assert found["stock"]["measured_us"] and found["diagnosis"][0]["cause"] == SLOW[name].cause
