"""`tma`, `persistent` and `epilogue_layout` on the idioms of model servers. The TTIR runs on the host, beside stock's.

What a mask leaves out is NaN or lies outside the storage, so one element too many shows.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.ir.module import Module
from lowtune.lowering.knobs import KNOBS
from support.compiling import ARCHES, compiled, explained, resolved, surveyed
from support.executing import executed
from support.kernels import launch_of
from support.serving import mix_sequences, on_two_units, routed_product, small_integers

ANY_PRODUCT = {"varying": "grid,m,n,k,expert_pitch"}
HUGE = 2**31 - 1


def routed(clamp="where", m=150, n=80, k=48, experts=(1, 99, -2, 100, 0), tile=32):
    x, weights, y = small_integers(m, k), small_integers(4, n, k), small_integers(m, n)
    grid, experts = (triton.cdiv(m, tile), triton.cdiv(n, tile)), torch.tensor(experts, dtype=torch.int32)
    return launch_of(routed_product, grid, x, weights[2:], experts, y, m, n, k, n * k, clamp, tile)


def sequences(spans, form="relative", width=48, kind=torch.int32):
    """Both arrays start 16 rows into their storage."""
    x, y = torch.full((116, width), float("nan"), dtype=torch.float16), torch.ones(116, width)
    for start, end in spans:
        own = x[max(0, 16 + start) : max(0, 16 + end)]
        own[:] = small_integers(*own.shape)
    return launch_of(mix_sequences, (len(spans),), x[16:], torch.tensor(spans, dtype=kind), y[16:], width, form)


def assert_same(binary, launch, arch="sm90"):
    expected = executed(compiled(launch, arch), launch, arch)
    assert np.array_equal(executed(binary, launch, arch), expected)
    assert not np.array_equal(executed(None, launch), expected)


def uses_only_descriptors(binary):
    tiled = [op for op in Module(binary.asm["ttir"]).find("tt.load", "tt.store") if op.shape]
    return not tiled and "cp.async.bulk.tensor.4d" in binary.asm["ptx"]


def test_all_three_knobs_are_offered():
    offers = surveyed(routed(m=3200, n=64, experts=[0] * 100)).offers
    assert {"tma.X", "tma.Weights", "tma.Y", "persistent", "epilogue_layout"} <= offers.keys()


@pytest.mark.parametrize("clamp", ["where", "minimum", "modulo"])
def test_one_binary_serves_other_sizes_and_experts(clamp):
    binary = compiled(routed(clamp), "sm90", tma="on", **ANY_PRODUCT)
    assert uses_only_descriptors(binary)
    assert_same(binary, routed(clamp))
    assert_same(binary, routed(clamp, 70, 16, 112, experts=(-1, HUGE, 1)))


@pytest.mark.parametrize("sizes", [(150, 80), (160, 96)])
def test_clamps_at_known_sizes(sizes):
    launch = routed("where", *sizes)
    binary = compiled(launch, "sm90", tma="on")
    assert uses_only_descriptors(binary)
    assert_same(binary, launch)


def test_a_clamp_that_changes_stored_rows_is_refused():
    refusals = surveyed(routed("early")).refusals
    assert "addresses are not provably" in refusals["tma.X"] and "addresses are not provably" in refusals["tma.Weights"]


@pytest.mark.parametrize(
    "form, kind",
    [("relative", torch.int32), ("absolute", torch.int32), ("twice", torch.int32), ("absolute", torch.int64)],
)
def test_a_loaded_length_moves_just_the_rows_of_the_mask(form, kind):
    binary = compiled(sequences([(0, 1)], form, kind=kind), "sm90", tma="on", varying="grid,width")
    assert uses_only_descriptors(binary)
    # From the storage's first row and to its last; empty and backward spans, far outside it.
    spans = [(-16, -13), (-9, 23), (25, 25), (60, 30), (26, 59), (99, 100), (HUGE, 0), (0, -HUGE), (-HUGE, -HUGE)]
    for width in (48, 16):
        assert_same(binary, sequences(spans, form, width, kind))


@triton.jit
def sum_pages(Cache, Table, Length, Out, FORM: tl.constexpr):
    slot, feature = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    length, total = tl.load(Length), tl.zeros((16, 32), tl.float32)
    for at in range(4):
        page = tl.load(Table + at + (slot // 8 if FORM == "gathered" else 0))
        start = page * (513 if FORM == "unaligned" else 512)
        if FORM == "inclusive":
            inside = slot + at * 16 <= length
        elif FORM == "overflows":
            inside = slot + length < 0
        else:
            inside = slot < length - at * 16
        total += tl.load(Cache + start + slot * 32 + feature, inside, 0.0)
    tl.store(Out + slot * 32 + feature, total)


def pages(form="plain", length=37):
    table, length = (torch.tensor(each, dtype=torch.int32) for each in ([2, 0, 3, 1, 0], [length]))
    return launch_of(sum_pages, (1,), small_integers(4, 16, 32), table, length, torch.full((16, 32), 0.5), form)


def test_a_page_is_loaded_in_each_iteration():
    binary = compiled(pages(), "sm90", tma="on")
    assert uses_only_descriptors(binary)
    # The last one wraps round when the kernel subtracts from it.
    for length in (37, 0, -5, HUGE, -HUGE):
        assert_same(binary, pages(length=length))


@pytest.mark.parametrize(
    "form, reason", [("gathered", "gathers"), ("unaligned", "aligned"), ("inclusive", "mask"), ("overflows", "mask")]
)
def test_pages_that_are_refused(form, reason):
    assert reason in surveyed(pages(form)).refusals["tma.Cache"]


def test_findings_name_the_pointers():
    assert {"X", "Weights", "Y"} <= {each.argument for each in explained(routed(), "sm90", tma="on").accesses}


@pytest.mark.parametrize("arch", ARCHES)
def test_an_early_return_ends_one_program_and_not_its_block(arch):
    settings = {"persistent": 1, "epilogue_layout": "direct", **ANY_PRODUCT}
    binary = on_two_units(routed(), arch, **settings)
    assert (
        "cf.cond_br" not in binary.asm["ttir"]
        and "ttg.convert_layout" not in binary.asm["ttgir"].rpartition("truncf")[2]
    )
    assert_same(binary, routed(), arch)
    assert_same(binary, routed(m=100, n=16, experts=(100, 99, 0, 1)), arch)


def test_persistent_blocks_with_descriptors_and_early_returns():
    binary = on_two_units(routed(), tma="on", persistent=1, specialize="on")
    assert uses_only_descriptors(binary)
    assert_same(binary, routed())


@triton.jit
def forked(X, Y, divisor, DEPTH: tl.constexpr):
    """Several ways lead to each later block, and bring values along."""
    x = tl.load(X + tl.program_id(0))
    for level in tl.static_range(DEPTH):
        if x % 2 == 0:
            if x == 2 * level:
                return
            x = x // 2 + tl.load(X + level)
    if divisor == 0:
        return
    tl.store(Y + tl.program_id(0), x + 100 // divisor)


def forks(depth, divisor=7):
    x = torch.arange(140, dtype=torch.int32) % 23
    return launch_of(forked, (140,), x, torch.zeros_like(x), divisor, depth)


def test_blocks_that_several_ways_lead_to():
    launch = forks(2)
    given = x = launch.keywords["X"]
    has_returned = torch.zeros_like(x).bool()
    for level in range(2):
        has_returned |= x == 2 * level
        x = torch.where(x % 2 == 0, x // 2 + given[level], x)
    results = executed(compiled(launch, "sm90", persistent=1), launch).view(np.int32)
    assert results[140:].tolist() == torch.where(has_returned, 0, x + 100 // 7).tolist()
    # All programs would divide alike, but none gets that far.
    launch = forks(2, 0)
    binary = compiled(launch, "sm90", persistent=1, varying="divisor")
    assert np.array_equal(executed(binary, launch), executed(None, launch))
    assert "copied many times" in surveyed(forks(8)).refusals["persistent"]


@triton.jit
def stores_twice(A, C, Flags):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    if tl.load(Flags) > 0:
        tl.store(C + at, 0.0)
        if tl.load(Flags) > 1:
            return
    tl.store(C + at, tl.dot(tl.load(A + at), tl.load(A + at)))


def test_stores_that_one_program_may_both_run_keep_their_order():
    refusals = surveyed(
        launch_of(stores_twice, (1,), small_integers(64, 64), torch.zeros(64, 64), torch.ones(1))
    ).refusals
    assert "elsewhere" in refusals["tma.C"] and "elsewhere" in refusals["epilogue_layout"]


def on_gpu(settings, first, *others):
    """The arguments of each launch, after a binary that was compiled for the first has run it."""
    target = replace(current_gpu().target, units=2)
    if "tma" in settings and (reason := KNOBS["tma"].lacking(target)):
        pytest.skip(reason)
    variant = Variant(resolved(first, settings), target)
    for launch in (first, *others):
        binary = variant.run(call := resolved(launch, settings))
        assert binary.planner(call.grid, [*call.arguments.values()]) is not None
        yield call.arguments


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings", [{"tma": "on"}, {"tma": "on", "persistent": 1}, {"persistent": 1, "epilogue_layout": "wide"}]
)
def test_routed_products_agree_with_float64(settings):
    with torch.device("cuda"):
        launches = [routed(m=300, n=144, k=208, tile=64), routed(m=170, n=48, k=80, experts=(-1, 1, 99), tile=64)]
    before = [launch.keywords["Y"].double() for launch in launches]
    for expected, arguments in zip(before, on_gpu(settings | ANY_PRODUCT, *launches), strict=True):
        weights = arguments["Weights"].as_strided((4, arguments["n"], arguments["k"]), arguments["Weights"].stride(), 0)
        for rows, x, expert in zip(expected.split(64), arguments["X"].split(64), arguments["Experts"], strict=True):
            if expert <= 99:
                rows[:] = 0 if expert == 99 else x.double() @ weights[2 + expert].double().T
        assert torch.equal(arguments["Y"].double(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("form, kind", [("relative", torch.int32), ("absolute", torch.int64)])
def test_sequences_agree_with_float64(form, kind):
    spans = [(-16, -13), (-9, 23), (25, 25), (60, 30), (26, 95), (99, 100), (HUGE, 0)]
    with torch.device("cuda"):
        launches = [sequences([(0, 70), (71, 80)], form, 64, kind), sequences(spans, form, 48, kind)]
    for arguments in on_gpu({"tma": "on", "varying": "grid,width"}, *launches):
        x, y = (arguments[name].as_strided((116, arguments["width"]), (arguments["width"], 1), 0) for name in "XY")
        expected = torch.ones_like(y).double()
        for start, end in (arguments["Spans"].long() + 16).tolist():
            own = x[start:end].double()
            expected[start:end][:32] = own[:32] @ own.T @ own / 16
        assert torch.equal(y.double(), expected)
