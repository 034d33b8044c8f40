"""Knobs for one argument, users' own knobs, and the explanation, through the command line."""

import re
import subprocess
import sys

import pytest

from lowtune.presets.store import read_presets
from support.cli import EXAMPLES, lowtune, lowtune_json

ROOT = EXAMPLES.parent
BROKEN = """import ctypes
import lowtune

class Break(lowtune.Knob):
    name, values = "damage", ("verifier", "crash")

    def rewrite(self, text, value):
        return text.replace("arith.mulf", "arith.muli") if value == "verifier" else ctypes.string_at(0)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("knobs")
    lowtune("capture", "--out", "saved", EXAMPLES / "norm_backward.py", 256, 1024, cwd=folder)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "knobs.md").read_text(), re.DOTALL)[1]
    (folder / "mine.py").write_text(example)
    (folder / "broken.py").write_text(BROKEN)
    return folder


def test_the_table_in_the_docs_is_current():
    assert subprocess.run([sys.executable, ROOT / "scripts" / "knob_table.py", "--check"]).returncode == 0


def test_knobs_lists_arguments_and_loops(home):
    (launch,) = lowtune_json("knobs", "saved", cwd=home)
    knobs = {knob["name"]: knob for knob in launch["knobs"]}
    assert "evict_first" in knobs["load_cache.X"]["values"]
    assert knobs["loop_stages.1"]["note"].startswith("the loop at line ")


def test_a_value_that_disturbs_timing_is_searched_only_when_named(home):
    def values(*words):
        (launch,) = lowtune_json("knobs", *words, "saved", cwd=home)
        return next(knob["values"] for knob in launch["knobs"] if knob["name"] == "load_cache")

    assert "evict_last" not in values()
    assert values("--space", "load_cache=auto,evict_last") == ["auto", "evict_last"]


def test_lower_shows_the_difference_from_stock(home):
    (launch,) = lowtune_json("lower", "--set", "Load_Cache.x=CG", "saved", cwd=home)
    assert launch["changes"] == {"load_cache.X": "cg"}
    (added,), (removed,) = launch["difference"]["added"], launch["difference"]["removed"]
    assert (added["instructions"], removed["instructions"]) == (["ld.global.cg.v2.b32"], ["ld.global.v2.b32"])
    assert "tl.load(X" in added["source"]["text"]
    assert "Difference from stock" in launch["explanation"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("load_cache.Z=cg", "choose from load_cache."),
        ("load_cache.Z=auto", "choose from load_cache."),
        ("shared_swizzle=pad16", "only AMD GPUs take padding"),
        ("loop_stages.7=2", "choose from loop_stages.1"),
        ("maxnreg.X=64", "for the whole kernel"),
        ("load_cache.X=fast", "choose from auto, "),
        ("buffer_ops.X=off", "sm90 has no buffer_ops"),
    ],
)
def test_a_bad_scope_or_value_is_bad_input(home, setting, message):
    assert message in lowtune("lower", "--set", setting, "saved", cwd=home, code=2).stderr


def test_the_knob_in_the_docs_is_lowered_searched_and_stored(home):
    env = {"LOWTUNE_KNOBS": "mine.py"}
    done = lowtune("lower", "--emit", "llir", "--set", "hoist_invariants=off", "saved", cwd=home, env=env)
    assert "llvm.licm.disable" in done.stdout
    words = "--trials", 3, "--out", "own", "--set", "hoist_invariants=off", "--space", "maxnreg=255"
    lowtune("tune", *words, "saved", cwd=home, env=env)
    # It opens here, where the knob's code is unknown.
    (preset,) = read_presets(home / "own")
    (entry, *_) = (entry for entry in preset.entries if entry.knobs)
    assert entry.knobs["hoist_invariants"] == "off" and list(entry.match.custom_knobs) == ["hoist_invariants"]


def test_a_rejected_or_crashing_rewrite_is_a_failed_candidate(home):
    words = "--trials", 4, "--time", 200, "--space", "damage=auto,verifier,crash"
    (result,) = lowtune_json("tune", *words, "saved", cwd=home, env={"LOWTUNE_KNOBS": "broken.py"})
    trials = {trial["changes"].get("damage"): trial for trial in result["history"]}
    assert {trials[value]["status"] for value in ("verifier", "crash")} == {"compile_error"}
    assert "arith.muli" in trials["verifier"]["message"] and "ended with code" in trials["crash"]["message"]
    assert sum(trial["status"] == "ok" for trial in result["history"]) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "FileNotFoundError"),
        ("raise SystemExit(0)\n", "SystemExit"),
        ("x = 1\n", "no subclass of lowtune.Knob"),
        (BROKEN.replace('"damage"', '"maxnreg"'), "already a knob named maxnreg"),
        (BROKEN.replace('"crash"', "1.5"), "`values` must list"),
    ],
)
def test_a_bad_knob_file_is_bad_input(tmp_path, home, text, message):
    if text:
        (tmp_path / "bad.py").write_text(text)
    assert message in lowtune("knobs", home / "saved", cwd=tmp_path, code=2, env={"LOWTUNE_KNOBS": "bad.py"}).stderr


@pytest.mark.parametrize("name", ["warp_specialize", "WARP_SPECIALIZE"])
def test_a_constexpr_with_a_knobs_name_is_the_constexpr(tmp_path, name):
    (tmp_path / "named.py").write_text(
        "import torch, triton, triton.language as tl\n"
        f"@triton.jit\ndef fill(X, {name}: tl.constexpr):\n    tl.store(X, {name})\n"
        "fill[(1,)](torch.zeros(1), 0)\n"
    )
    (launch,) = lowtune_json("lower", "--target", "mi300x", "--set", f"{name}=7", "named.py", cwd=tmp_path)
    assert launch["changes"] == {name: 7}
