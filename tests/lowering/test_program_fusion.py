import math
import os
import random

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.gpu import current_gpu
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.launch_plan import MOST_PROGRAMS
from lowtune.workers.compiling import build_job
from lowtune.workers.process import Failure
from support import kernels
from support.combinations import SHAPES, Combination, outcomes, run_it
from support.compiling import ARCHES, compiled, job_of, surveyed
from support.executing import executed
from support.kernels import launch_of
from support.reshaping import assert_same_bytes, heads_launch, kernel_of, on_gpu, shapes, widths
from support.zoo import CASES, make_case

ANY_GRID = {"varying": "grid"}
REFUSED = {
    **{"matmul": "already has 128 rows", "sequences": "different tiles"},
    **{"packed_matmul": "different tiles", "descriptors": "no rule for", "own_descriptors": "no rule for"},
    **dict.fromkeys(["noinline", "two_passes"], "may read what another"),
}


@pytest.mark.parametrize("arch", ARCHES)
def test_rows_become_a_tile_that_is_loaded_in_wide_vectors_and_the_weights_stay_one_row(arch):
    launch = heads_launch(rows=48)
    binary = assert_same_bytes(launch, arch, program_fusion=16)
    assert shapes(binary, "tt.load") == [(16, 128), (128,)] and "arith.cmpi" not in binary.asm["ttir"]
    assert binary.planner((48, 1, 1), ()) == ((3, 1, 1), ()) and binary.planner((49, 1, 1), ()) is None
    assert widths(launch, arch, program_fusion=16).items() >= {("X", 128), ("Y", 128)}
    assert build_job(job_of(launch, arch, program_fusion=16)).refusal is None


@pytest.mark.parametrize(
    "start", ["row", "n - row", "row * n + row", "row + row", "(row << 1) + row", "tl.minimum(row, n)"]
)
def test_no_row_is_taken_to_be_aligned_because_the_first_of_its_group_is(start):
    lines = ["row, column = tl.program_id(0), tl.arange(0, 128)", f"x = tl.load(X + ({start}) + column)"]
    kernel = kernel_of("windows(X, Y, n)", [*lines, "tl.store(Y + row * 128 + column, x)"])
    x, y = (torch.zeros(4096, dtype=torch.float16) for _ in range(2))
    assert widths(launch_of(kernel, (32,), x, y, 32), "sm90", program_fusion=16) == {"X": 16, "Y": 128}


def test_one_binary_serves_every_grid():
    stock, fused = compiled(heads_launch(), "sm90"), compiled(heads_launch(), "sm90", program_fusion=8, **ANY_GRID)
    for launch in map(heads_launch, (1, 7, 8, 9, 30)):
        np.testing.assert_array_equal(executed(fused, launch), executed(stock, launch))
    assert fused.planner.added_types == ["i32"] and fused.planner((0, 1, 1), ()) == ((0, 1, 1), [0])
    assert fused.planner((MOST_PROGRAMS, 1, 1), ()) is None


@pytest.mark.parametrize("name", CASES)
def test_the_zoo_keeps_its_results_or_is_refused(name):
    chance = random.Random(name)
    case, arch = make_case(name, shape=chance.choice(SHAPES[1:])), chance.choice(ARCHES)
    if name in REFUSED:
        assert REFUSED[name] in surveyed(case.launch).refusals["program_fusion"]
    elif name in ("reduction", "atomics"):
        # Their atomics add in another order.
        binaries = compiled(case.launch, arch), compiled(case.launch, arch, program_fusion=2)
        stock, fused = (executed(each, case.launch, arch)[-4 * len(case.output) :].view("f4") for each in binaries)
        np.testing.assert_allclose([stock, fused], [case.expected.numpy()] * 2, atol=1e-3)
    else:
        assert_same_bytes(case.launch, arch, program_fusion=chance.choice([2, 3]), **chance.choice([{}, ANY_GRID]))


@pytest.mark.parametrize(
    ("grid", "settings"),
    [
        ((13, 3, 2), {"program_fusion": 4}),
        ((13, 3, 2), {"program_fusion": 5, **ANY_GRID}),
        ((2, 1, 5), {"program_fusion": 64}),
        ((13, 9, 1), {"program_fusion": 4, "program_order": "grouped_reversed", **ANY_GRID}),
        ((101, 3, 2), {"program_fusion": 4, "persistent": 1}),
        ((101, 3, 2), {"program_fusion": 4, "persistent": 1, "program_order": "reversed", **ANY_GRID}),
    ],
)
def test_every_program_runs_once_and_sees_its_own_grid(grid, settings):
    launch = launch_of(kernels.label_programs, grid, torch.zeros(math.prod(grid), dtype=torch.int32))
    assert executed(compiled(launch, "sm90", **settings), launch).view("i4").tolist() == [
        *range(1, math.prod(grid) + 1)
    ]


@triton.jit
def drops_out(X, Lengths, Y, n):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(Y + at, tl.where(tl.rand(n + tl.program_id(0), at) > 0.3, tl.load(X + at), 0.0))


@triton.jit
def branches(X, Lengths, Y, n):
    row, column = tl.program_id(0), tl.arange(0, 32)
    length, x = tl.load(Lengths + row), tl.load(X + row * 32 + column)
    if length > 0:
        x += 100 // length
        if row % 2:
            x += tl.load(X + (row - 1) * 32 + column)
    elif n > 3:
        x = -x
    if length > 1000:
        # No program comes here.
        tl.device_assert(n < 0)
        tl.assume(n < 0)
        x += tl.load(X + 10**7) + 5 // (n - 7)
        for _ in range(0, 8, n - 7):
            x *= 2
    if n > 5:
        x += tl.load(X + row)
    tl.store(Y + row * 32 + column, x)


@triton.jit
def returns_early(X, Lengths, Y, n):
    at, length = tl.program_id(0) * 32 + tl.arange(0, 32), tl.load(Lengths + tl.program_id(0))
    if length == 0:
        tl.store(Y + at, -1.0)
        return
    if length == 3:
        return
    tl.device_assert(length > 0)
    tl.store(Y + at, tl.load(X + at) + 64 % length)


@triton.jit
def returns_twice(X, Lengths, Y, n):
    row = tl.program_id(0)
    if row == 2:
        return
    if tl.load(Lengths + row) == 0:
        return
    tl.store(Y + row * 32 + tl.arange(0, 32), tl.load(X + row * 32 + tl.arange(0, 32)) + n)


@triton.jit
def returns_in_a_branch(X, Lengths, Y, n):
    row = tl.program_id(0)
    if row < n:
        if tl.load(Lengths + row) == 0:
            return
        tl.store(Y + row * 32 + tl.arange(0, 32), tl.load(X + row * 32 + tl.arange(0, 32)) + n)


@triton.jit
def chooses_pointers(X, Lengths, Y, n):
    row = tl.program_id(0)
    sources = X + tl.arange(0, 32)
    for _ in range(tl.load(Lengths + row)):
        sources += 32
    tl.store(Y + row * 32 + tl.arange(0, 32), tl.load(sources))


@triton.jit
def uneven_loops(X, Lengths, Y, n):
    row, column = tl.program_id(0), tl.arange(0, 32)
    total, steps, source = tl.zeros((32,), tl.float32), 0, X + column
    for outer in range(tl.load(Lengths + row)):
        for inner in range(row, outer + 3, 2):
            total = total / 2 + tl.load(X + inner * 32 + column)
            steps += 1
        total += tl.load(source)
        source += 32
    tl.store(Y + row * 32 + column, total + steps)


@triton.jit
def even_loops(X, Lengths, Y, n):
    total = 0.0
    for at in range(tl.program_id(0).to(tl.int64) * n, tl.program_id(0).to(tl.int64) * n + n):
        total = total / 2 + tl.load(X + at)
    tl.store(Y + tl.program_id(0), total)


@triton.jit
def shuffles(X, Lengths, Y, n):
    column = tl.arange(0, 32)
    at = tl.max_contiguous(tl.multiple_of(tl.multiple_of(tl.program_id(0) * 32, 32) + column, 32), 32)
    x = tl.load(X + at)
    left, right = tl.split(tl.reshape(x, (16, 2)))
    square = tl.trans(tl.reshape(tl.join(right, left), (4, 8)))
    picked = tl.gather(x, (column + tl.load(Lengths + tl.program_id(0)) - 1 + n) % 32, 0)
    tl.store(Y + at, tl.cumsum(tl.reshape(square, (32,)), reverse=True) + picked + tl.argmax(x, 0) + tl.sum(square))


@triton.jit
def divides_below_zero(X, Lengths, Y, n):
    tl.store(Y + tl.program_id(0), (tl.program_id(0) - 64) // 4 + tl.load(X + 3 + (tl.program_id(0) - 64) % 4))


PATHS = [drops_out, branches, returns_early, uneven_loops, even_loops, shuffles, divides_below_zero]
PATHS += [returns_twice, returns_in_a_branch, chooses_pointers]


def rows_launch(kernel, rows=11, **options):
    torch.manual_seed(0)
    lengths = torch.tensor([2, 0, 5, 3, 1, 0, 7, 4, 3, 6, 2][:rows], dtype=torch.int32)
    options = {"debug": True, "sanitize_overflow": False, **options}
    return launch_of(kernel, (rows,), torch.randn(rows, 32), lengths, torch.zeros(rows, 32), 7, **options)


@pytest.mark.parametrize(
    ("kernel", "arch"), [(kernel, arch) for n, kernel in enumerate(PATHS) for arch in ("sm90", ARCHES[1 + n % 2])]
)
def test_each_program_keeps_its_own_path_and_values(kernel, arch):
    settings = {"sm90": {"program_fusion": 4}, "gfx942": {"program_fusion": 11}}
    binary = assert_same_bytes(rows_launch(kernel), arch, **settings.get(arch, {"program_fusion": 8, **ANY_GRID}))
    assert "allow_reorder" not in binary.asm["ttir"]


def random_launch(seed):
    """Branches, loops and early returns in any nesting, on scalars and tiles that programs share or do not."""
    chance = random.Random(seed)

    def number():
        return chance.choice(["row", "length", "n", "count % 5", "2", "row % 3", "tl.program_id(1)", "length + n"])

    def statements(depth):
        for _ in range(chance.randint(2, 3)):
            kind = chance.choice(["tile", "count", "sum", "add", *["if", "else", "for"] * (depth < 2)])
            if kind in ("if", "else"):
                yield f"if {number()} > {number()} + tl.program_id(2):"
            elif kind == "for":
                start = number()
                stop = chance.choice([number(), f"{start} + 3"])
                yield f"for i{depth} in range({start}, {stop}, {chance.randint(1, 2)}):"
                yield f"    count += i{depth}"
            else:
                yield {
                    "tile": f"tile = tile / 2 + tl.load(X + ({number()}) % 11 * 32 + column)",
                    "count": f"count += 9 // ({number()} + 1)",
                    "sum": "tile -= tl.max(tile) / 4",
                    "add": f"tl.atomic_add(Totals + ({number()}) % 4, tl.load(X) * 0 + 1)",
                }[kind]
                continue
            yield from (f"    {line}" for line in statements(depth + 1))
            if kind == "else":
                yield from ["else:", *(f"    {line}" for line in statements(depth + 1))]

    lines = ["row, column = tl.program_id(0), tl.arange(0, 32)", "length, count = tl.load(Lengths + row), n"]
    lines += ["tile = tl.load(X + column)", *statements(0)]
    lines += [f"if length == {number()}:", "    return", *statements(1)] * (seed % 2)
    lines += ["tl.store(Y + (tl.program_id(1) * 11 + row) * 32 + column, tile + count)"]
    kernel, own = kernel_of("mixed(X, Lengths, Y, Totals, n)", lines), rows_launch(branches).keywords
    return launch_of(kernel, (11, 2), own["X"], own["Lengths"], torch.zeros(22, 32), torch.zeros(4), 3)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 6))))
def test_random_control_flow_keeps_its_values(seed):
    settings = [{"program_fusion": 4}, {"program_fusion": 3, "varying": "grid,n"}][seed // 2 % 2]
    assert_same_bytes(random_launch(seed), ARCHES[seed % 3], **settings)


def test_loops_of_equal_length_need_no_exchange():
    assert "tt.reduce" not in compiled(rows_launch(even_loops), "sm90", program_fusion=4, varying="n").asm["ttir"]


@pytest.mark.parametrize("n", [96, 101])
def test_a_split_loop_keeps_its_masks_where_their_bound_wraps(n):
    lines = [
        "row, at, total = tl.program_id(0), tl.arange(0, 16), tl.zeros((16,), tl.float32)",
        "end = row + 1 + window",
    ]
    lines += ["for k in range(0, n, 16):", "    total += tl.load(X + row * n + k + at, k + at < end, 0.0)"]
    kernel = kernel_of("windows(X, Y, n, window)", [*lines, "tl.store(Y + row * 16 + at, total)"])
    launch = launch_of(kernel, (5,), torch.ones(5 * n), torch.ones(80), n, 2**31 - 1)
    assert_same_bytes(launch, loop_split="on", program_fusion=4)


def test_the_host_run_catches_what_masks_must_prevent():
    with pytest.raises(IndexError):
        launch = heads_launch(rows=8)
        executed(compiled(launch, "sm90"), launch_of(launch.kernel, (9,), **launch.keywords))
    launch = rows_launch(returns_early)
    launch.keywords["Lengths"][-1] = -1
    with pytest.raises(AssertionError, match="assert fails"):
        executed(compiled(launch, "sm90", program_fusion=4), launch)


@triton.jit
def reads_a_neighbour(X, Lengths, Y, n):
    tl.store(Y + tl.program_id(0) + 1, tl.load(Y + tl.program_id(0)))


@triton.jit
def takes_a_ticket(X, Lengths, Y, n):
    tl.store(Y + tl.program_id(0), tl.atomic_add(Lengths, 1))


@triton.jit
def raises_a_flag(X, Lengths, Y, n):
    tl.store(Y + tl.program_id(0), 1.0)
    tl.atomic_add(Lengths + tl.program_id(0), 1)


@triton.jit
def stores_twice_round_a_sum(X, Lengths, Y, n):
    column = tl.arange(0, 256)
    tl.store(Y + tl.program_id(0) * 256 + column, 1.0)
    tl.store(Y + tl.program_id(0) * 256 + 255 - column, tl.sum(tl.load(X + column)))


@triton.jit
def counts_values(X, Lengths, Y, n):
    tl.store(Y + tl.program_id(0) * 32 + tl.arange(0, 32), tl.histogram(tl.load(Lengths + tl.arange(0, 8)), 32))


@triton.jit
def steps_by_id(X, Lengths, Y, n):
    for at in range(0, n, tl.program_id(0) + 1):
        tl.atomic_add(Y + at, tl.load(X + at))


@pytest.mark.parametrize(
    ("launch", "reason"),
    [
        (rows_launch(reads_a_neighbour), "may read what another one writes"),
        (rows_launch(takes_a_ticket), "may be a signal"),
        (rows_launch(raises_a_flag), "may announce"),
        (rows_launch(stores_twice_round_a_sum), "no barrier between"),
        (rows_launch(counts_values), "no rule for tt.histogram"),
        (rows_launch(steps_by_id), "step"),
        (rows_launch(even_loops, rows=1), "several programs"),
        (rows_launch(even_loops, num_ctas=2), "clusters"),
    ],
)
def test_refusals(launch, reason):
    survey = surveyed(launch)
    assert reason in survey.refusals["program_fusion"]
    # What holds for the author's shapes does not hold for fused ones.
    assert "num_warps" in survey.offers or "read" in reason


def test_values_keep_tiles_small():
    launch = heads_launch(rows=100, width=4096)
    assert surveyed(launch).offers["program_fusion"] == [4, 2]
    with pytest.raises(KnobRefused, match="262144 elements"):
        compiled(launch, "sm90", program_fusion=64)


def test_an_update_in_place_is_admitted_unless_threads_hold_spare_copies():
    assert build_job(job_of(heads_launch(in_place=True), "sm90", program_fusion=8)).refusal is None
    small = heads_launch(width=32, in_place=True, num_warps=4)
    assert "moves elements between threads" in build_job(job_of(small, "sm90", program_fusion=2)).refusal


@pytest.mark.gpu
def test_the_zoo_agrees_with_float64():
    settings = [{"program_fusion": 2}, {"program_fusion": 3}, {"program_fusion": 4, **ANY_GRID}]
    cases = [(case, shape) for case in CASES if case not in REFUSED for shape in SHAPES]
    wanted = [Combination(*case, current_gpu().arch, each) for case in cases for each in settings]
    results = outcomes(run_it, wanted, workers=min(12, len(os.sched_getaffinity(0))), seconds=60)
    assert [(each, outcome) for each, outcome in results if isinstance(outcome, Failure) or outcome > 1] == []


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{"program_fusion": 4}, {"program_fusion": 8, **ANY_GRID}])
@pytest.mark.parametrize("kernel", PATHS)
def test_masked_paths_give_what_the_shipped_kernel_gives(kernel, settings):
    torch.testing.assert_close(on_gpu(rows_launch(kernel), settings), on_gpu(rows_launch(kernel), {}))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_random_control_flow_gives_what_the_shipped_kernel_gives(seed):
    torch.testing.assert_close(on_gpu(random_launch(seed), {"program_fusion": 4}), on_gpu(random_launch(seed), {}))
