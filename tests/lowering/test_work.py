import random

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.arguments import launch_values
from lowtune.lowering.evaluation import footprints
from lowtune.lowering.evaluation.work import LeastWork, count_work
from lowtune.lowering.site import Site
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.triton_compat.compiling import specialize, stock_ttir
from lowtune.profiles.records import Work
from lowtune.workers.compiling import work_job
from support import kernels
from support.compiling import job_of
from support.kernels import launch_of
from support.zoo import attend, make_case, persistent_product, pick_rows

MIB = 2**20


def work_of(launch, arch="sm90", real=True):
    call, target = launch.resolve({}), TARGETS[arch]
    kernel = specialize(call.kernel, target, (), call.keywords)
    site = Site(stock_ttir(kernel, target), kernel, target, call.facts)
    return count_work(site, launch_values(call.arguments, call.grid, real))


def moved(launch, **options):
    work = work_of(launch, **options)
    return work.bytes_read, work.bytes_written, work.is_complete


def stubs(count, dtype=torch.float32):
    """Only the addresses count, so a tiny tensor stands for one of any size."""
    return [torch.zeros(16, dtype=dtype) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "read", "written", "matrix"),
    [
        ("elementwise", 8179 * 2, 8179 * 2, {}),
        ("two_passes", 19 * 5107 * 4, 19 * 5107 * 4, {}),
        ("reduction", 691 * 179 * 2 + 691 * 4 + 179 * 4, 179 * 4, {}),
        ("atomics", 8179 * 12 + 37 * 4, 37 * 4, {}),
        ("transpose", 179 * 307 * 4, 179 * 307 * 4, {}),
        ("matmul", (243 + 371) * 307 * 2 + 371 * 4, 243 * 371 * 2, {"matrix fp16": 2 * 243 * 371 * 307}),
        ("fp8", (243 + 371) * 307 + 371 * 4, 243 * 371 * 2, {"matrix fp8": 2 * 243 * 371 * 307}),
        ("split_matmul", 294 * 435 * 2 + 115 * 179 * 4, 115 * 179 * 4, {"matrix fp16": 2 * 115 * 179 * 435}),
        ("nested_loops", (243 + 179) * 147 * 2, 243 * 179 * 4, {"matrix fp16": 2 * 243 * 179 * 147}),
        ("while_loop", 4083 * 4 + 5 * 4, 4 * 4, {}),
        ("descriptors", (243 + 368) * 304 * 2, 243 * 368 * 2, {"matrix fp16": 2 * 243 * 368 * 304}),
        ("own_descriptors", (243 + 368) * 304 * 2, 243 * 368 * 2, {"matrix fp16": 2 * 243 * 368 * 304}),
        ("noinline", 5107 * 4, 5107 * 4, {}),
        ("read_back", 2 * 64 * 115 * 4, 64 * 115 * 4, {}),
    ],
)
@pytest.mark.parametrize("arch", ["sm90", "gfx942"])
def test_ragged_kernels_of_each_kind(name, read, written, matrix, arch):
    work = work_of(make_case(name, shape="ragged").launch, arch)
    assert (work.bytes_read, work.bytes_written, work.is_complete) == (read, written, True)
    assert {unit: count for unit, count in work.operations.items() if "matrix" in unit} == matrix


def test_a_million_programs_and_a_million_iterations():
    n = 10**9 + 7
    scaling = launch_of(kernels.scale, (triton.cdiv(n, 1024),), *stubs(2), n, 2.0, 1024)
    assert work_of(scaling) == LeastWork(4 * n, 4 * n, {"vector fp32": n}, True)
    rows = launch_of(kernels.center_rows, (2,), *stubs(2), 1000, 700, 640, 10**6, 1024)
    assert moved(rows) == (2 * 10**6 * 640 * 4, 2 * 10**6 * 640 * 4, True)


@pytest.mark.parametrize("size", [4096, 16001])
def test_a_persistent_product(size):
    launch = launch_of(persistent_product, (132,), *stubs(3, torch.float16), size, size, size)
    assert work_of(launch) == LeastWork(4 * size**2, 2 * size**2, {"matrix fp16": 2 * size**3}, True)


def test_causal_attention_counts_a_triangle_of_tiles():
    work = work_of(launch_of(attend, (1024,), *stubs(4, torch.float16), 65536))
    assert work.operations["matrix fp16"] == 2 * (1024 * 1025 // 2) * 2 * 64**3
    assert (work.bytes_read, work.bytes_written, work.is_complete) == (3 * 8 * MIB, 8 * MIB, True)


@triton.jit
def grouped_product(A, B, C, m, n, k, PRECISION: tl.constexpr):
    group = tl.program_id(0) // (8 * tl.cdiv(n, 64))
    height = tl.minimum(tl.cdiv(m, 64) - group * 8, 8)
    row = (group * 8 + tl.program_id(0) % height) * 64
    column = tl.program_id(0) % (8 * tl.cdiv(n, 64)) // height * 64
    a = tl.make_block_ptr(A, (m, k), (k, 1), (row, 0), (64, 32), (1, 0))
    b = tl.make_block_ptr(B, (k, n), (n, 1), (0, column), (32, 64), (1, 0))
    total = tl.zeros((64, 64), C.dtype.element_ty)
    for _ in range(0, k, 32):
        left, right = tl.load(a, boundary_check=(0, 1)), tl.load(b, boundary_check=(0, 1))
        total = tl.dot(left, right, total, PRECISION, out_dtype=total.dtype)
        a, b = tl.advance(a, (0, 32)), tl.advance(b, (32, 0))
    tl.store(tl.make_block_ptr(C, (m, n), (n, 1), (row, column), (64, 64), (1, 0)), total, boundary_check=(0, 1))


@pytest.mark.skipif(not triton.__version__.startswith("3.6"), reason="later releases drop block pointers")
def test_block_pointers_in_grouped_order():
    launch = launch_of(grouped_product, (47 * 32,), *stubs(3), 3000, 2001, 999, "tf32")
    assert work_of(launch) == LeastWork(5001 * 999 * 4, 3000 * 2001 * 4, {"matrix tf32": 2 * 3000 * 2001 * 999}, True)


@triton.jit
def one_product(A, B, C, HOW: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    if HOW == "scaled":
        scales = tl.full((64, 4), 127, tl.uint8)
        tl.store(C + at, tl.dot_scaled(tl.load(A + at), scales, "e2m1", tl.load(B + at), scales, "e2m1"))
    else:
        tl.store(C + at, tl.dot(tl.load(A + at), tl.load(B + at), input_precision=HOW, out_dtype=C.dtype.element_ty))


@pytest.mark.parametrize(
    ("given", "summed", "how", "unit", "depth"),
    [
        (torch.float32, torch.float32, "ieee", "vector fp32", 64),
        (torch.float32, torch.float32, "tf32", "matrix tf32", 64),
        (torch.bfloat16, torch.float32, "ieee", "matrix bf16", 64),
        (torch.float64, torch.float64, "ieee", "matrix fp64", 64),
        (torch.int8, torch.int32, "ieee", "matrix int8", 64),
        (torch.uint8, torch.float32, "scaled", "matrix fp4", 128),
    ],
)
def test_each_dot_has_its_unit(given, summed, how, unit, depth):
    launch = launch_of(one_product, (3,), *stubs(2, given), *stubs(1, summed), how)
    assert work_of(launch).operations == {unit: 3 * 2 * 64 * 64 * depth}


@triton.jit
def normalise(X, Weight, Bias, Unused, Y, pitch, width, has_bias):
    at = tl.arange(0, 8192)
    x = tl.load(X + tl.program_id(0) * pitch + at, at < width, 0.0)
    y = x * tl.rsqrt(tl.sum(x * x)) * tl.load(Weight + at, at < width)
    tl.store(Y + tl.program_id(0) * width + at, y, at < width)
    if has_bias:
        tl.atomic_add(Bias + at, y, at < width)


def test_padding_and_unused_arguments_count_nothing_and_shared_ones_once():
    x, weight, bias, unused, y = stubs(5)
    cells = 100 * 5000
    plain = launch_of(normalise, (100,), x, weight, bias, unused, y, 6000, 5000, False)
    assert work_of(plain) == LeastWork(4 * (cells + 5000), 4 * cells, {"vector fp32": 4 * cells + 100}, True)
    aliased = launch_of(normalise, (100,), x, x[4:], bias, unused, y, 6000, 5000, True)
    assert moved(aliased) == (4 * (cells + 4 + 5000), 4 * (cells + 5000), True)
    assert moved(launch_of(normalise, (0,), x, weight, bias, unused, y, 6000, 5000, False)) == (0, 0, True)


@triton.jit
def labelled_rows(X, Labels, rows):
    if tl.program_id(0) >= rows:
        return
    X += tl.program_id(0) * 256 + tl.arange(0, 256)
    if tl.load(Labels + tl.program_id(0)) == -100:
        tl.store(X, 0.0)
        return
    tl.store(X, tl.exp(tl.load(X)))


def test_early_returns_follow_the_labels_where_those_are_real():
    launch = launch_of(labelled_rows, (9,), torch.zeros(5, 256), torch.tensor([3, -100, 7, -100, 0]), 5)
    assert work_of(launch) == LeastWork(3 * 1024 + 40, 5 * 1024, {"vector fp32": 3 * 256}, True)
    assert work_of(launch, real=False) == LeastWork(40, 0, {}, False)


def test_a_gather_counts_the_rows_that_it_can_be_shown_to_pick():
    picks = torch.arange(96, dtype=torch.int32) % 7 * 1000
    launch = launch_of(pick_rows, (6,), *stubs(1), picks, *stubs(1), 96, 100)
    assert moved(launch) == (96 * 4 + 7 * 400, 96 * 400, True)
    assert moved(launch, real=False) == (96 * 4 + 400, 96 * 400, False)


def test_unknown_loop_bounds_count_nothing():
    assert moved(make_case("while_loop").launch, real=False) == (5 * 4, 4 * 4, False)


@triton.jit
def staged(X, Scratch, Counts, Y):
    at = tl.arange(0, 128)
    tl.store(Scratch + at, tl.load(X + at), at < 100)
    tl.store(Counts, 0)
    tl.debug_barrier()
    for step in range(tl.load(Counts)):
        tl.store(X + 128 + step, 1.0)
    for step in range(10):
        tl.store(Y + (step + 1) * 128 + at, tl.load(Y + step * 128 + at) + tl.load(Scratch + 127 - at))


def test_what_a_launch_wrote_is_neither_read_from_memory_nor_trusted():
    x, scratch, y = stubs(3)
    launch = launch_of(staged, (1,), x, scratch, torch.tensor([50], dtype=torch.int32), y)
    assert moved(launch) == (4 * (128 + 28 + 128), 4 * (100 + 1 + 1280), False)


@triton.jit
def through_assembly(X, Y):
    at = tl.arange(0, 128)
    where = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [at], tl.int32, True, 1)
    tl.store(Y + at, tl.load(X + where))


def test_an_unknown_operation_makes_the_count_incomplete():
    assert moved(launch_of(through_assembly, (1,), *stubs(2))) == (4, 512, False)


def test_the_job_ignores_knobs_and_never_fails_to_count(monkeypatch):
    launch = kernels.scale_launch()
    job, values = (
        job_of(launch, "gfx950", vector_width=32),
        launch_values(launch.resolve({}).arguments, launch.grid, True),
    )
    assert work_job(job, values) == Work(bytes_read=16384, bytes_written=16384, operations={"vector fp32": 8192})
    monkeypatch.setattr("lowtune.lowering.evaluation.work.Walk", None)
    assert work_job(job, values) == Work(bytes_read=0, bytes_written=0, is_complete=False)


SIZES = ("a", "b", "c", "d", "e", "f", "g", "h", "trips")


@triton.jit(do_not_specialize=SIZES)
def tangle(X, Y, a, b, c, d, e, f, g, h, trips):
    x, y = tl.program_id(0), tl.program_id(1)
    if x * y == h:
        return
    row, column = x * 4 + tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    moving = X + 5000 + row * a + column * b
    for step in range(y, trips + x * (g % 3), 1 + g % 2):
        flat = row * 8 + column - g
        total = tl.load(moving + y * c, (row < e) & (column + step * 8 < f))
        total += tl.load(X + 5000 + flat // (1 + e) * c + flat % (1 + e) * b, (flat < f) | (y == 1))
        tl.store((Y + 5000 + step * c + (row ^ y) * d + column).T.reshape(32), total.T.reshape(32), step != h)
        moving += d


def tangled(grid, a, b, c, d, e, f, g, h, trips):
    """The same addresses, one at a time."""
    read, written = set(), set()
    for x, y, offset, column in np.ndindex(*grid, 4, 8):
        row = x * 4 + offset
        for done, step in enumerate(range(y, trips + x * (g % 3), 1 + g % 2) if x * y != h else ()):
            if row < e and column + step * 8 < f:
                read.add(row * a + column * b + done * d + y * c)
            if (flat := row * 8 + column - g) < f or y == 1:
                quotient = int(flat / (1 + e))
                read.add(quotient * c + (flat - quotient * (1 + e)) * b)
            if step != h:
                written.add(step * c + (row ^ y) * d + column)
    return 4 * len(read), 4 * len(written)


@pytest.mark.parametrize("most_points", [footprints.MAX_POINTS, 12])
def test_bytes_never_exceed_a_brute_force_count_and_equal_it_when_complete(monkeypatch, most_points):
    monkeypatch.setattr(footprints.Budget, "points", most_points)
    chance, target, (x, y) = random.Random(most_points), TARGETS["sm90"], stubs(2)
    kernel = specialize(tangle, target, (x, y, *[2] * len(SIZES)), {})
    ttir, complete = stock_ttir(kernel, target), 0
    for _ in range(60):
        grid = chance.randint(1, 6), chance.randint(1, 3)
        strides = [chance.choice([0, 1, 1, 2, 3, 8, 8, 11, 32, 64, 200, -1, -8]) for _ in range(4)]
        sizes = [*strides, *(chance.randint(0, most) for most in (26, 70, 9, 12, 6))]
        call = launch_of(tangle, grid, x, y, *sizes).resolve({})
        work = count_work(Site(ttir, kernel, target, call.facts), launch_values(call.arguments, call.grid, True))
        read, written = tangled(grid, *sizes)
        assert work.bytes_read <= read and work.bytes_written <= written, (grid, sizes)
        assert not work.is_complete or (work.bytes_read, work.bytes_written) == (read, written), (grid, sizes)
        complete += work.is_complete
    assert (complete == 60) == (most_points > 12)


@triton.jit
def sum_pages(Cache, Pages, Starts, Lengths, Out, sequences):
    token, low, high = tl.program_id(0), 0, sequences
    while high - low > 1:
        middle = (low + high) // 2
        if tl.load(Starts + middle) <= token:
            low = middle
        else:
            high = middle
    total = tl.zeros((64,), tl.float32)
    for page in range(tl.load(Lengths + low)):
        total += tl.load(Cache + tl.load(Pages + low * 8 + page) * 64 + tl.arange(0, 64))
    tl.store(Out + token * 64 + tl.arange(0, 64), total)


def test_a_binary_search_for_a_programs_sequence_is_followed():
    starts, lengths = torch.tensor([0, 3, 4, 10, 12]), torch.tensor([8, 1, 5, 2, 7])
    arguments = {"Cache": torch.zeros(40, 64), "Pages": torch.arange(40).flip(0), "Out": torch.zeros(13, 64)}
    launch = launch_of(sum_pages, (13,), **arguments, Starts=starts, Lengths=lengths, sequences=5)
    added = 64 * (3 * 8 + 1 + 6 * 5 + 2 * 2 + 7)
    assert work_of(launch) == LeastWork(23 * (256 + 8) + 8 * (4 + 5), 13 * 256, {"vector fp32": added}, True)
    assert not work_of(launch, real=False).is_complete
