"""Proved tiles from the search to a running program: real compiles, with stand-ins for the GPU."""

import runpy
import sys
from dataclasses import replace

import pytest
import torch
import triton
import yaml

import lowtune
from lowtune.launch.identity import source_hash
from lowtune.launch.tiles import claim_of
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.presets.store import read_presets
from lowtune.profiles.runs import find_run, read_run
from lowtune.session import verifying
from lowtune.session.tuning import tune
from lowtune.workers.compiling import build_job
from support import tiled
from support.cli import lowtune as command
from support.cli import lowtune_json
from support.compiling import job_of
from support.recording import GPU
from support.scripted import capture_as_if_run, request, script_device, succeeds

pytestmark = pytest.mark.filterwarnings("error::lowtune.PresetWarning")
PROGRAM = """
import sys, torch, triton, triton.language as tl

@triton.jit
def quantise(X, Y, n, BLOCK: tl.constexpr, LEVELS: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.floor(tl.load(X + at, at < n) * LEVELS), at < n)

def run(n):
    x = torch.rand(n, device="cuda" if torch.cuda.is_available() else "cpu")
    y = torch.empty_like(x)
    quantise[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n, BLOCK=64, LEVELS=16)
    assert not x.is_cuda or torch.equal(y, (x * 16).floor())

if __name__ == "__main__":
    for n in map(int, sys.argv[1:] or [50_001]):
        run(n)
"""


def test_a_tile_with_no_autotuner_is_tried_first_recorded_and_served_over_a_range(
    tmp_path, monkeypatch, driver, capsys
):
    saved, out = capture_as_if_run(tmp_path, PROGRAM), tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch:
        script_device(patch, lambda _: 100.0, lambda settings: 0.5 if settings["BLOCK"] == 256 else 1)
        patch.setattr("lowtune.launch.gpu.current_gpu", lambda: GPU)
        idle = [f"{name}=auto" for name in KNOBS if name != "load_cache"]
        assert succeeds(tune(request(saved, idle, trials=4), out))
        (result,), summary = read_run(find_run(out)).launches, capsys.readouterr().out
        assert succeeds(verifying.verify(out, request(saved)))
    assert [trial.changes for trial in result.history[1:]] == [{"BLOCK": each} for each in (128, 32, 256)]
    assert (result.proved, result.named) == ({"BLOCK": 256}, {}) and "only the check" not in summary
    assert "proved from the IR" in summary and "not proved for LEVELS: at line 7" in summary
    entries = [each for each in read_presets(out)[0].entries if not each.is_as_shipped]
    assert all(each.proved == ["BLOCK"] for each in entries) and any(each.match.has_ranges for each in entries)
    with lowtune.apply(out):
        run = runpy.run_path(str(tmp_path / "main.py"))["run"]
        run(50_001), run(77_777), run(77_779)
    assert [each.grid[0] for each in driver.launches] == [196, 304, 304]


@pytest.mark.parametrize("listed", [(), (64, 128)])
def test_a_short_kernel_keeps_to_the_authors_tiles(tmp_path, monkeypatch, listed):
    tuner = f"@triton.autotune([triton.Config(dict(BLOCK=each)) for each in {listed}], [])\n@triton.jit"
    program = PROGRAM.replace("@triton.jit", tuner).replace("BLOCK=64, LEVELS", "LEVELS") if listed else PROGRAM
    saved = capture_as_if_run(tmp_path, program)
    script_device(monkeypatch, lambda _: 20.0, lambda settings: 64 / settings["BLOCK"])
    (result,) = tune(request(saved, [f"{name}=auto" for name in KNOBS]), tmp_path / "out").run.launches
    assert [trial.changes for trial in result.history[1:]] == [{"BLOCK": each} for each in listed[1:]]
    assert listed or "cost on the host" in result.fixed["BLOCK"]


@pytest.mark.parametrize("warps", [4, 2], ids=["as shipped", "with what gains on the author's tile"])
def test_where_a_proof_does_not_hold_its_tile_is_passed_over_in_silence(tmp_path, driver, warps):
    def share(settings):
        tile = settings.get("BLOCK", 64), settings.get("num_warps", 4)
        return {(128, 4): 0.5, (256, 4): 0.6, (32, 4): 0.7, (64, 2): 0.9}.get(tile, 1)

    def fault(task, candidate, _):
        assert task.launch.keywords["n"] % candidate.settings["BLOCK"] == 0

    configs = f"[triton.Config(dict(BLOCK=64), num_warps=each) for each in {sorted({4, warps})[::-1]}]"
    program = PROGRAM.replace("@triton.jit", f"@triton.autotune({configs}, [])\n@triton.jit")
    program, out = program.replace(", at < n", "").replace("BLOCK=64, LEVELS", "LEVELS"), tmp_path / "out"
    (tmp_path / "odd").mkdir()
    saved, odd = (
        capture_as_if_run(tmp_path / at, program.replace("50_001", n)) for at, n in (("", "512"), ("odd", "576"))
    )
    with pytest.MonkeyPatch.context() as patch:
        script_device(patch, lambda _: 100.0, share, fault)
        patch.setattr("lowtune.launch.gpu.current_gpu", lambda: GPU)
        idle = [f"{name}=auto" for name in KNOBS if name != "num_warps"]
        assert succeeds(tune(request(saved, idle, trials=6), out))
        with lowtune.apply(out, strict=True):
            kernel = runpy.run_path(str(tmp_path / "main.py"))["quantise"]
            for n in (1024, 1088):
                ran = kernel[lambda meta: (meta["n"] // meta["BLOCK"],)](torch.ones(n), torch.ones(n), n, LEVELS=16)
        assert succeeds(verifying.verify(out, request(odd)))
        # A smaller tile wins at this size. The first cannot be timed here, and so has not lost.
        assert succeeds(tune(request(odd, idle, trials=6), out))
        with lowtune.apply(out, strict=True):
            for n in (1024, 1088):
                kernel[lambda meta: (meta["n"] // meta["BLOCK"],)](torch.ones(n), torch.ones(n), n, LEVELS=16)
    assert [each.grid[0] for each in driver.launches] == [8, 17, 8, 34]
    assert ran.metadata.num_warps == warps


@pytest.fixture
def applied(tmp_path, driver):
    """Applies an entry for all sizes, as if written by hand. It gives a kernel that no test has launched."""
    undo = []

    def apply(kernel, constexprs, wrap=lambda kernel: kernel, proved=("B",), heuristics=None, **passed):
        sizes = {"X": "float32[any] strides [1]", "Y": "float32[any] strides [1]", "n": "any int"}
        match = {"arguments": sizes | passed, "grid": ["any", 1, 1], "heuristics": heuristics or {}}
        entry = {"match": match, "constexprs": constexprs, "proved": [*proved], "evidence": {"kind": "measured"}}
        header = {"kernel": kernel.__name__, "source_hash": source_hash(kernel), "gpu": GPU.model, "arch": "sm90"}
        (path := tmp_path / "preset.yaml").write_text(
            yaml.dump({"format": 1, **header, **compiler_versions("sm90"), "entries": [entry]})
        )
        undo.append(lowtune.apply(path).undo)
        return wrap(triton.jit(kernel.fn))

    yield apply
    undo.pop()()


def launch(kernel, n, live=None, **keywords):
    return kernel[lambda meta: (triton.cdiv(live or n, meta["B"]),)](torch.ones(n), torch.ones(n), n, **keywords)


def test_each_launch_must_cover_what_the_authors_grid_would(applied, driver):
    kernel = applied(tiled.unmasked, {"B": 128}, B=32)
    launch(kernel, 1024, B=32), launch(kernel, 1024, B=32)
    with pytest.warns(lowtune.PresetWarning, match="not proved here: the grid would cover other indices"):
        # The arguments, and the grid with the new tile, are those of the launches before.
        launch(kernel, 1024, live=992, B=32)
    launch(kernel, 1056, B=32), launch(kernel, 2048, B=32)
    kernel[(32,)](torch.ones(1024), torch.ones(1024), 1024, B=32)
    assert [each.grid[0] for each in driver.launches] == [8, 8, 31, 33, 16, 32]
    assert [each.arguments[-1] for each in driver.launches] == [128, 128, 32, 32, 128, 32]


def test_a_known_launch_calls_no_grid_function_unless_that_could_change_its_answer(applied, driver):
    kernel, x, y, called = applied(tiled.unmasked, {"B": 128}, B=32), torch.ones(1024), torch.ones(1024), []
    count, counts = 1024, [1024]

    def of_integer(meta):
        return (triton.cdiv(count, meta["B"]),)

    def of_list(meta):
        return (triton.cdiv(counts[0], meta["B"]),)

    for grid in (of_integer, of_list):
        kernel[grid](x, y, 1024, B=32)
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        for grid in (of_integer, of_list):
            kernel[grid](x, y, 1024, B=32)
    finally:
        sys.setprofile(None)
    assert "of_integer" not in called and "of_list" in called
    count = counts[0] = 992
    with pytest.warns(lowtune.PresetWarning, match="not proved here"):
        for grid in (of_integer, of_list):
            kernel[grid](x, y, 1024, B=32)
    assert [each.grid[0] for each in driver.launches] == [8, 8, 8, 8, 31, 31]


def test_a_known_grid_follows_a_global_integer(applied, driver):
    kernel, x, y, called = applied(tiled.unmasked, {"B": 128}, B=32), torch.ones(1024), torch.ones(1024), []
    grid = eval("lambda meta: (triton.cdiv(count, meta['B']),)", scope := {"triton": triton, "count": 1024})
    kernel[grid](x, y, 1024, B=32)
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        kernel[grid](x, y, 1024, B=32)
    finally:
        sys.setprofile(None)
    scope["count"] = 512
    kernel[grid](x, y, 1024, B=32)
    assert grid.__code__ not in called and [each.grid[0] for each in driver.launches] == [8, 8, 4]


@pytest.mark.parametrize(
    ("trap", "proved", "reason"),
    [("a scan", ["B"], "not proved here: at line .* tt.scan mixes"), ("none", [], "neither the author's")],
)
def test_an_entrys_word_is_not_a_proof(applied, driver, trap, proved, reason):
    kernel = applied(tiled.program_trap, {"B": 128}, proved=proved, B=32, TRAP=trap)
    with pytest.warns(lowtune.PresetWarning, match=reason):
        launch(kernel, 1001, B=32, TRAP=trap)
    assert driver.launches[-1].grid[0] == 32


def test_the_program_sees_the_authors_tile_and_binary(applied, driver):
    configs = [triton.Config({"B": size}) for size in (32, 64)]
    kernel = applied(tiled.scale, {"B": 16}, triton.autotune(configs, key=[]))
    binaries = [launch(kernel, 1001) for _ in range(2)]
    binaries[1][(32, 1, 1)](*driver.launches[0].arguments)
    tuned, again, own = driver.launches
    assert tuned.grid[0] == again.grid[0] == 63 and tuned.binary == again.binary != own.binary
    assert kernel.best_config.kwargs == {"B": 32} and "tensor<32x" in binaries[0].asm["ttir"]


def test_a_heuristic_must_give_the_same_with_both_tiles(applied, driver):
    wrap = triton.heuristics({"TRAP": lambda given: given["n"] % given["B"] == 0})
    kernel = applied(tiled.program_trap, {"B": 128}, wrap, heuristics={"TRAP": "any bool"}, B=32)
    launch(kernel, 1024, B=32), launch(kernel, 1040, B=32)
    with pytest.warns(lowtune.PresetWarning, match="heuristic may give another TRAP"):
        launch(kernel, 1056, B=32)
    assert [each.grid[0] for each in driver.launches] == [8, 9, 33]


def test_a_heuristic_that_keeps_the_tile_for_another_kernel_keeps_the_authors(applied, driver):
    shown = []
    wrap = triton.heuristics({"TRAP": lambda given: bool(shown.append(given["B"]))})
    kernel = applied(tiled.program_trap, {"B": 128}, wrap, heuristics={"TRAP": "any bool"}, B=32)
    launch(kernel, 1024, B=32), launch(kernel, 1024, B=32)
    assert driver.launches[-1].grid[0] == 8 and shown[-3:] == [32, 128, 32]


def test_a_hook_may_read_the_tile_so_none_is_proved(applied, driver):
    configs = [triton.Config({"B": 32}, pre_hook=lambda _: None)]
    kernel = applied(tiled.scale, {"B": 128}, triton.autotune(configs, key=[]))
    with pytest.warns(lowtune.PresetWarning, match="neither the author's"):
        launch(kernel, 1001)
    assert driver.launches[-1].grid[0] == 32


def test_a_proved_tile_is_still_held_to_the_precision_of_the_authors():
    product = tiled.matrices(tiled.grouped, 128, 128, 128, torch.float8_e4m3fn, GROUP=2, CUT=True)

    def refusal(**tile):
        claim = claim_of(product, tile, dict.fromkeys(tile, 32))
        return build_job(replace(job_of(product, "sm90", **tile), claim=claim)).refusal

    assert "less precise" in refusal(BM=64) and refusal(BN=64) is None


@pytest.mark.gpu
def test_on_a_gpu_a_proved_tile_gains_and_is_right_at_other_sizes(tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    (result,) = lowtune_json("tune", "--trials", 12, "main.py", 2**24 + 1, cwd=tmp_path, gpu=True)
    assert result["verdict"] == "gain" and result["proved"]["BLOCK"] > 64
    program = sys.executable, "main.py", 2**24 + 1, 2**24 + 77, 3 * 2**23 + 16
    command("run", "--presets", "lowtune-out", "--strict", "--", *program, cwd=tmp_path, gpu=True)
