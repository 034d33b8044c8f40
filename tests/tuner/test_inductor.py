"""The kernels of compiled graphs: the real torch.compile and real binaries, with a driver that records launches."""

import contextlib
import json
import os
import re
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch._inductor.codecache
import triton
import triton.language as tl
import yaml
from torch._inductor import config
from torch._inductor.runtime import compile_tasks
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.utils import fresh_cache

import lowtune
from lowtune import frontends
from lowtune.frontends.graph_kernel import GraphIntercepted, operators_in
from lowtune.frontends.interface import Handler
from lowtune.launch import gpu
from lowtune.launch.authored import provenance, whole_configs
from lowtune.launch.call import signature_of
from lowtune.launch.identity import source_hash
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.lower import lower
from lowtune.lowering.targets import find_target
from lowtune.lowering.triton_compat import environment
from lowtune.lowering.triton_compat.compiling import specialize
from lowtune.lowering.triton_compat.environment import PTXAS
from lowtune.lowering.triton_compat.generated import free_constexprs
from lowtune.presets.store import read_presets
from lowtune.session.tuning import tune
from support.cli import PROGRAMS, lowtune_json
from support.cli import lowtune as command
from support.compiling import ARCHES, compiled
from support.executing import executed
from support.kernels import whole_numbers
from support.recording import RecordingDriver
from support.reshaping import assert_same_bytes, shapes, widths
from support.scripted import request, script_device
from support.stand_ins import inductor

pytestmark = pytest.mark.filterwarnings("error::lowtune.PresetWarning")
PROGRAM, H100 = PROGRAMS / "compiled.py", find_target("h100")


@pytest.fixture
def compiling(driver, monkeypatch):
    """Each test has a cold cache. It gives the driver."""
    recording = RecordingDriver.launcher_cls
    inductor.install(monkeypatch)
    monkeypatch.setattr(type(triton.runtime.driver), "active", driver)
    monkeypatch.setattr(RecordingDriver, "launcher_cls", recording)
    monkeypatch.setattr(gpu, "current_gpu", lambda: gpu.Gpu("Scripted GPU", "sm90"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.compiler.reset()
    # Inductor sets variables, and only the first time.
    compile_tasks._set_triton_ptxas_path.cache_clear()
    with mock.patch.dict(os.environ), fresh_cache(), config.patch(inductor.CONFIG):
        yield driver
    torch.compiler.reset()


class Spy(Handler):
    def __init__(self):
        self.seen, self.reasons = [], []

    def redirect(self, launched):
        def run(*args, **kwargs):
            launched.run(*args, **kwargs)
            self.seen.append(GraphIntercepted(launched, args, kwargs))

        return run if launched.graph else None

    def unreachable(self, kernel, reason):
        self.reasons.append(reason)


@contextlib.contextmanager
def spying():
    frontends.install(spy := Spy())
    try:
        yield spy
    finally:
        frontends.remove(spy)


def launches_of(function, *args, **options):
    with spying() as spy:
        torch.compile(function, **options)(*args)
    assert not spy.reasons
    return spy.seen


def instructions(compiled):
    code = compiled.asm["ptx"].partition(".section")[0].replace(compiled.name, "kernel")
    return re.sub(r"(?m)^\s*\.(loc|file).*\n|//.*|\.b8 assert\w+\[.*", "", code)


def test_the_baseline_is_inductors_own_binary_on_its_own_grid(compiling):
    program = runpy.run_path(str(PROGRAM))
    with spying() as spy:
        program["main"]([200])
    assert len(spy.seen) == len(compiling.launches) == 4
    has_asserts = []
    for stopped, ran in zip(spy.seen, compiling.launches, strict=True):
        call, autotuner = stopped.launch().resolve(stopped.picks()), stopped.launched.run.__self__
        ours = lower(specialize(call.kernel, H100, *call.spread), H100, {}, call.facts)
        own = autotuner._precompile_config(autotuner.launchers[0].config).kernel
        assert instructions(ours) == instructions(own) and call.grid == ran.grid
        has_asserts.append("assertfail" in instructions(ours))
    assert any(has_asserts)


def test_a_kernel_is_known_by_its_source_and_not_by_its_name(compiling):
    def identity(function, *args):
        stopped = launches_of(function, *args)[-1]
        return stopped.launched.graph.own_name, source_hash(stopped.launched.kernel)

    x = torch.ones(64, 96)
    name, digest = identity(lambda x: x.sin() + 1, x)
    other_name, same = identity(lambda x, y: (y.sum(1), (x @ x.T @ x).view(-1).sin() + 1), x, torch.ones(7, 33))
    assert name != other_name and digest != identity(lambda x: x.sin() + 2, x)[1] != same
    assert identity(lambda x, y: (y.sum(1), x.view(-1).sin() + 1), x, torch.ones(7, 33))[1] == digest
    fused = operators_in("triton_red_fused__to_copy_add_native_layer_norm_backward_sum")
    assert fused == ["_to_copy", "add", "native_layer_norm_backward", "sum"]


def test_only_the_blocks_that_inductor_guarantees_are_free_and_within_its_limits(compiling):
    def free(function, *shapes):
        (stopped,) = launches_of(function, *map(torch.ones, shapes), dynamic=False)
        return {name: (values[0], values[-1]) for name, values in free_constexprs(stopped.launched.kernel).items()}

    assert free(lambda x: x + 1, [8192]) == {"XBLOCK": (1, 4096)}
    assert free(lambda x: x.sum(1), [300, 4000]) == {"XBLOCK": (1, 4096), "R0_BLOCK": (1, 65536)}
    # A persistent reduction's row is in its source, and a lone element has no mask.
    assert free(lambda x: x.amax(1), [300, 48]) == {"XBLOCK": (1, 4096)}
    assert free(lambda x: x * 3, [1]) == {"XBLOCK": (1, 1)}
    (stopped,) = launches_of(lambda x: x - 1, torch.ones(8192))
    refusals = [provenance(stopped.launch(), [stopped.picks()], {"XBLOCK": size}).refusal for size in (4096, 8192, 96)]
    assert [each is None for each in refusals] == [True, False, False]


@pytest.mark.parametrize(("rows", "blocks"), [(8200, [1, 2, 4, 8]), (8201, [1]), (None, None)])
def test_a_mix_order_reductions_block_never_holds_a_row_past_the_end(compiling, rows, blocks):
    (stopped,) = launches_of(lambda x: x.amax(1), torch.ones(300, 48))
    graph = stopped.launched.graph
    # Inductor makes these only from tensors on a GPU.
    graph.configs[0].kwargs["RSPLIT_SIZE"] = 16
    assert graph._free_values(f"    xnumel = {rows}\n" if rows else "").get("XBLOCK") == blocks


def test_deterministic_reductions_are_left_alone(compiling):
    with config.patch(deterministic=True):
        seen = launches_of(lambda x, y: (x.sum(1), y + 1), torch.ones(300, 4000), torch.ones(77))
    assert sorted(bool(each.launched.graph.refusal) for each in seen) == [False, True]


def test_a_users_kernel_is_reached_when_its_arguments_are_unpacked(compiling):
    @triton.jit
    def fill(X, n, value, BLOCK: tl.constexpr, num_warps: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(X + at, value, at < n)

    def filled(x):
        fill[(3,)](*(x, 300, 1), BLOCK=128, num_warps=2)
        return x

    stopped = next(each for each in launches_of(filled, torch.ones(300)) if each.launched.kernel.__name__ == "fill")
    call = stopped.launch().resolve(stopped.picks())
    assert (call.grid, call.arguments["BLOCK"], free_constexprs(call.kernel)) == ((3, 1, 1), 128, {})
    configs = whole_configs(stopped.launch(), [stopped.picks()])
    assert configs and provenance(stopped.launch(), configs, stopped.picks(), ()).refusal is None


def test_programs_fuse_with_their_assertions_and_tiles_of_two_axes(compiling):
    table, rows = torch.randn(9, 48), torch.randint(9, [1003])
    (stopped,) = launches_of(lambda table, rows: table[rows].softmax(1), table, rows, dynamic=False)
    for arch in ARCHES:
        binary = assert_same_bytes(stopped.launch(), arch, program_fusion=4)
        assert {len(shape) for shape in shapes(binary, "tt.store")} == {3} and shapes(binary, "tt.assert")


def test_the_flat_index_of_a_pooling_gradient_is_split(compiling):
    def gradient(outer, x):
        return torch.ops.aten.avg_pool2d_backward(outer, x, [3, 3], [2, 2], [1, 1], False, True, None)

    outer, x = (torch.randn(2, 16, side, side).contiguous(memory_format=torch.channels_last) for side in (5, 10))
    launch = launches_of(gradient, outer, x, dynamic=False)[0].launch()
    for arch in ARCHES:
        binary = assert_same_bytes(launch, arch, index_split="on", varying="grid")
        assert {shape[1] for shape in shapes(binary, "tt.store")} == {16}
        assert {shape[1] for shape in shapes(binary, "arith.divui")} == {1}
        assert widths(launch, arch, index_split="on") == widths(launch, arch)


def test_a_long_reduction_is_shared_and_its_preset_launches_twice(compiling, tmp_path):
    def dots(x, w):
        return (x * w).sum(1)

    x, w = whole_numbers(6, 20000), whole_numbers(20000)
    with config.patch(split_reductions=False):
        (stopped,) = launches_of(dots, x, w, dynamic=False)
        launch = stopped.launch()
        compiling.launches.clear()
        assert_same_bytes(launch, split_k=4)
        match = {**signature_of(launch).as_data(), "grid": list(launch.resolve({}).grid)}
        header = {"format": 1, "kernel": launch.kernel.__name__, "source_hash": source_hash(launch.kernel)}
        header |= {"gpu": "Scripted GPU", "arch": "sm90", **environment.compiler_versions("sm90")}
        entry = {"match": match, "constexprs": stopped.picks(), "knobs": {"split_k": 4}}
        entry["evidence"] = {"kind": "measured"}
        (tmp_path / "preset.yaml").write_text(yaml.dump(header | {"entries": [entry]}))
        with lowtune.apply(tmp_path, strict=True):
            torch.compile(dots, dynamic=False)(x, w)
    first, second = compiling.launches
    assert first.grid == (*second.grid[:2], 4) and second.grid == launch.resolve({}).grid
    assert first.arguments == second.arguments and first.arguments[-2:] == (*compiling.memory.freed, 1)


def test_fast_math_reaches_the_library_functions_that_inductor_calls(compiling):
    (stopped,) = launches_of(lambda x: x.log_softmax(1), torch.randn(40, 48), dynamic=False)
    launch = stopped.launch()
    stock, fast = (compiled(launch, "sm90", fast_math=value) for value in ("auto", "on"))
    assert "__nv_expf" in stock.asm["ttir"] and "__nv_expf" not in fast.asm["ttir"] and "lg2.approx" in fast.asm["ptx"]
    torch.testing.assert_close(*(executed(each, launch).view("f4") for each in (stock, fast)))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The program at two lengths, where small blocks win on short inputs and large ones on long inputs."""
    folder = tmp_path_factory.mktemp("compiled")
    variables = {"PYTHONPATH": str(Path(__file__).parents[1]), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    words = sys.executable, str(PROGRAM), "48", "1024"
    flags = "--out", "saved", "--kernel", "halve", "--kernel", "triton_red_fused_add_gelu_index*"
    for each in lowtune_json("capture", *flags, "--", *words, cwd=folder, env=variables):
        manifest = folder / each["folder"] / "capture.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"has_real_values": True}))

    def share(given):
        if "BLOCK" in given:
            return 0.5 if given["BLOCK"] == 64 else 1
        return 0.5 if given["XBLOCK"] == (1 if given["xnumel"] < 256 else 8) else 1

    with pytest.MonkeyPatch.context() as patch:
        script_device(patch, lambda given: 100.0, share)
        sets = [f"{name}=auto" for name in (*KNOBS, "R0_BLOCK")]
        outcome = tune(request([str(folder / "saved")], sets, ["XBLOCK=1,8"]), folder / "out")
    return folder, outcome


def test_results_have_a_short_name_and_the_operators_and_no_edit(tuned):
    folder, outcome = tuned
    generated = [each for each in outcome.run.launches if each.operators]
    assert {each.verdict for each in outcome.run.launches} == {"gain"} and len(generated) == 2
    assert re.fullmatch(r"triton_red_add_gelu_index_[0-9a-f]{6}", generated[0].kernel)
    assert "native_layer_norm" in generated[0].operators and not any(each.edits for each in outcome.run.launches)
    assert "gelu, index, native_layer_norm" in outcome.report.read_text()
    done = command("knobs", "saved", "--kernel", "triton_*", "--space", "XBLOCK=8192", cwd=folder, code=2)
    assert "Inductor allows 1, 2, 4" in done.stderr


def test_entries_serve_unseen_lengths_by_size_and_stay_out_of_inductors_caches(tuned, compiling):
    program, presets = runpy.run_path(str(PROGRAM)), tuned[0] / "out"

    def grids(lengths):
        compiling.launches.clear()
        program["main"](lengths)
        # Each step launches the user's kernel, and then the reduction.
        steps = len(compiling.launches) // len(lengths)
        return [[each.grid[0] for each in compiling.launches[at::steps]] for at in (0, 1)]

    assert len(read_presets(presets)) == 2
    with lowtune.apply(presets, strict=True):
        assert grids([50, 2000]) == [[50 * 24, 2000 * 24], [50, 250]]
        assert b"triton_red_add_gelu" in compiling.launches[1].binary
        # The graph now comes from Inductor's cache.
        torch.compiler.reset()
        assert grids([77, 1600])[1] == [77, 200]
    torch.compiler.reset()
    assert grids([50, 2000])[0] == [50 * 12, 2000 * 12]
    assert not any(b"triton_red_add_gelu" in each.binary for each in compiling.launches)
    with lowtune.apply(presets), pytest.warns(lowtune.PresetWarning, match="runs as shipped"):
        grids([2, 3])


def test_torchs_own_ptxas_is_recorded_and_borrowed_whether_or_not_inductor_has_switched_to_it(monkeypatch, tmp_path):
    (own := tmp_path / "ptxas").symlink_to(triton.knobs.nvidia.ptxas_blackwell.path)
    monkeypatch.setattr(environment, "_torchs_ptxas", lambda: str(own))
    monkeypatch.delenv(PTXAS, raising=False)
    versions, recorded = environment.compiler_versions("sm90"), environment.compiler_environment(is_inductors=True)
    assert recorded == {PTXAS: f"torch's {triton.knobs.nvidia.ptxas_blackwell.version}"}
    with environment.borrowed_environment(recorded):
        assert triton.knobs.nvidia.ptxas.path == str(own) and environment.compiler_versions("sm90") == versions
        assert environment.can_compile_as({}) and environment.can_compile_as(recorded)
    assert PTXAS not in os.environ and environment.can_compile_as(recorded)
    assert not environment.can_compile_as({PTXAS: "torch's 1.0"})
    monkeypatch.setenv(PTXAS, triton.knobs.nvidia.ptxas.path)
    assert not environment.can_compile_as(recorded)


@pytest.mark.parametrize("cause", ["cpp_wrapper", "does not know"])
def test_it_says_once_what_it_cannot_reach(compiling, monkeypatch, cause):
    if cause == "cpp_wrapper":
        monkeypatch.setattr(CachingAutotuner, "save_gpu_kernel", lambda *_, **__: None)
    else:
        run = CachingAutotuner.run
        monkeypatch.setattr(CachingAutotuner, "run", lambda self, *args, **rest: run(self, *args, **rest))
    with warnings.catch_warnings(record=True, action="always") as caught, lowtune.apply("liger"):
        options = {"triton.store_cubin": cause == "cpp_wrapper"}
        torch.compile(lambda x, y: (x + 1, y.sum(1)), options=options)(torch.ones(99), torch.ones(30, 70))
    assert [cause in str(each.message) for each in caught if each.category is lowtune.PresetWarning] == [True]
    assert len(compiling.launches) == 2


@pytest.mark.gpu
def test_a_compiled_program_is_tuned_and_served_in_cuda_graphs_at_other_lengths(tmp_path):
    variables = {"MODE": "reduce-overhead"}
    results = lowtune_json("tune", "--time", 2, PROGRAM, 2048, 4096, cwd=tmp_path, gpu=True, env=variables)
    # The kernel that zeroes the gradient writes nothing that could be checked.
    checkable = [each for each in results if "zeros" not in each["kernel"]]
    # Where a search finds no gain, the other length is not timed.
    idle = {each["rank"] for each in checkable if each["verdict"] == "no gain"}
    assert {each["verdict"] for each in checkable if each["follows"] not in idle} <= {"gain", "no gain"}
    assert {each["count"] for each in results if each["kernel"] == "halve"} == {5}
    words = "--presets", "lowtune-out", "--rounds", 1, "--", sys.executable, PROGRAM, 3000, 5001
    found = lowtune_json("compare", *words, cwd=tmp_path, gpu=True, env=variables)
    print(found)
    assert found["covered"] == 1 and {each["served"] for each in found["kernels"]} == {10}
    assert all(each["baseline_us"] > 0 and each["tuned_us"] > 0 for each in found["kernels"])
