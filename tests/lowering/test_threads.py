"""Where a program's threads may depend on each other, elements stay with their threads."""

from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

from lowtune.lowering.lower import survey
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.triton_compat.compiling import specialize
from lowtune.lowering.triton_compat.generated import with_terms
from lowtune.workers.compiling import build_job
from support import kernels
from support.compiling import ARCHES, job_of, surveyed
from support.kernels import launch_of


@triton.jit
def rows(X, Index, Flag, Out, n, pitch, FORM: tl.constexpr, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = X + tl.program_id(0) * pitch
    if FORM == "gather":
        tl.store(row + at, tl.load(row + tl.load(Index + at)))
    elif FORM == "gather past a barrier":
        x = tl.load(row + tl.load(Index + at))
        tl.debug_barrier()
        tl.store(row + at, x)
    elif FORM == "barrier in one branch":
        x = tl.load(row + tl.load(Index + at))
        if tl.load(Flag) > 0:
            tl.debug_barrier()
        tl.store(row + at, x)
    elif FORM == "gather past a sum":
        x = tl.load(row + tl.load(Index + at))
        tl.store(row + at, x / tl.sum(x))
    elif FORM == "shift":
        tl.store(row + at, tl.load(row + at + 1))
    elif FORM == "halves":
        low, high = tl.load(row + at), tl.load(row + WIDTH + at)
        tl.store(row + at, low + high)
        tl.store(row + WIDTH + at, low - high)
    elif FORM == "read back reversed":
        tl.store(row + at, 1.0)
        tl.store(Out + at, tl.load(row + WIDTH - 1 - at))
    elif FORM == "counter":
        count = tl.load(row)
        tl.store(row, count + 1)
        tl.store(Out + at, count)
    elif FORM == "scalar update":
        tl.store(row, tl.load(row) + tl.sum(tl.load(Out + at)))
    elif FORM == "repeated indices":
        cells = row + tl.load(Index + at)
        tl.store(cells, tl.load(cells) + 1)
    elif FORM == "scatter":
        tl.store(row + tl.load(Index + at), tl.load(Out + at))
    elif FORM == "overlapping pieces":
        for piece in range(n):
            tl.store(row + tl.load(Index + piece) + at, piece)
    elif FORM == "chosen rows":
        for piece in range(n):
            tl.store(X + tl.load(Index + piece) * pitch + at, piece)
    elif FORM == "masked chunks":
        for each in range(8):
            for start in range(0, n, WIDTH):
                cells = X + each * n + start + at
                tl.store(cells, tl.load(cells, start + at < n) * 2, start + at < n)
    elif FORM == "unmasked chunks":
        for each in range(8):
            for start in range(0, n, WIDTH):
                tl.store(X + each * n + start + at, each)
    elif FORM == "early return":
        if tl.load(Flag) > 0:
            tl.store(row + at + 1, 0.0)
            return
        tl.store(row + at, tl.load(row + at) * 2)
    elif FORM == "flag":
        tl.store(row + at, 1.0)
        tl.atomic_xchg(Flag, 1)
    elif FORM == "lane":
        tl.store(row + at, tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r,r", [at], tl.int32, True, 1))
    elif FORM == "asks":
        tl.store(row + at, tl.extra.cuda.num_warps())


def launch(form, width=1024, **options):
    index, flag = torch.arange(4096, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    return launch_of(
        rows, (4,), torch.zeros(8, 4096), index, flag, torch.zeros(4096), 3000, 4096, form, width, **options
    )


DEPENDENT = [
    *("gather", "barrier in one branch", "shift", "read back reversed", "counter", "repeated indices"),
    *("overlapping pieces", "unmasked chunks", "flag", "lane"),
]
INDEPENDENT = [
    *("gather past a barrier", "gather past a sum", "halves", "scalar update", "scatter", "chosen rows"),
    *("masked chunks", "early return"),
]


@pytest.mark.parametrize("form", DEPENDENT)
def test_nothing_that_moves_elements_is_offered(form):
    refusals = surveyed(launch(form)).refusals
    assert "thread" in refusals["num_warps"] and refusals["vector_width"] == refusals["num_warps"]


@pytest.mark.parametrize("form", INDEPENDENT)
def test_independent_threads_may_be_rearranged(form):
    assert {"num_warps", "vector_width"} <= surveyed(launch(form)).offers.keys()
    assert build_job(job_of(launch(form), "sm90", num_warps=8)).refusal is None


@pytest.mark.parametrize(("form", "is_offered"), [("overlapping pieces", True), ("shift", False)])
def test_where_a_generator_allows_any_block_one_stores_iterations_have_no_order(form, is_offered):
    call, target = launch(form).resolve({}), TARGETS["sm90"]
    generated = with_terms(rows, "generated", {"free": {"WIDTH": [512, 1024]}})
    kernel = replace(specialize(rows, target, (), call.keywords), kernel=generated)
    assert ("num_warps" in survey(kernel, target, call.facts).offers) == is_offered


def test_tiles_of_two_axes_in_place_and_in_a_loop_are_independent():
    assert "num_warps" in surveyed(kernels.center_launch(in_place=True)).offers
    assert "num_warps" in surveyed(kernels.product_launch()).offers


@pytest.mark.parametrize("arch", ARCHES)
def test_a_binary_is_admitted_only_with_the_authors_threads(arch):
    gather = launch("gather", num_warps=1)
    assert "moves elements between threads" in build_job(job_of(gather, arch, num_warps=4)).refusal
    assert build_job(job_of(gather, arch, load_cache="cg")).refusal is None


def test_a_kernel_that_reads_its_number_of_warps_keeps_it():
    assert "another program" in surveyed(launch("asks")).refusals["num_warps"]
    assert "another program" in build_job(job_of(launch("asks"), "sm90", num_warps=8)).refusal


@triton.jit
def swap_with_state(State, Out, WIDTH: tl.constexpr):
    cells, steps = State + tl.arange(0, WIDTH), tl.arange(0, 64)
    state = tl.load(cells)
    tl.store(cells, state + 1)
    tl.store(Out + steps[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], state[None, :])


def test_a_tile_is_not_spread_so_thin_that_several_warps_load_each_element():
    small = launch_of(swap_with_state, (1,), torch.zeros(64), torch.zeros(64, 64), 64, num_warps=1)
    assert build_job(job_of(small, "sm90", num_warps=2)).refusal is None
    assert "no barrier" in build_job(job_of(small, "sm90", num_warps=4)).refusal


@triton.jit
def through_scratch(Scratch, Out, gap):
    at = tl.arange(0, 1024)
    tl.store(Scratch + 16 + at, at)
    tl.store(Out + at, tl.load(Scratch + gap + at))


def test_a_store_that_is_read_back_keeps_one_layout():
    scratch, out = torch.zeros(2048, dtype=torch.int32), torch.zeros(1024, dtype=torch.int32)
    same = launch_of(through_scratch, (1,), scratch, out, 16)
    assert build_job(job_of(same, "sm90", num_warps=8)).refusal is None
    assert "no barrier" in surveyed(launch_of(through_scratch, (1,), scratch, out, 32)).refusals["num_warps"]


@triton.jit
def step_and_keep(State, Old):
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, 8)[None, :]
    state = tl.load(State + row * 8 + column)
    tl.store(State + row * 8 + column, state + 1)
    tl.store(Old + column * 8 + row, state)


def test_a_tile_that_is_updated_in_place_is_not_loaded_twice():
    small = launch_of(step_and_keep, (1,), torch.zeros(64), torch.zeros(64), num_warps=1)
    assert "no barrier" in build_job(job_of(small, "sm90", num_warps=4)).refusal


@triton.jit
def first_best(score, index, other_score, other_index):
    keep = score >= other_score
    return tl.where(keep, score, other_score), tl.where(keep, index, other_index)


@triton.jit
def pick(Scores, Best, OWN: tl.constexpr):
    row, column = tl.arange(0, 64)[:, None], tl.arange(0, 128)
    scores = tl.load(Scores + row * 128 + column[None, :])
    if OWN:
        _, best = tl.reduce((scores, tl.broadcast_to(row, (64, 128))), 0, first_best)
    else:
        best = tl.argmax(scores, 0)
    tl.store(Best + column, best)


def test_a_reduction_with_no_tie_break_keeps_its_threads():
    own, tritons = (
        surveyed(launch_of(pick, (1,), torch.zeros(64, 128), torch.zeros(128).int(), each)) for each in (True, False)
    )
    assert "among equals" in own.refusals["num_warps"] and "num_warps" in tritons.offers


@triton.jit
def bucket(Table, Page, Out, width, FORM: tl.constexpr):
    at, page = tl.program_id(0) * 1024 + tl.arange(0, 1024), tl.load(Page)
    if FORM == "behind":
        at -= page * 16
    elif FORM == "unaligned":
        at -= page
    else:
        at += tl.maximum(page, 0) * 16
    tl.store(Out + tl.arange(0, 1024), tl.load(Table + at // width))


@pytest.mark.parametrize("form", ["behind", "unaligned", "ahead"])
def test_an_aligned_run_that_may_be_negative_is_divided_as_shipped(form):
    found = surveyed(launch_of(bucket, (4,), torch.zeros(4096), torch.zeros(1).int(), torch.zeros(1024), 8, form))
    assert ("num_warps" in found.offers) == ("specialize" in found.offers) == (form != "behind")


@triton.jit
def tree(States, Weights, Parents, nodes, pitch):
    at = tl.arange(0, 64)
    cells = at[:, None] * pitch + at[None, :]
    weights = tl.load(Weights + cells)
    for node in range(1, nodes):
        state = tl.load(States + cells + tl.load(Parents + node) * 64 * pitch)
        tl.store(States + cells + node * 64 * pitch, tl.dot(state, weights).to(tl.float16))


def test_a_folded_pitch_does_not_start_a_pipeline_over_earlier_stores():
    states, weights = torch.zeros(32, 64, 72).half(), torch.zeros(64, 72).half()
    padded = launch_of(tree, (1,), states, weights, torch.zeros(32).int(), 32, 72)
    assert "early" in build_job(job_of(padded, "sm90", specialize="on")).refusal
    assert build_job(job_of(padded, "sm90", load_cache="cg")).refusal is None


@triton.jit
def meet(Arrived, count):
    tl.atomic_add(Arrived, 1)
    while tl.atomic_add(Arrived, 0) < count:
        pass


def test_programs_that_wait_for_each_other_all_stay_resident():
    waiting = launch_of(meet, (264,), torch.zeros(1).int(), 264)
    assert "fewer of them" in build_job(job_of(waiting, "sm90", num_warps=32)).refusal
    assert build_job(job_of(waiting, "sm90", num_warps=2)).refusal is None
