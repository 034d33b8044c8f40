import shutil
import subprocess
import sys
import textwrap

import pytest
import torch

from lowtune.capture.extent import TARGET
from lowtune.capture.store import find_captures
from lowtune.launch.call import signature_of
from lowtune.launch.identity import source_hash
from lowtune.startup import environment_for
from support.cli import NO_GPU, PROGRAMS, lowtune, lowtune_json


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Captured from a grandchild process, whose script is then deleted."""
    home = tmp_path_factory.mktemp("capture")
    shutil.copy(PROGRAMS / "wrapped.py", home)
    done = lowtune("capture", "--out", "saved", "--", "sh", "-c", '"$0" wrapped.py; true', sys.executable, cwd=home)
    assert "CHUNK 256" in done.stderr
    (home / "wrapped.py").unlink()
    return home / "saved"


def test_each_distinct_launch_is_kept_once_in_order(folder):
    assert [capture.manifest.kernel for capture in find_captures(folder)] == ["energy", "shift", "shift"]


def test_a_loaded_launch_is_the_one_that_was_saved(folder):
    for capture in find_captures(folder):
        assert signature_of(capture.launch_on_host()).as_data() == capture.manifest.match
        assert source_hash(capture.kernel) == capture.manifest.source_hash
    keywords = find_captures(folder)[2].launch_on_host().keywords
    assert keywords["X"].storage_offset() == 1
    assert torch.equal(keywords["Y"], keywords["X"] + 1)


def test_hooks_heuristics_and_the_grid_follow_the_settings(folder):
    launch = find_captures(folder)[0].launch_on_host()
    assert launch.keywords["Sum"] == 1
    calls = [launch.resolve({"CHUNK": chunk}) for chunk in (256, 4096)]
    assert [(call.grid[0], call.keywords["WHOLE"]) for call in calls] == [(4001, True), (251, False)]
    assert launch.keywords["Sum"] == 0


def test_only_the_launch_before_any_skipped_one_has_real_values(folder):
    assert [capture.manifest.has_real_values for capture in find_captures(folder)] == [True, False, False]


def test_constexprs_are_searched_only_where_that_is_safe(folder):
    launches = lowtune_json("knobs", folder, "--target", "MI300X", cwd=folder.parent)
    offered = [{knob["name"]: knob["values"] for knob in launch["knobs"]} for launch in launches]
    fixed = [{item["name"]: item["reason"] for item in launch["fixed"]} for launch in launches]
    assert offered[0]["CHUNK"] == [256, 4096]
    assert "heuristic" in fixed[0]["WHOLE"]
    assert "host computed the grid" in fixed[1]["BLOCK"]
    assert "BACKWARDS" in fixed[2] and "BLOCK" in offered[2]
    assert "waves_per_eu" in offered[0] and "maxnreg" in fixed[0]


def hash_after(tmp_path, old, new):
    (tmp_path / "edited.py").write_text((PROGRAMS / "wrapped.py").read_text().replace(old, new))
    lowtune("capture", "--kernel", "en*", "--out", "edited", "edited.py", cwd=tmp_path)
    (capture,) = find_captures(tmp_path / "edited")
    return capture.manifest.source_hash


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [("POWER = ", "\n\n\nPOWER = ", True), ("constexpr(2)", "constexpr(1)", False), ("x * x if", "x + x if", False)],
)
def test_the_source_hash_follows_callees_and_constants_but_not_lines(folder, tmp_path, old, new, is_same):
    assert (hash_after(tmp_path, old, new) == find_captures(folder)[0].manifest.source_hash) == is_same


def test_a_capture_keeps_helper_modules_small_tables_and_the_programs_triton_variables(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "helpers.py").write_text(
        "import triton\n@triton.jit\ndef square(x):\n    return triton.language.dot(x, x)\n"
    )
    (tmp_path / "main.py").write_text(
        textwrap.dedent("""
            import os, sys
            os.environ["TRITON_F32_DEFAULT"] = "ieee"
            sys.path.append("lib")
            import torch, triton, triton.language as tl, helpers
            @triton.jit
            def squares(X):
                tile = X + tl.program_id(0) * 256 + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
                tl.store(tile, helpers.square(tl.load(tile)))
            assert triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"] == 132
            counts = torch.tensor([3, 4])
            squares[lambda meta: (counts.sum().item(),)](torch.ones(7, 16, 16))
        """)
    )
    lowtune("capture", "--out", "saved", "main.py", cwd=tmp_path)
    shutil.rmtree(tmp_path / "lib")
    assert find_captures(tmp_path / "saved")[0].launch_on_host().resolve({}).grid == (7, 1, 1)
    ttir = lowtune("lower", "--emit", "ttir", "saved", cwd=tmp_path).stdout
    assert "tt.dot" in ttir and "tf32" not in ttir


def test_captures_outlive_a_failing_program_and_its_own_sitecustomize_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import builtins\nbuiltins.WORD = 'late failure'\n")
    (tmp_path / "late.py").write_text((PROGRAMS / "faulty.py").read_text() + "raise ValueError(WORD)\n")
    path = f"{tmp_path / 'site'}:{':'.join(sys.path)}"
    done = lowtune("capture", "--out", "saved", "late.py", cwd=tmp_path, env={"PYTHONPATH": path})
    assert "warning" in done.stderr and "ValueError: late failure" in done.stderr
    assert len(find_captures(tmp_path / "saved")) == 1


@pytest.mark.parametrize("is_folder_left", [False, True])
def test_a_process_that_outlives_the_command_is_not_disturbed(tmp_path, is_folder_left):
    (tmp_path / TARGET).touch()
    task = {"folder": str(tmp_path if is_folder_left else tmp_path / "gone"), "patterns": []}
    task |= {"extent": {}, "disk_reserve": 0}
    task["guard"] = {"temporary": str(tmp_path), "command": 0}
    command, environment = [sys.executable, "-c", "import torch, triton"], environment_for(capture=task) | NO_GPU
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240, check=False)
    assert (done.returncode, done.stderr) == (0, "")
