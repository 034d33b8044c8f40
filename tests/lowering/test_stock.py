"""With no knob set, lowtune's pipeline is Triton's."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource

from lowtune.cluster.host import versions
from lowtune.lowering.errors import TooLarge
from lowtune.lowering.ir.module import Module
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.triton_compat.compiling import compile_kernel, specialize
from lowtune.lowering.triton_compat.environment import compiler_versions, gpu_target
from lowtune.lowering.triton_compat.fitting import Fit
from lowtune.workers.compiling import build_job
from support import kernels
from support.compiling import ARCHES, compiled, job_of

ALL_AUTO = {name: "auto" for name, knob in KNOBS.items() if not knob.is_option}


def specialized(launch, arch):
    return specialize(launch.kernel, TARGETS[arch], (), launch.keywords)


def stock(launch, arch):
    kernel = specialized(launch, arch)
    source = ASTSource(kernel.kernel, kernel.signature, kernel.constexprs, kernel.attributes)
    return triton.compile(source, target=gpu_target(TARGETS[arch]), options=dict(kernel.options))


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("make", [kernels.product_launch, kernels.center_launch])
def test_all_auto_gives_the_stock_binary(make, arch, tmp_path, monkeypatch):
    expected = stock(make(), arch).kernel
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert compiled(make(), arch, **ALL_AUTO).kernel == expected


@pytest.mark.parametrize("arch", ARCHES)
def test_running_in_segments_gives_the_stock_binary(arch):
    seen = []
    pipeline = Pipeline()
    for phase in (Phase.VECTORS, Phase.EPILOGUES):
        pipeline.add(phase, seen.append)
    launch = kernels.product_launch()
    ours = compile_kernel(specialized(launch, arch), TARGETS[arch], lambda _: pipeline, "x")
    assert len(seen) == 2
    assert ours.kernel == stock(launch, arch).kernel


@pytest.mark.parametrize("arch", ARCHES)
def test_a_stock_compile_after_a_tuned_one_is_stock(arch, tmp_path, monkeypatch):
    launch = kernels.scale_launch()
    expected = stock(launch, arch).kernel
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert compiled(launch, arch, vector_width=32).kernel != expected
    assert stock(launch, arch).kernel == expected


def test_threads_do_not_see_each_others_knobs(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    launch = kernels.scale_launch()
    with ThreadPoolExecutor(2) as pool:
        off, on = pool.map(lambda value: compiled(launch, "gfx942", buffer_ops=value), ["off", "auto"])
    assert "buffer_load" not in off.asm["amdgcn"]
    assert "buffer_load" in on.asm["amdgcn"]


def test_the_users_stages_hook_still_runs(monkeypatch):
    calls = []

    def hook(backend=None, stages=None, options=None, language=None, capability=None):
        if stages is None:
            return "users", "users"
        inner = stages["llir"]
        stages["llir"] = lambda *args: calls.append(1) or inner(*args)
        return None

    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", hook)
    assert "v2.b32" in compiled(kernels.scale_launch(n=4096), "sm90", vector_width=64).asm["ptx"]
    assert calls == [1]


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
def test_the_view_prints_what_it_read_and_knows_source_lines(stage):
    text = compiled(kernels.product_launch(), "sm90").asm[stage]
    module = Module(text)
    assert str(module).split() == text.split()
    (store,) = module.find("tt.store")
    line = kernels.product.raw_src[module.source_line(store) - kernels.product.starting_line_number]
    assert "tl.store" in line


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("knobs", [{}, {"program_order": "reversed"}])
def test_only_what_overflows_shared_memory_is_given_up_early(arch, knobs, tmp_path, monkeypatch):
    def build(stages, must_fit):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / str(must_fit)))
        job = job_of(kernels.product_launch(), arch, num_stages=stages, **knobs)
        return build_job(
            replace(job, must_fit=must_fit, target=replace(job.target, shared_per_program=20_000))
        ).resources

    assert build(2, Fit.REGISTERS_TOO) == build(2, Fit.ANYTHING)
    whole = build(5, Fit.ANYTHING)
    assert (whole.programs_per_unit, whole.limited_by) == (0, "shared memory")
    with pytest.raises(TooLarge, match=f"needs {whole.shared_bytes} bytes"):
        build(5, Fit.SHARED_MEMORY)


@triton.jit
def column_sums(X, Out, rows, WIDTH: tl.constexpr):
    sums = tl.zeros((WIDTH,), tl.float32)
    for row in range(rows):
        sums += tl.load(X + row * WIDTH + tl.arange(0, WIDTH))
    tl.store(Out + tl.arange(0, WIDTH), sums)


@pytest.mark.parametrize("arch", ARCHES)
def test_a_loop_whose_sums_need_all_registers_is_given_up_early(arch, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    width = 8192 if arch == "sm90" else 32768
    launch = kernels.launch_of(column_sums, (1,), torch.ones(2, width), torch.ones(width), 2, WIDTH=width)

    def build(warps, must_fit):
        return build_job(replace(job_of(launch, arch, num_warps=warps), must_fit=must_fit)).resources

    with pytest.raises(TooLarge, match="registers of tiles in each thread"):
        build(1, Fit.REGISTERS_TOO)
    assert build(1, Fit.SHARED_MEMORY).spill_bytes and not build(8, Fit.REGISTERS_TOO).spill_bytes


@pytest.mark.parametrize("arch", ["sm80", "sm90", "sm100"])
def test_the_recorded_ptxas_is_the_one_that_assembles(arch, monkeypatch, tmp_path):
    for name, version in (("PTXAS", "1.1"), ("PTXAS_BLACKWELL", "2.2")):
        (tool := tmp_path / name).write_text(f"#!/bin/sh\necho release {version}\n")
        tool.chmod(0o755)
        monkeypatch.setenv(f"TRITON_{name}_PATH", str(tool))
    expected = {"1.1": "PTXAS", "2.2": "PTXAS_BLACKWELL"}[compiler_versions(arch)["ptxas"]]
    assert get_ptxas(int(arch[2:])).path == str(tmp_path / expected)
    assert versions(arch)["ptxas"] == compiler_versions(arch)["ptxas"]
    assert compiler_versions("gfx942")["ptxas"] is None
