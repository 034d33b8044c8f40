from dataclasses import replace

import pytest
import torch

from lowtune.launch.gpu import current_gpu
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.launch_plan import LARGEST_WORKSPACE, MOST_LAYERS
from lowtune.lowering.site import WORKSPACE
from lowtune.workers.compiling import activity_job, build_job, compile_job
from lowtune.workers.process import Failure
from support.combinations import SHAPES, Combination, outcomes, run_it
from support.compiling import ARCHES, compiled, explained, job_of, surveyed
from support.kernels import launch_of, long_launch, whole_numbers
from support.reshaping import assert_same_bytes, kernel_of, on_gpu, widths
from support.zoo import make_case

ANY_SIZE = {"varying": "grid,m,k"}
START = ["at, me = tl.arange(0, 64), tl.program_id(0)", "total = tl.zeros((64,), tl.float32)"]
LOOP, LOAD = "for i in range(0, n, 64):", "tl.load(X + me * n + i + at, i + at < n, 0.0)"
ADD, END = f"    total += {LOAD}", "tl.store(Y + me * 64 + at, total)"


def rows_launch(*lines, programs=3, n=700, in_place=False, **options):
    x, kernel = whole_numbers(programs * max(n, 64)), kernel_of("rows(X, Y, n)", [*START, *lines])
    return launch_of(kernel, (programs,), x, x if in_place else whole_numbers(programs * 64), n, **options)


KERNELS = {
    "a sum after the loop": [LOOP, f"{ADD} * tl.load(X + i + at)", "tl.store(Y + me, tl.sum(total))"],
    "a start from a while loop": ["while tl.sum(total) < n:", "    total += at", LOOP, ADD, END],
    "several sums": [
        "count, wide, whole = me, tl.zeros((2, 64), tl.float64), 1.5",
        LOOP,
        f"    x = {LOAD}",
        "    total = tl.where(x > -2, tl.fma(x, x, total), total)",
        "    count += tl.sum((x > 0).to(tl.int32))",
        "    wide -= x[None, :] * tl.arange(1, 3)[:, None]",
        "    whole = tl.sum(x) + whole",
        "tl.store(Y + me * 64 + at, total * count + tl.sum(wide, 0) + whole)",
    ],
    "a branch and a loop inside": [
        "for i in range(0, n, 64):",
        "    if i % 3 != me:",
        "        for j in range(me + 1):",
        f"        {ADD} * (j + 1)",
        END,
    ],
    "values that advance and are read afterwards": [
        "p, left = X + at, n.to(tl.int64)",
        "for i in range(me * 3 - 9, 9, me + 2):",
        "    total += tl.load(p) * left",
        "    p, left = p + me * 2 + 1, left - me",
        "tl.store(Y + me * 64 + at, total + tl.load(p) + left)",
    ],
    "bounds from data, and backwards": [
        "for i in range(tl.load(X + me).to(tl.int64) * 64 + 64, 0, -32):",
        ADD,
        END,
    ],
    "early returns": [
        "if me == 0:",
        "    tl.atomic_add(Y + at, 1.0)",
        "    return",
        LOOP,
        ADD,
        "if tl.sum(total) * me == 12345:",
        "    return",
        "tl.atomic_add(Y + me * 64 + at, total)",
    ],
    "an early return that begins with another": [
        "is_idle, is_silent = me > 0, me == 1",
        "if is_idle:",
        "    if is_silent:",
        "        return",
        "    tl.atomic_add(Y + 64 + at, 1.0)",
        "    return",
        LOOP,
        ADD,
        END,
    ],
    "a loop in a branch that may return": [
        "if me > 0:",
        "    if me == 2:",
        "        return",
        f"    {LOOP}",
        f"    {ADD}",
        "tl.atomic_add(Y + me * 64 + at, total + 1)",
    ],
    "a second pass": [
        LOOP,
        ADD,
        "for i in range(0, 64, 16):",
        "    tl.store(Y + me * 64 + i + tl.arange(0, 16), tl.sum(total) + i)",
    ],
    "a counter near its limit": [
        "for i in range(-2**31 + n, 2**31 - 2**28, 2**28):",
        "    total += tl.load(X + (i >> 28) + 8 + at)",
        END,
    ],
}


@pytest.mark.parametrize(("name", "arch"), list(zip(KERNELS, ARCHES * len(KERNELS), strict=False)))
def test_it_computes_what_the_kernel_does(name, arch):
    assert_same_bytes(rows_launch(*KERNELS[name]), arch, split_k=3)


@pytest.mark.parametrize("k", [0, 16, 96, 256, 336])
def test_one_binary_serves_any_number_of_iterations(k):
    binary = assert_same_bytes(long_launch(k=k, batches=1 + k % 3, adds=k != 0), split_k=8, **ANY_SIZE)
    assert binary.planner.parts.number == 8


@pytest.mark.parametrize("arch", ARCHES)
def test_it_is_admitted_with_an_update_in_place_and_its_loads_stay_wide_and_pipelined(arch):
    launch = long_launch(adds=True)
    assert build_job(job_of(launch, arch, split_k=4)).refusal is None
    split, stock = widths(launch, arch, split_k=4), widths(launch, arch)
    assert (split["A"], split["B"]) == (stock["A"], stock["B"])
    buffers = [
        Module(compiled(launch, arch, **each).asm["ttgir"]).find("ttg.local_alloc") for each in ({}, {"split_k": 4})
    ]
    assert [op.types for op in buffers[0]] == [op.types for op in buffers[1]] != []


def test_the_loop_and_its_steps_see_the_kernels_own_axis_2():
    lines = ["p = X + at", LOOP, "    total += tl.load(p + tl.program_id(2))", "    p += 8 * tl.num_programs(2)"]
    launch = rows_launch(*lines, "tl.store(Y + tl.program_id(2) * 64 + at, total + tl.load(p))")
    assert_same_bytes(replace(launch, grid=(1, 1, 2)), split_k=3)


def test_a_pointer_may_advance_by_more_than_32_bits():
    lines = ["p = X + at", "for i in range(8):", "    total += tl.load(p, i == 0, 1.0)", "    p += 2**30"]
    assert_same_bytes(rows_launch(*lines, "tl.store(Y + me * 64 + at, total + tl.load(p - 2**33))"), split_k=2)


@pytest.mark.parametrize(
    "settings",
    [
        {"specialize": "on", "loop_split": "on", "num_stages": 4},
        {"tma": "on", "program_order": "reversed", "loop_unroll": 2},
    ],
)
def test_it_composes(settings):
    binary = assert_same_bytes(long_launch(), split_k=4, **settings)
    assert ("descriptor_load" in binary.asm["ttir"]) == ("tma" in settings)


def test_it_composes_with_a_split_index():
    lines = [LOOP, "    total += tl.load(X + (i + at) // 8) * (at % 8)", END]
    assert "tt.reshape" in assert_same_bytes(rows_launch(*lines), split_k=4, index_split="on").asm["ttir"]


@pytest.mark.parametrize("settings", [{"persistent": 1}, {"program_fusion": 2}])
def test_it_is_refused_with_knobs_that_make_fewer_programs(settings):
    with pytest.raises(KnobRefused, match="make fewer"):
        compiled(rows_launch(LOOP, ADD, END, programs=140), "sm90", split_k=2, **settings)


@pytest.mark.parametrize(
    ("launch", "reason"),
    [
        (rows_launch(END), "no `for` loop that carries a sum"),
        (rows_launch(LOOP, f"    total = tl.maximum(total, {LOAD})", END), "running maximum"),
        (rows_launch(LOOP, f"    total = total * 0.5 + {LOAD}", END), "online softmax"),
        (rows_launch(LOOP, f"    total = {LOAD} - total", END), "neither a plain sum"),
        (rows_launch(LOOP, f"    total = tl.where(at < i, total + {LOAD}, 0.0)", END), "neither a plain sum"),
        (rows_launch(LOOP, f"    total = tl.where(total < 9, total + {LOAD}, total)", END), "neither a plain sum"),
        (rows_launch(LOOP, f"    total += total + {LOAD}", END), "neither a plain sum"),
        (rows_launch("twice = total", LOOP, ADD, "    twice += total", "total += twice", END), "neither a plain sum"),
        (rows_launch("p = X + at", LOOP, "    total += tl.load(p)", "    p += i", END), "fixed step"),
        (rows_launch("total = total.to(tl.bfloat16)", LOOP, f"{ADD}.to(tl.bfloat16)", END), "sums in bf16"),
        (long_launch(dtype=torch.float8_e5m2), "sums fp8"),
        (rows_launch(LOOP, ADD, "    tl.store(Y + me, i)", END), "holds a write to Y"),
        (rows_launch("tl.atomic_add(Y + me, 1.0)", LOOP, ADD, END), "follows a write to Y"),
        (rows_launch(LOOP, ADD, "    tl.debug_barrier()", END), "holds a barrier"),
        (rows_launch(LOOP, ADD, END, in_place=True), "may read what another one writes"),
        (rows_launch(LOOP, ADD, "while tl.atomic_add(Y, 0.0) < me:", "    pass", END), "wait for each other"),
        (rows_launch(LOOP, ADD, END, num_ctas=2), "clusters"),
        (rows_launch(LOOP, ADD, END, programs=600), "already fill"),
        (rows_launch(LOOP, ADD, END, n=192), "fewer than 4 iterations"),
    ],
)
def test_refusals(launch, reason):
    assert reason in surveyed(launch).refusals["split_k"]


def test_values_that_fill_the_gpu_come_first_and_each_part_has_work():
    def offered(programs, n):
        return surveyed(rows_launch(LOOP, ADD, END, programs=programs, n=n)).offers["split_k"]

    assert (offered(32, 8192), offered(224, 8192), offered(3, 700)) == ([8, 16, 4, 32, 2], [2, 4, 8], [4, 2])


def test_the_workspace_and_the_first_grid_are_bounded():
    lines = ["total = tl.zeros((128, 64), tl.float32)", LOOP, f"{ADD}[None, :] * tl.arange(0, 128)[:, None]"]
    launch = rows_launch(*lines, "tl.store(Y + me, tl.sum(total))", programs=65)
    with pytest.raises(KnobRefused, match="over 64 MiB"):
        compiled(launch, "sm90", split_k=32)
    planner = compiled(replace(launch, grid=(1,)), "sm90", split_k=32, varying="grid").planner
    assert planner.parts.offsets((2, 4, 8)) == [0, LARGEST_WORKSPACE] and planner((2, 4, 8), ())
    assert planner((1, 1, 65), ()) is planner((1, 1, MOST_LAYERS), ()) is planner((2**31 - 1, 1, 1), ()) is None


def test_the_activity_counts_both_launches():
    stock, split = (activity_job(job_of(long_launch(k=352), "sm90", split_k=value)) for value in ("auto", 4))
    before, after = ({(t.access.argument, t.access.kind): t.bytes for t in each.traffic} for each in (stock, split))
    partial = 4 * stock.programs * 16 * 32 * 4
    assert after == before | {(WORKSPACE, "store"): partial, (WORKSPACE, "load"): partial}
    assert split.programs == 4 * stock.programs


def test_findings_and_the_estimate_see_through_the_second_launch():
    launch = rows_launch(LOOP, ADD, END, programs=264, n=8192)
    assert {each.coalescing for each in explained(launch, "sm90", split_k=4).accesses} == {1}
    for arch in ARCHES[:2]:
        stock, split = (compile_job(job_of(launch, arch, split_k=value)) for value in ("auto", 4))
        assert split.resources.looped["global"] >= 1 > split.resources.looped["special"]
        # Four times the programs hide latency, and have all the work.
        assert stock.cost / 4 < split.cost < 2 * stock.cost


@pytest.mark.gpu
# As shipped, ptxas 12.8 runs that loop once: it unrolls by a signed distance, which overflows.
@pytest.mark.parametrize("name", [name for name in KERNELS if name != "a counter near its limit"])
def test_a_gpu_computes_what_the_kernel_does(name):
    launch = rows_launch(*KERNELS[name])
    assert torch.equal(on_gpu(launch, {"split_k": 3})["Y"], on_gpu(launch, {})["Y"])


@pytest.mark.gpu
def test_the_zoo_agrees_with_float64():
    arch, cases = current_gpu().arch, ("matmul", "small_matmul", "row_sums", "descriptors", "own_descriptors")
    wanted = [Combination(case, shape, arch, {"split_k": 4}) for case in cases for shape in SHAPES[1:]]
    more = [{"specialize": "on", "loop_split": "on", "num_stages": 2}]
    more += [{"tma": "on"}] * ("tma" in surveyed(make_case("matmul").launch, arch).offers)
    wanted += [Combination("matmul", "masked", arch, {"split_k": 2, **each}) for each in more]
    results = outcomes(run_it, wanted, workers=4, seconds=60)
    assert [(each, outcome) for each, outcome in results if isinstance(outcome, Failure) or outcome > 1] == []
