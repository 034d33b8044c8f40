"""The knobs on loops, warps and instructions, found in the emitted code."""

import re
from collections import Counter

import pytest
import torch
import triton
import triton.language as tl

from lowtune.lowering.analysis.buffers import idle_barriers
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.workers.compiling import build_job
from support import kernels
from support.compiling import AMD, ARCHES, asm, compiled, digest, explained, job_of, surveyed
from support.kernels import launch_of
from support.zoo import make_case


def launch(name):
    return make_case(name, shape="masked").launch


def global_loads(text):
    return len(re.findall(r"ld\.global|(?:buffer|global)_load", text))


def global_stores(text):
    return len(re.findall(r"st\.global|(?:buffer|global)_store", text))


def test_loop_stages_for_one_loop():
    def copied(**settings):
        transfers = explained(launch("two_passes"), "sm90", **settings).transfers
        return [each.source.text for each in transfers if each.kind == "copy"]

    assert {text[:8] for text in copied(**{"loop_stages.1": 3})} == {"total +="}
    assert {text[:8] for text in copied(**{"loop_stages": 3, "loop_stages.1": 1})} == {"tl.store"}


@pytest.mark.parametrize("arch", ARCHES)
def test_loop_unroll_for_one_loop(arch):
    stock, first, second = (
        asm(launch("two_passes"), arch, **knobs) for knobs in ({}, {"loop_unroll.1": 4}, {"loop_unroll.2": 4})
    )
    assert global_stores(first) == global_stores(stock) and global_loads(first) > global_loads(stock)
    assert global_stores(second) >= 5 * global_stores(stock)


def test_an_unrolled_loop_never_has_its_end_before_its_start():
    assert "arith.maxsi" in compiled(launch("reduction"), "sm90", loop_unroll=2).asm["ttir"]


@pytest.mark.parametrize("arch", ARCHES)
def test_a_loop_that_sums_rows_can_be_unrolled(arch):
    stock, unrolled = (asm(launch("row_sums"), arch, **knobs) for knobs in ({}, {"loop_unroll": 2}))
    assert global_loads(unrolled) > global_loads(stock)


def test_warp_specialize_makes_partitions():
    assert "setmaxnreg" in asm(launch("own_descriptors"), "sm90", warp_specialize="on")
    partitions = explained(launch("own_descriptors"), "sm90", **{"warp_specialize.1": "on"}).partitions
    assert [each.work for each in partitions] == [["loads"], ["dots", "stores"], ["dots", "stores"]]
    assert not explained(launch("own_descriptors"), "sm90").partitions


def test_no_barrier_is_left_valid_in_memory_that_a_tile_reuses():
    kernel = compiled(launch("own_descriptors"), "sm90", warp_specialize="on", num_stages=5)
    lines = kernel.asm["llir"].splitlines()

    def places(operation):
        return [re.search(r"@global_smem(, i32 \d+)?", line)[0] for line in lines if f"mbarrier.{operation}." in line]

    left_valid = Counter(places("init")) - Counter(places("inval"))
    # The first tile starts where shared memory does.
    assert places("init") and "@global_smem" not in left_valid and set(left_valid.values()) <= {1}


def test_warp_specialize_gives_its_reasons():
    assert "no loop feeds a dot" in surveyed(launch("packed_matmul")).refusals["warp_specialize"]
    assert "sm90" in surveyed(launch("own_descriptors"), "gfx942").refusals["warp_specialize"]


def test_num_ctas_makes_a_cluster():
    assert "cluster" in asm(launch("matmul"), "sm90", num_ctas=2)
    assert "cluster" not in asm(launch("matmul"), "sm90")


def test_register_level_reaches_ptxas():
    low, high = (compiled(launch("attention"), "sm90", register_level=level) for level in (0, 10))
    assert low.asm["ptx"] == high.asm["ptx"]
    assert digest(low, "sm90") != digest(high, "sm90")


def test_too_few_registers_are_a_refusal():
    with pytest.raises(KnobRefused, match="maxnreg is too low"):
        compiled(launch("matmul"), "sm90", maxnreg=32)


@pytest.mark.parametrize("arch", AMD)
@pytest.mark.parametrize("size", [16, 32])
def test_matrix_instr_nonkdim(arch, size):
    assert set(re.findall(r"v_mfma_f32_(\d+)x", asm(launch("matmul"), arch, matrix_instr_nonkdim=size))) == {str(size)}


def test_kpack_widens_reads_of_shared_memory():
    assert ["ds_read_b128" in asm(launch("matmul"), "gfx942", kpack=value) for value in (1, 2)] == [False, True]
    assert "gfx950" in surveyed(launch("matmul"), "gfx950").refusals["kpack"]


@pytest.mark.parametrize("arch", AMD)
def test_ping_pong_sets_priorities(arch):
    on, off = (asm(kernels.product_launch(), arch, ping_pong=value, async_copy="off") for value in ("on", "off"))
    assert "s_setprio" in on and "s_setprio" not in off


@pytest.mark.parametrize("arch", AMD)
def test_in_thread_transpose_reads_along_k(arch):
    def reads(value):
        found = explained(launch("matmul"), arch, in_thread_transpose=value, async_copy="off").transfers
        return next(each for each in found if (each.kind, each.argument) == ("load", "B")).instructions

    assert any(re.search("u16|_tr_", name) for name in reads("off"))
    assert not any(re.search("u16|_tr_", name) for name in reads("on"))


@triton.jit
def specialised(A, B, C, k):
    a, b = (
        tl.make_tensor_descriptor(A, [128, k], [k, 1], [128, 64]),
        tl.make_tensor_descriptor(B, [k, 128], [128, 1], [64, 128]),
    )
    total = tl.zeros([128, 128], tl.float32)
    for start in tl.range(0, k, 64, warp_specialize=True):
        total = tl.dot(a.load([0, start]), b.load([start, 0]), total)
    tl.make_tensor_descriptor(C, [128, 128], [128, 1], [128, 128]).store([0, 0], total.to(tl.float16))


def test_a_loop_that_the_author_specialised_gets_no_deep_pipeline_over_idle_barriers():
    launch = launch_of(specialised, (1,), *(torch.zeros(128 * 512).half() for _ in "ABC"), 512)
    is_faulty = bool(idle_barriers(Module(compiled(launch, "sm90", num_stages=5).asm["ttgir"])))
    assert is_faulty or not triton.__version__.startswith("3.6")
    assert bool(build_job(job_of(launch, "sm90", num_stages=5)).refusal) == is_faulty
    assert build_job(job_of(launch, "sm90", num_stages=4)).refusal is None
