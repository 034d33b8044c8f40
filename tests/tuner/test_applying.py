"""Presets in a running program: real compiles, with a driver that records what would be launched."""

import copy
import enum
import gc
import itertools
import random
import runpy
import subprocess
import sys
import threading
import warnings
import weakref

import pytest
import torch
import triton
import triton.language as tl
import yaml
from triton.tools.tensor_descriptor import TensorDescriptor

import lowtune
from lowtune.capture.calling import capture_call
from lowtune.capture.extent import TARGET
from lowtune.capture.store import find_captures
from lowtune.launch import gpu
from lowtune.launch.authored import whole_configs
from lowtune.launch.call import Launch, signature_of
from lowtune.launch.identity import source_hash
from lowtune.launch.signature import Signature, covers_all, read_argument
from lowtune.launch.wrappers import AutotuneLayer, config_values
from lowtune.lowering.knobs.registry import custom_digests
from lowtune.lowering.targets import find_target
from lowtune.lowering.triton_compat.compiling import specialize
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.lowering.triton_compat.functions import by_name
from lowtune.lowering.triton_compat.launching import PlannedKernel
from lowtune.observer import SILENT
from lowtune.presets.dispatch import Dispatcher
from lowtune.presets.launch_key import Cells, LaunchKey
from support.cli import NO_GPU
from support.cli import lowtune as command
from support.kernels import launch_of
from support.recording import GPU

pytestmark = pytest.mark.filterwarnings("error::lowtune.PresetWarning")
SIZES = {"X": "float32[512..4096] strides [1]", "Y": "float32[512..4096] strides [1]", "n": "512..4096"}


@pytest.fixture
def shift():
    @triton.jit
    def shift(X, Y, n, step, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(X + at, EVEN | (at < n)) + step, EVEN | (at < n))

    return shift


@pytest.fixture
def preset(tmp_path, shift):
    """Writes one for `shift` at 1,024 elements, with parts replaced."""
    names = itertools.count()

    def write(arguments=None, match=None, entry=None, **top):
        given = {"X": "float32[1024] strides [1]", "Y": "float32[1024] strides [1]", "n": 1024, "step": "any float"}
        matched = {"arguments": given | ({"BLOCK": 512} if arguments is None else arguments), "grid": [2, 1, 1]}
        entries = [{"match": matched | (match or {}), "knobs": {"vector_width": 32}, "evidence": {"kind": "measured"}}]
        header = {"format": 1, "kernel": "shift", "source_hash": source_hash(shift), "gpu": GPU.model, "arch": "sm90"}
        path = tmp_path / f"{next(names)}.yaml"
        path.write_text(yaml.dump(header | compiler_versions("sm90") | {"entries": [entries[0] | (entry or {})]} | top))
        return path

    return write


def launch(kernel, n=1024, **keywords):
    keywords = keywords if isinstance(kernel, triton.runtime.Autotuner) else {"BLOCK": 512} | keywords
    return kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](torch.ones(n), torch.ones(n), n, 0.5, **keywords)


def is_tuned(compiled):
    return ".v4." not in compiled.asm["ptx"]


def test_apply_undo_apply_and_other_kernels_are_untouched(driver, shift, preset):
    @triton.jit
    def other(X):
        tl.store(X, 1.0)

    classes = [dict(vars(kind)) for kind in (triton.JITFunction, triton.runtime.Autotuner)]
    stock, path = launch(shift), preset()
    for _ in range(2):
        with lowtune.apply(path):
            assert is_tuned(launch(shift)) and driver.launches[-1].binary != stock.kernel
            other[(1,)](torch.ones(1))
            assert other.run.__func__ is classes[0]["run"]
        assert launch(shift) is stock and not is_tuned(stock)
    assert classes == [dict(vars(kind)) for kind in (triton.JITFunction, triton.runtime.Autotuner)]
    assert "run" not in vars(shift) | vars(other)
    gc.collect()
    assert len(driver.loaded) == 3 and not driver.unloaded


def test_the_latest_presets_win_and_each_is_undone_alone(driver, shift, preset):
    first, second = lowtune.apply(preset()), lowtune.apply(preset(entry={"knobs": {"num_warps": 2}}))
    assert launch(shift).metadata.num_warps == 2
    second.undo(), second.undo()
    assert is_tuned(launch(shift)) and launch(shift).metadata.num_warps == 4
    first.undo()


def test_the_binary_gets_what_triton_would_give_it(driver, shift, preset):
    x, y = torch.ones(1024), torch.ones(1024)
    shift[(2,)](x, y, 1024, 0.5, 512)
    with lowtune.apply(preset()):
        shift[(2,)](x, y, 1024, 0.5, 512)
        shift.run(BLOCK=512, step=0.5, Y=y, n=1024, X=x, grid=[2], warmup=False)
        assert not is_tuned(shift.warmup(x, y, 1024, 0.5, 512, grid=(2,)))
    stock, *tuned = driver.launches
    assert [(each.grid, [*map(id, each.arguments[:2])], each.arguments[2:]) for each in tuned] == [
        (stock.grid, [id(x), id(y)], stock.arguments[2:])
    ] * 2


def test_a_persistent_binary_launches_its_blocks_on_every_path(driver, shift, preset):
    n, seen = 512 * 200, []
    sizes = {"X": f"float32[{n}] strides [1]", "Y": f"float32[{n}] strides [1]", "n": n, "BLOCK": 512}
    with lowtune.apply(preset(sizes, {"grid": [200, 1, 1]}, {"knobs": {"persistent": 1}})):
        binary = launch(shift, n)
        launch(shift, n)
        with triton.knobs.runtime.scope():
            triton.knobs.runtime.launch_enter_hook = seen.append
            launch(shift, n)
        shift.add_pre_run_hook(lambda *args, **kwargs: None)
        launch(shift, n)
    assert [each.grid for each in driver.launches] == [(132, 1, 1)] * 4 and len(seen) == 1
    binary[(199, 1, 1)](*driver.launches[0].arguments)
    assert driver.launches[-1].grid == (199, 1, 1) and driver.launches[-1].binary != driver.launches[0].binary


def test_one_persistent_binary_serves_a_range_and_is_passed_each_grid(driver, shift, preset):
    sizes = {name: size.replace("4096", "204800") for name, size in SIZES.items()} | {"BLOCK": 512}
    with lowtune.apply(preset(sizes, {"grid": ["1..400", 1, 1]}, {"knobs": {"persistent": 1}})):
        (binary,) = {launch(shift, 512 * programs) for programs in (3, 400)}
    assert [(each.grid[0], *each.arguments[6:]) for each in driver.launches] == [(3, 3, 1, 1), (132, 400, 1, 1)]
    assert [*binary.src.signature.values()][6:] == ["i32"] * 3


def test_a_range_never_serves_a_grid_that_cuda_would_refuse(driver, shift, preset):
    with lowtune.apply(preset(match={"grid": [2, "1..100000", 1]})):
        assert is_tuned(shift[2, 65535](torch.ones(1024), torch.ones(1024), 1024, 0.5, BLOCK=512))
        with pytest.warns(lowtune.PresetWarning, match="its grid"):
            assert not is_tuned(shift[2, 65536](torch.ones(1024), torch.ones(1024), 1024, 0.5, BLOCK=512))


def test_launches_with_one_key_have_one_description(shift):
    whole, other = torch.ones(8192), torch.ones(8192)
    views = [whole[:64], whole[1:65], whole[64:128], whole[:128:2], whole[:64].view(8, 8), whole[:64].view(torch.int32)]
    views += [
        other[:64],
        torch.from_dlpack(whole[32:96]),
        triton.reinterpret(other[:64], tl.int32),
        None,
        (other[:64], 1),
    ]
    views += [TensorDescriptor.from_tensor(other.view(-1, 64), [rows, 64]) for rows in (8, 16)]
    seen = {}
    for values in itertools.product(views, views, (1, True, 64, 1.0), (0.5, 2), (512, 512.0, "a", tl.float16, [1])):
        key, _ = LaunchKey(shift, shift.arg_names[:5], values, Cells([], is_exact=True)).key(values)
        description = repr(signature_of(launch_of(shift, (1,), *values)).as_data())
        assert seen.setdefault((key, *map(type, values)), description) == description
    assert by_name(shift, values, {})["BLOCK"] == [1] and len(seen) > 5000


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"source_hash": "0"}, "source has changed"),
        ({"gpu": "Another"}, "not tuned on this GPU"),
        ({"triton": "3.0.0"}, "another compiler"),
        ({"arguments": {"BLOCK": 256}}, "no entry matches"),
        ({"match": {"grid": [3, 1, 1]}}, "its grid"),
        ({"entry": {"knobs": {"loop_stages": 3}}}, "loop_stages does not apply"),
        ({"entry": {"constexprs": {"ptx_options": "-O0"}}}, "not one of its constexprs"),
    ],
)
def test_what_does_not_apply_warns_once_or_fails_in_strict_mode(driver, shift, preset, changed, reason):
    with lowtune.apply(preset(**changed)), warnings.catch_warnings(record=True, action="always") as caught:
        assert not any(is_tuned(launch(shift)) for _ in range(3))
    assert [reason in str(each.message) for each in caught if each.category is lowtune.PresetWarning] == [True]
    with lowtune.apply(preset(**changed), strict=True), pytest.raises(lowtune.PresetError, match=reason):
        launch(shift)
    assert len(driver.launches) == 3


def test_a_crash_of_the_compiler_does_not_take_the_program_down(driver, shift, preset, tmp_path, monkeypatch):
    (tmp_path / "fatal.py").write_text(
        "import os, lowtune\nclass Fatal(lowtune.Knob):\n    name, values = 'fatal', [1]\n"
        "    def rewrite(self, text, value):\n        os.abort()\n"
    )
    monkeypatch.setenv("LOWTUNE_KNOBS", str(tmp_path / "fatal.py"))
    path = preset(match={"custom_knobs": custom_digests(["fatal"])}, entry={"knobs": {"fatal": 1}})
    with lowtune.apply(path), pytest.warns(lowtune.PresetWarning, match="ended with code -6"):
        assert not is_tuned(launch(shift))


def test_a_thousand_sizes_take_two_binaries_and_fold_no_size(driver, shift, preset):
    knobs = {"knobs": {"vector_width": 32, "specialize": "on"}}
    with lowtune.apply(preset(SIZES | {"BLOCK": 512, "step": 3}, {"grid": ["1..8", 1, 1]}, knobs)):
        for n in range(512, 1512):
            compiled = shift[(triton.cdiv(n, 512),)](torch.ones(n), torch.ones(n), n, 3, 512)
            assert "tt.splat %n" in compiled.asm["ttir"] and "3.000000e+00" in compiled.asm["ttir"]
        assert len(driver.loaded) == 2
        for n, step in ((511, 3), (4097, 3), (1024, 4)):
            with warnings.catch_warnings(action="ignore"):
                assert "3.000000e+00" not in shift[(2,)](torch.ones(n), torch.ones(n), n, step, 512).asm["ttir"]


@pytest.fixture
def tuned_by_author(shift):
    calls = []
    configs = [triton.Config({"BLOCK": size}, pre_hook=lambda args: calls.append(args["BLOCK"])) for size in (256, 512)]
    pruning = {"early_config_prune": lambda configs, args, **_: configs[:1] if args["n"] == 999 else configs}

    def bench(call, quantiles):
        calls.append("benchmark")
        return [1.0] * 3

    inner = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})(shift)
    return triton.autotune(configs, ["n"], pruning, do_bench=bench)(inner), calls


RANGED = {"grid": ["1..32", 1, 1], "heuristics": {"EVEN": "any bool"}}


def test_wrappers_run_and_the_authors_autotuner_only_outside_the_entries(driver, preset, tuned_by_author):
    kernel, calls = tuned_by_author
    with lowtune.apply(preset(SIZES, RANGED, {"constexprs": {"BLOCK": 512}, "shipped": {"BLOCK": 256}})):
        assert all(is_tuned(launch(kernel, n)) for n in (1024, 1024, 1040))
        assert [(each.grid[0], each.arguments[-1]) for each in driver.launches] == [(2, True), (2, True), (3, False)]
        assert calls == [512] * 3 and kernel.best_config.kwargs == {"BLOCK": 512}
        with pytest.warns(lowtune.PresetWarning, match="neither the author's at this launch"):
            launch(kernel, 999)
        assert kernel.best_config.kwargs == {"BLOCK": 256}
        with pytest.warns(lowtune.PresetWarning, match="no entry"):
            launch(kernel, 8192)
        assert calls.count("benchmark") >= 2


def test_a_tile_that_the_author_did_not_list_applies_to_exact_sizes_only(driver, preset, tuned_by_author):
    tile = {"constexprs": {"BLOCK": 1024}, "named": ["BLOCK"]}
    with lowtune.apply(preset(SIZES, RANGED, tile)), pytest.warns(lowtune.PresetWarning, match="BLOCK=1024"):
        launch(tuned_by_author[0])
    with lowtune.apply(preset({}, {"grid": [1, 1, 1], "heuristics": {"EVEN": True}}, tile)):
        assert is_tuned(launch(tuned_by_author[0]))


def test_subclasses_copies_and_other_tools_patches(driver, shift, preset, monkeypatch):
    with lowtune.apply(preset({}, entry={"constexprs": {"BLOCK": 512}})), warnings.catch_warnings(action="ignore"):

        class Own(triton.runtime.Autotuner):
            def run(self, *args, **kwargs):
                return super().run(*args, **kwargs)

        kernel = Own(shift, shift.arg_names, [triton.Config({"BLOCK": 512})], [], None, None)
        assert is_tuned(launch(kernel)) and not is_tuned(launch(kernel, 2048))
        twin = copy.copy(kernel)
        twin.configs = [triton.Config({"BLOCK": 128})]
        launch(twin, 2048)
        assert driver.launches[-1].grid == (16, 1, 1)
    with lowtune.apply(preset()), monkeypatch.context() as patch:
        run = triton.JITFunction.run
        patch.setattr(triton.JITFunction, "run", lambda *args, **kwargs: run(*args, **kwargs))
        assert is_tuned(launch(shift))


def test_threads_compile_once_and_each_gpu_takes_its_own_preset(driver, shift, preset, monkeypatch):
    monkeypatch.setattr(gpu, "current_gpu", lambda: gpu.Gpu(f"GPU {driver.device}", "sm90"))
    preset(gpu="GPU 0")
    with lowtune.apply(preset(gpu="GPU 1", entry={"knobs": {"num_warps": 2}}).parent):
        threads = [threading.Thread(target=lambda: [launch(shift) for _ in range(50)]) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert (len(driver.launches), len(driver.loaded)) == (200, 1)
        driver.device = 1
        assert launch(shift).metadata.num_warps == 2


def test_profilers_see_the_launch_and_no_tensor_is_kept_alive(driver, shift, preset):
    names, x = [], torch.ones(1024)
    hook, reference = lambda metadata: names.append(metadata.get()["name"]), weakref.ref(x)
    triton.knobs.runtime.launch_enter_hook.add(hook)
    with lowtune.apply(preset()):
        shift[(2,)](x, torch.ones(1024), 1024, 0.5, 512)
        triton.knobs.runtime.launch_enter_hook.remove(hook)
        del x
        driver.launches.clear(), gc.collect()
        assert names == ["shift"] and reference() is None


def test_what_triton_or_an_autotuner_tells_apart_has_its_own_key():
    @triton.jit(do_not_specialize=["sizes", "n"])
    def kernel(sizes, n):
        pass

    def keys(*launches, keyed=()):
        return len({LaunchKey(kernel, kernel.arg_names, each, Cells([]), keyed).key(each)[0] for each in launches})

    assert keys(((1,), 5), ((5,), 5), ((16,), 5), ((7,), 5)) == 3
    assert (keys(((), 5), ((), 6)), keys(((), 5), ((), 2**31)), keys(((), 5), ((), 6), keyed=["n"])) == (1, 2, 2)


@pytest.mark.parametrize("name", ["run", "instance", "self", "grid", "warmup"])
def test_an_argument_may_have_any_name(driver, preset, tmp_path, name):
    source = f"import triton, triton.language as tl\n@triton.jit\ndef shift(X, {name}):\n    tl.store(X, {name})\n"
    (tmp_path / "named.py").write_text(source)
    kernel = runpy.run_path(str(tmp_path / "named.py"))["shift"]
    match = {"arguments": {"X": "float32[1] strides [1]", name: 5}, "grid": [1, 1, 1]}
    with lowtune.apply(preset(match=match, entry={"knobs": {"num_warps": 2}}, source_hash=source_hash(kernel))):
        assert [kernel[(1,)](torch.ones(1), 5).metadata.num_warps for _ in range(2)] == [2, 2]
        with pytest.warns(lowtune.PresetWarning, match="no entry"):
            kernel[(1,)](torch.ones(1), **{name: 6}) if name in ("run", "instance") else kernel[(1,)](torch.ones(1), 6)


def test_a_late_pre_run_hook_runs(driver, shift, preset):
    calls = []
    with lowtune.apply(preset()):
        launch(shift)
        shift.add_pre_run_hook(lambda *_, **__: calls.append(1))
        assert is_tuned(launch(shift)) and calls


def test_a_configs_hook_comes_after_reset_to_zero(driver, shift, preset):
    configs = [triton.Config({"BLOCK": size}, pre_hook=lambda args: args["Y"].fill_(7)) for size in (256, 512)]
    with lowtune.apply(preset({}, entry={"constexprs": {"BLOCK": 512}})):
        launch(triton.autotune(configs, ["n"], reset_to_zero=["Y"])(shift))
    assert driver.launches[-1].arguments[1][0] == 7


@pytest.mark.parametrize("has_run", [False, True])
def test_torch_compile_traces_the_kernel_and_a_backend_that_launches_it_eagerly_is_served(
    driver, shift, preset, monkeypatch, has_run
):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda *_, **__: True)
    kernel = triton.heuristics({"BLOCK": lambda _: 512})(shift)

    def shifted(x, y):
        kernel[(2,)](x, y, 1024, 0.5)
        return y + 1

    path = preset({}, {"heuristics": {"BLOCK": 512}})
    # Dynamo evaluates the heuristics itself, and launches the bare kernel.
    with lowtune.apply(path), lowtune.apply(preset()):
        if has_run:
            shifted(torch.ones(1024), torch.ones(1024))
        torch.compiler.reset()
        torch.compile(shifted, backend="eager", fullgraph=True)(torch.ones(1024), torch.ones(1024))
    assert len(driver.launches) == 1 + has_run


PROGRAM = """
import multiprocessing, sys, torch, triton, triton.language as tl
sys.path.append({tests!r})
from lowtune.launch import gpu
from support.recording import GPU, RecordingDriver
triton.runtime.driver.set_active(RecordingDriver())
gpu.current_gpu = lambda: GPU
@triton.jit
{source}
def work(*sizes):
    for n in sizes:
        shift[(2,)](torch.ones(n), torch.ones(n), n, 0.5, 512)
work(1024, 1024, 1024, 1000)
child = multiprocessing.get_context("fork").Process(target=work, args=(1024,))
child.start(), child.join()
"""


def test_run_reports_usage_for_each_process_and_can_be_strict(shift, preset, tmp_path, pytestconfig):
    (tmp_path / "main.py").write_text(PROGRAM.format(tests=str(pytestconfig.rootpath / "tests"), source=shift.src))
    errors = command("run", "--usage", "--presets", preset(), "main.py", cwd=tmp_path).stderr
    assert [line.split(None, 1) for line in errors.splitlines() if line[:10].strip().isdigit()] == [
        ["1", "shift float32[1024]: vector_width=32"],
        ["3", "shift float32[1024]: vector_width=32"],
        ["1", "shift float32[1000]: no entry matches its arguments"],
    ]
    strict = [sys.executable, "-P", "-m", "lowtune", "run", "--strict", "--presets", preset(), "main.py"]
    done = subprocess.run(strict, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "PresetError" in done.stderr


def test_shipped_presets_go_by_name_and_applying_imports_little(tmp_path):
    script = "import lowtune, sys; lowtune.apply('Liger'); print({'pydantic', 'torch', 'optuna'} & {*sys.modules})"
    done = command("run", "--presets", "examples", "--", sys.executable, "-c", script, cwd=tmp_path, env=NO_GPU)
    assert done.stdout == "set()\n"
    assert "examples, liger" in command("run", "--presets", "ligre", "--", "true", cwd=tmp_path, code=2).stderr


OLD_ENTRIES = {
    "an invented tile": ({"constexprs": {"BLOCK": 256}}, [4, 1, 1], "BLOCK=256"),
    "a tile that was named for another": ({"constexprs": {"BLOCK": 256}, "named": ["EVEN"]}, [4, 1, 1], "BLOCK=256"),
}


@pytest.mark.parametrize("name", OLD_ENTRIES)
def test_an_entry_with_a_tile_that_nobody_vouches_for_opens_and_is_not_applied(driver, shift, preset, name):
    entry, grid, cause = OLD_ENTRIES[name]
    message = f"may be wrong.*{cause}.*run `lowtune tune`"
    with lowtune.apply(preset(None, {"grid": grid}, entry)), pytest.warns(lowtune.PresetWarning, match=message):
        assert not is_tuned(launch(shift))


def test_a_tile_that_the_user_named_is_applied(driver, shift, preset):
    with lowtune.apply(preset(None, {"grid": [4, 1, 1]}, {"constexprs": {"BLOCK": 256}, "named": ["BLOCK"]})):
        launch(shift)
    assert driver.launches[-1].grid == (4, 1, 1)


def test_an_entry_that_crosses_the_authors_configs_is_not_applied(driver, shift, preset):
    configs = [triton.Config({"BLOCK": 512, "EVEN": False}), triton.Config({"BLOCK": 256, "EVEN": True})]
    tuned = triton.autotune(configs, key=[], do_bench=lambda *_, **__: [1.0] * 3)(shift)
    whole, crossed = (preset({}, entry={"constexprs": {"BLOCK": 512, "EVEN": each}}) for each in (False, True))
    with lowtune.apply(crossed), pytest.warns(lowtune.PresetWarning, match="neither the author's"):
        assert not is_tuned(launch(tuned))
    with lowtune.apply(whole):
        assert is_tuned(launch(tuned))


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"num_warps": 2}, "moves elements"),
        ({"vector_width": 32}, "no barrier"),
        ({"atomic_order": "relaxed"}, "publish"),
    ],
)
def test_an_entry_that_todays_rules_refuse_is_not_applied(driver, preset, knobs, cause):
    @triton.jit
    def shift(X, Y, n, step, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(X + at + 1, at + 1 < n)
        tl.store(X + at, x)
        tl.atomic_add(Y + at, x)

    stock, path = launch(shift), preset(entry={"knobs": knobs}, source_hash=source_hash(shift))
    with lowtune.apply(path), pytest.warns(lowtune.PresetWarning, match=f"may be wrong.*{cause}.*run `lowtune tune`"):
        assert launch(shift) is stock


def test_a_float_that_the_authors_autotuner_is_keyed_by_tells_launches_apart():
    @triton.jit
    def capped(X, cap):
        tl.store(X, cap)

    launches = [(torch.zeros(4), cap) for cap in (0.0, 1.5)]
    for keyed, count in (([], 1), (["cap"], 2)):
        assert (
            len({LaunchKey(capped, capped.arg_names, each, Cells([]), keyed).key(each)[0] for each in launches})
            == count
        )


FREE = {"X": "float32[512..4096] strides [1]", "Y": "float32[512..4096] strides [1]", "n": "any int", "step": "any int"}


def test_new_seeds_and_sizes_are_matched_once_and_take_no_memory(driver, shift, preset, monkeypatch):
    learnt, learn = [], Dispatcher._learn
    monkeypatch.setattr(Dispatcher, "_learn", lambda *args: learnt.append(1) or learn(*args))
    with (
        lowtune.apply(preset(FREE | {"BLOCK": 512}, {"grid": ["1..8", 1, 1]})),
        warnings.catch_warnings(action="ignore"),
    ):
        for seed in range(3, 20_000, 2):
            n = 512 + 16 * (seed % 500)
            compiled = shift[(triton.cdiv(n, 512),)](torch.empty(n), torch.empty(n), n, seed, 512)
            assert is_tuned(compiled) == (n <= 4096) and driver.launches.pop().arguments[2:4] == (n, seed)
    # Once inside the entry's sizes, and once beyond them.
    assert len(learnt) == 2


def test_a_launch_that_matches_nothing_is_quick_and_follows_tritons_state(driver, shift, preset, monkeypatch):
    stock, calls = launch(shift, 8192), []
    with lowtune.apply(preset()), pytest.warns(lowtune.PresetWarning, match="no entry"):
        assert launch(shift, 8192) is stock
        with monkeypatch.context() as patch:
            # Triton's own path would fail now.
            patch.setattr(shift, "device_caches", None)
            assert launch(shift, 4096) is stock and driver.launches[-1].grid == (8, 1, 1)
        shift.debug = True
        assert launch(shift, 8192).metadata.debug
        shift.debug = None
        shift.add_pre_run_hook(lambda *args, **_: calls.append(len(args)))
        assert [launch(shift, 8192) for _ in range(2)] == [stock] * 2 and calls == [4, 4]


def test_a_launch_that_fails_an_entrys_guard_falls_to_the_next(driver, shift, preset):
    general = yaml.safe_load(preset(FREE | {"BLOCK": 512}, {"grid": ["1..8", 1, 1]}).read_text())["entries"]
    folded = {"knobs": {"specialize": "on", "num_warps": 2}}
    narrow = yaml.safe_load(preset(FREE | {"BLOCK": 512, "step": 3}, {"grid": ["1..2", 1, 1]}, folded).read_text())
    with lowtune.apply(preset(entries=general + narrow["entries"])):
        x = torch.ones(1024)
        warps = [
            shift[(grid,)](x, x.clone(), 1024, step, 512).metadata.num_warps for grid, step in ((2, 3), (3, 3), (2, 5))
        ]
        assert warps == [2, 4, 4] and len({each.binary for each in driver.launches}) == 2


def test_an_entry_for_launches_as_shipped_is_silent_and_leaves_the_pick_to_the_author(driver, preset, tuned_by_author):
    kernel, calls = tuned_by_author
    with lowtune.apply(preset(SIZES, RANGED, {"knobs": {}}), strict=True):
        assert not isinstance(launch(kernel), PlannedKernel) and calls.count("benchmark") == 2


def test_a_library_that_launches_with_best_config_keeps_the_gain_and_the_authors_options(driver, shift, preset):
    kernel = triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 512)], [])(shift)
    entry = {"constexprs": {"BLOCK": 512, "num_warps": 2, "num_stages": 3, "num_ctas": 1}}
    with lowtune.apply(preset(SIZES, {"grid": ["1..8", 1, 1]}, entry)):
        assert is_tuned(launch(kernel))
        pick = kernel.best_config.all_kwargs()
        assert (pick["BLOCK"], pick["num_warps"]) == (512, 4)
        for n in (1024, 2048, 2048):
            compiled = launch(kernel.fn, n, **pick)
            assert is_tuned(compiled) and (compiled.metadata.num_warps, driver.launches[-1].grid[0]) == (2, n // 512)
        with pytest.warns(lowtune.PresetWarning, match="no entry"):
            assert launch(kernel.fn, 8192, **pick).metadata.num_warps == 4
        with pytest.warns(lowtune.PresetWarning, match="passes another"):
            assert launch(kernel.fn, 1024, **pick | {"BLOCK": 256}).metadata.num_warps == 4


def test_a_pick_that_leaves_a_constexpr_at_its_default_does_not_get_the_entrys(driver, preset):
    @triton.jit
    def shift(X, Y, n, step, BLOCK: tl.constexpr, COPIES: tl.constexpr = 1):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        for part in tl.static_range(COPIES):
            tl.store(Y + part * n + at, tl.load(X + at, at < n) + step, at < n)

    configs = [triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 512, "COPIES": 2})]
    kernel = triton.autotune(configs, [], do_bench=lambda *_, **__: [1.0] * 3)(shift)
    path = preset(SIZES, {"grid": ["1..8", 1, 1]}, {"constexprs": {"BLOCK": 512, "COPIES": 2}})
    path.write_text(yaml.dump(yaml.safe_load(path.read_text()) | {"source_hash": source_hash(shift)}))
    with lowtune.apply(path):
        with pytest.warns(lowtune.PresetWarning, match="no entry"):
            launch(kernel, 8192)
        with pytest.warns(lowtune.PresetWarning, match="passes another"):
            compiled = launch(shift, 1024, **kernel.best_config.all_kwargs())
    assert compiled.asm["ttir"].count("tt.store") == 1


def test_a_heuristic_that_reads_an_option_keeps_that_option_as_shipped(driver, shift, preset):
    inner = triton.heuristics({"BLOCK": lambda args: min(args["n"], 256 * args["num_warps"])})(shift)
    kernel = triton.autotune([triton.Config({}, num_warps=4)], [])(inner)
    path = preset(SIZES, {"grid": ["1..8", 1, 1], "heuristics": {"BLOCK": 512}}, {"constexprs": {"num_warps": 2}})
    with lowtune.apply(path), pytest.warns(lowtune.PresetWarning, match="heuristic"):
        assert launch(kernel, 512).metadata.num_warps == 4


@pytest.mark.parametrize("count", [3, 6], ids=["few", "bisected"])
def test_launches_with_one_key_match_the_same_entries_and_are_specialised_alike(shift, count):
    chance, target, seen = random.Random(0), find_target("mi300x"), {}
    patterns = ["float32[8..64, 16..48 by 16] strides [any by 3, 1]", "float32[32..40, 32] strides [32, 1]"]
    patterns += [f"float32[{rows}, 1..33] strides [49, 2]" for rows in (0, 7, 8, 41)][: count - 2]
    patterns += ["float32[any] strides [2]", "float32[] strides []"]
    matches = [
        Signature(arguments={"X": read_argument(x), "n": read_argument(n), "step": read_argument("any int")})
        for x in patterns
        for n in ("any int", "0..17", 16, "16..4096 by 32", 18, "-5..0")[:count]
    ]
    whole, cells, keyers = torch.ones(8192), Cells(matches), {}
    for _ in range(3000):
        shape = [
            chance.choice((0, 1, 7, 8, 16, 32, 33, 40, 41, 48, 64, 65)) for _ in range(chance.choice((0, 1, 2, 2, 2)))
        ]
        strides = [chance.choice((1, 2, 32, 48, 49)) for _ in shape]
        x, sizes = whole.as_strided(shape, strides, chance.choice((0, 1))), (-1, 0, 1, 16, 17, 18, 32, 48, 2**31, 2**63)
        values = x, whole, chance.choice(sizes), chance.choice((3, 5)), 512
        keyer = keyers.get(0) or keyers.setdefault(0, LaunchKey(shift, shift.arg_names[:5], values, cells))
        own = signature_of(launch_of(shift, (1,), *values)).arguments
        found = [covers_all(each.arguments, {name: own[name] for name in each.arguments}) for each in matches]
        answer = found, repr(specialize(shift, target, values, {}))
        assert seen.setdefault(keyer.key(values)[0], answer) == answer
    assert 50 < len(seen) < 2900


def test_a_child_gets_the_presets_though_their_folder_has_moved(shift, preset, tmp_path, pytestconfig):
    (tmp_path / "main.py").write_text(PROGRAM.format(tests=str(pytestconfig.rootpath / "tests"), source=shift.src))
    script = f"mv {preset()} moved && {sys.executable} main.py"
    errors = command("run", "--usage", "--presets", tmp_path / "0.yaml", "--", "sh", "-c", script, cwd=tmp_path).stderr
    assert "3  shift float32[1024]: vector_width=32" in errors


def test_a_config_that_is_no_constexpr_reaches_the_kernel_as_the_program_passed_it(driver, shift, preset):
    kernel = triton.autotune([triton.Config({"step": step, "BLOCK": 512}) for step in (2, 4)], [])(shift)
    arguments = {"arguments": {"X": SIZES["X"], "Y": SIZES["Y"], "n": "any int"}, "grid": ["1..8", 1, 1]}
    with (
        lowtune.apply(preset(None, arguments, {"constexprs": {"step": 2, "BLOCK": 512}})),
        warnings.catch_warnings(action="ignore"),
    ):
        kernel[(2,)](torch.ones(1024), torch.ones(1024), 1024)
        for config in kernel.configs * 2:
            kernel.fn[(2,)](torch.ones(1024), torch.ones(1024), 1024, **config.all_kwargs())
    assert [each.arguments[3] for each in driver.launches] == [2, 2, 4, 2, 4]


def warmed(function, blocks=(512, 256), **keywords):
    """An autotuner that has picked its first config."""
    configs = [triton.Config({"BLOCK": size}, **keywords) for size in blocks]
    launch(kernel := triton.autotune(configs, [], do_bench=lambda *_, **__: [1.0] * 3)(function))
    return kernel


@pytest.mark.parametrize("heap", ["as it is", "frozen"])
def test_a_pick_from_before_the_presets_is_served(driver, shift, preset, monkeypatch, request, heap):
    kernel = warmed(shift)
    if heap == "frozen":
        monkeypatch.setitem(globals(), "wrapped", triton.heuristics({})(kernel))
        gc.freeze()
        request.addfinalizer(gc.unfreeze)
    pick, path = kernel.best_config, preset({}, entry={"constexprs": {"BLOCK": 512}, "knobs": {"num_warps": 2}})
    for _ in range(2):
        with lowtune.apply(path, strict=True):
            assert launch(kernel.fn, **pick.all_kwargs()).metadata.num_warps == 2
        assert launch(kernel.fn, **pick.all_kwargs()).metadata.num_warps == 4


@pytest.mark.parametrize("doubt", ["another tile", "another autotuner", "a hook", "no config"])
def test_a_pick_from_before_the_presets_runs_as_shipped_in_doubt(driver, shift, preset, doubt):
    kernels = [warmed(shift, pre_hook=len if doubt == "a hook" else None)]
    kernels += [warmed(shift, (512, 128))] if doubt == "another autotuner" else []
    block = 256 if doubt == "another tile" else 512
    path = preset({}, {"grid": [1024 // block, 1, 1]}, {"constexprs": {"BLOCK": block}, "knobs": {"num_warps": 2}})
    passed = kernels[0].best_config.all_kwargs() | ({"num_stages": 7} if doubt == "no config" else {})
    with lowtune.apply(path), pytest.warns(lowtune.PresetWarning, match="runs as shipped"):
        assert launch(shift, **passed).metadata.num_warps == 4
    assert driver.launches[-1].grid == (2, 1, 1)


def test_a_capture_after_a_warm_up_keeps_to_the_programs_tile(driver, shift, tmp_path):
    kernel = warmed(shift)
    kernel.configs.append(triton.Config({"BLOCK": 512}, num_warps=8))
    (tmp_path / TARGET).touch()
    capture_call(lambda: launch(shift, **kernel.best_config.all_kwargs()), tmp_path, [], SILENT)
    (capture,) = find_captures(tmp_path)
    assert [(each["BLOCK"], each["num_warps"]) for each in capture.manifest.author_configs] == [(512, 4), (512, 8)]


def test_pruning_on_a_heuristics_value_is_followed(driver, preset):
    @triton.jit(do_not_specialize=["n"])
    def shift(X, Y, n, step, BLOCK: tl.constexpr, LONG: tl.constexpr):
        tl.store(Y + tl.arange(0, BLOCK), tl.load(X + tl.arange(0, BLOCK)), tl.arange(0, BLOCK) < n)

    pruning = {"early_config_prune": lambda configs, args, **_: [c for c in configs if c.kwargs["BLOCK"] >= args["n"]]}
    inner = triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 1024)], ["LONG"], pruning)(shift)
    kernel = triton.heuristics({"LONG": lambda args: args["n"] > 128})(inner)
    match = {"grid": [1, 1, 1], "heuristics": {"LONG": "any bool"}}
    path = preset({"n": "any int"}, match, {"constexprs": {"BLOCK": 128}}, source_hash=source_hash(shift))
    with lowtune.apply(path), warnings.catch_warnings(action="ignore"):
        inner.do_bench = lambda *_, **__: [1.0] * 3
        for n in (100, 1000):
            kernel[(1,)](torch.ones(1024), torch.ones(1024), n, 0.5)
    assert [each.arguments[4] for each in driver.launches] == [128, 1024]


def test_a_hook_runs_once_and_the_block_that_it_sets_picks_the_binary(driver, preset):
    @triton.jit
    def shift(X, n):
        X.store([0, 0], X.load([0, 0]) + n)

    def hook(arguments):
        calls.append(1)
        arguments["X"].block_shape = [8, arguments["n"]]

    calls, kernel = [], triton.autotune([triton.Config({}, pre_hook=hook)], [])(shift)
    match = {
        "arguments": {"X": "float32[8..64, 128] strides [128, 1] descriptor padded with zero", "n": "any int"},
        "grid": ["1..2", 1, 1],
    }
    path = preset(None, match, {"knobs": {"num_warps": 2}}, source_hash=source_hash(shift))
    with lowtune.apply(path), warnings.catch_warnings(action="ignore"):
        for n, grid, warps in ((32, 1, 2), (128, 1, 2), (32, 3, 4)):
            compiled = kernel[(grid,)](TensorDescriptor.from_tensor(torch.ones(8, 128), [8, 16]), n)
            assert (compiled.src.signature["X"].replace(" ", ""), compiled.metadata.num_warps) == (
                f"tensordesc<fp32[8,{n}]>",
                warps,
            )
    assert len(calls) == 3


def test_two_functions_of_one_name_from_a_heuristic_get_their_own_binaries(driver, preset):
    def times(factor):
        factor = tl.constexpr(factor)

        @triton.jit
        def scaled(x):
            return x * factor

        return scaled

    @triton.jit
    def shift(X, step, F: tl.constexpr):
        tl.store(X, F(tl.load(X)))

    functions = [times(2.0), times(3.0)]
    kernel = triton.heuristics({"F": lambda args: functions[args["step"] > 0]})(shift)
    match = {
        "arguments": {"X": "float32[1] strides [1]", "step": "any float"},
        "grid": [1, 1, 1],
        "heuristics": {"F": str(functions[0])},
    }
    with lowtune.apply(preset(None, match, {"knobs": {"num_warps": 2}}, source_hash=source_hash(shift))):
        assert ["3.000000e+00" in kernel[(1,)](torch.ones(1), step).asm["ttir"] for step in (-1.0, 1.0)] == [
            False,
            True,
        ]


def test_a_grid_that_sets_an_argument_runs_as_shipped(driver, shift, preset):
    def grid(meta):
        meta["n"] = 1008
        return (2,)

    with lowtune.apply(preset()), pytest.warns(lowtune.PresetWarning, match="its grid"):
        for _ in range(2):
            assert not is_tuned(shift[grid](torch.ones(1024), torch.ones(1024), 1024, 0.5, 512))
    assert [each.arguments[2] for each in driver.launches] == [1008] * 2


def test_a_default_that_a_config_leaves_in_force_reaches_the_kernel_as_itself():
    edge = enum.Enum("Edge", {"CLAMP": "clamp", "SELECT": "select"}, type=str)

    @triton.jit
    def fill(X, BLOCK: tl.constexpr, EDGE: tl.constexpr = edge.CLAMP):
        tl.store(X + tl.arange(0, BLOCK), 1.0)

    configs = [triton.Config({"BLOCK": 128, "EDGE": edge.SELECT}), triton.Config({"BLOCK": 256})]
    launch = Launch(fill, (AutotuneLayer(configs),), {"X": torch.ones(256)}, (1,))
    wholes = whole_configs(launch, [*map(config_values, configs)])
    assert [launch.resolve(each).arguments["EDGE"] for each in wholes] == [edge.SELECT, edge.CLAMP]
