"""`warp_specialize` on Hopper, for kernels that are written with pointers. Their final TTGIR runs on the host."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.partitions import partitions
from lowtune.lowering.knobs import KNOBS
from lowtune.workers.compiling import build_job
from support.compiling import compiled, explained, job_of, resolved, surveyed
from support.executing import executed
from support.kernels import launch_of
from support.partitioned import executed_by_groups
from support.serving import on_two_units, small_integers
from support.zoo import make_case

ON = {"warp_specialize": "on", "tma": "on", "num_warps": 4, "num_stages": 2}
ANY_PRODUCT, ANY_LENGTH = {"varying": "grid,m,n,k"}, {"varying": "grid,length"}


@triton.jit
def tiled(A, B, C, Extra, m, n, k, ROWS: tl.constexpr, FORM: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * 64 + tl.arange(0, 64)
    if FORM == "returns" and tl.load(Extra) > 9:
        return
    if FORM == "ragged":
        # The matrices of a batch have their own rows.
        first = tl.load(Extra + tl.program_id(2)).to(tl.int32)
        A, C, m = A + first * k, C + first * n, tl.load(Extra + tl.program_id(2) + 1).to(tl.int32) - first
    tl.assume(k >= 0)
    inner, total = tl.arange(0, 32), tl.zeros((ROWS, 64), tl.float32)
    scales = Extra + row
    for _ in tl.static_range(2 if FORM == "two loops" else 1):
        for done in range(0, k, 32):
            at = (done + inner)[None, :] * m + row[:, None] if FORM == "turned" else row[:, None] * k + done + inner
            a = tl.load(A + at, (row < m)[:, None] & (inner < k - done), 1.0 if FORM == "ones" else 0.0)
            b = tl.load(B + (done + inner)[:, None] * n + column, (inner < k - done)[:, None] & (column < n), 0.0)
            if FORM == "scaled":
                total += tl.dot(a, b) * tl.load(Extra + row + done, row < m, 0.0)[:, None]
            elif FORM == "advances scales":
                total += tl.dot(a, b) * tl.load(scales, row < m, 0.0)[:, None]
                scales += 32
            else:
                total = tl.dot(a, b * 2 if FORM == "doubled" else b, total)
    if FORM == "biased":
        total += (
            tl.load(Extra + column, column < n)[None, :] - tl.load(Extra + row, row < m)[:, None] + row[:, None] % 5
        )
    if FORM == "clears":
        tl.store(C + row[:, None] * n + column, 0.0, (row < m)[:, None] & (column < n))
    if FORM == "sums columns":
        total -= tl.sum(total, 0)[None, :]
    if FORM == "norms":
        total *= tl.sum(tl.load(Extra + row[:, None] + inner, (row < m)[:, None], 0.0), 1)[:, None]
    if FORM == "scans":
        total = tl.cumsum(total, 1)
    if FORM == "ranks":
        total += tl.argmax(total, 1)[:, None]
    if FORM == "branches" and tl.load(Extra) > 9:
        total += tl.load(Extra + column)
    tl.store(C + row[:, None] * n + column, total, (row < m)[:, None] & (column < n))


def product(form="plain", m=272, n=80, k=176, rows=128):
    a, b, c, extra = small_integers(m, k), small_integers(k, n), torch.ones(m, n), small_integers(m + k + n).float()
    grid = (triton.cdiv(m, rows), triton.cdiv(n, 64))
    if form == "ragged":
        extra, grid = torch.tensor([0.0, 70, 70, 205, m - 3]), (*grid, 4)
    return launch_of(tiled, grid, a, b, c, extra, m, n, k, rows, form, num_warps=8)


@triton.jit
def absorb(state, q, K, V, row, first, last, KEYS: tl.constexpr, IS_MASKED: tl.constexpr):
    mixed, weight, peak = state
    for start in range(first, last, KEYS):
        key = start + tl.arange(0, KEYS)
        at = key[:, None] * 64 + tl.arange(0, 64)
        scores = tl.dot(q, tl.load(K + at).T) / 8
        if IS_MASKED:
            scores = tl.where(key <= row[:, None], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, kept = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mixed = tl.dot(shares.to(tl.float16), tl.load(V + at), mixed * kept[:, None])
        weight, peak = weight * kept + tl.sum(shares, 1), higher
    return mixed, weight, peak


@triton.jit
def causal(Q, K, V, Out, length, KEYS: tl.constexpr):
    head, own = tl.program_id(1).to(tl.int64) * length * 64, tl.program_id(0) * 128
    row = own + tl.arange(0, 128)
    at = head + row[:, None] * 64 + tl.arange(0, 64)
    q, zeros = tl.load(Q + at), tl.zeros((128,), tl.float32)
    state = tl.zeros((128, 64), tl.float32), zeros, zeros - float("inf")
    state = absorb(state, q, K + head, V + head, row, 0, own, KEYS, False)
    state = absorb(state, q, K + head, V + head, row, own, own + 128, KEYS, True)
    tl.store(Out + at, state[0] / state[1][:, None])


def attention(keys=128, length=512, heads=2):
    q, k, v = (torch.randn(heads, length, 64).half() for _ in range(3))
    return launch_of(causal, (length // 128, heads), q, k, v, torch.zeros_like(q).float(), length, keys, num_warps=8)


def attended(launch):
    q, k, v = (launch.keywords[name].double() for name in "QKV")
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def assert_specialised(binary, consumers):
    ttgir = Module(binary.asm["ttgir"])
    (producer,), groups = ttgir.find("default"), partitions(ttgir)
    assert len(groups) == consumers and binary.metadata.num_warps == 4 + 4 * consumers
    assert producer.loops[-1].find("ttng.async_tma_copy_global_to_local") and not producer.find("ttng.warp_group_dot")
    for loop in (each.loops[-1] for each in groups):
        assert loop.find("ttng.warp_group_dot") and not loop.find("ttng.async_tma_copy_global_to_local")
    assert "setmaxnreg" in binary.asm["ptx"] and not binary.metadata.global_scratch_size


def assert_same(binary, launch):
    assert np.array_equal(executed_by_groups(binary, launch), executed(compiled(launch, "sm90"), launch))


def test_it_is_offered_with_the_moves_that_it_needs():
    assert surveyed(product()).offers["warp_specialize"] == ["on"] == surveyed(attention()).offers["warp_specialize"]
    for move in KNOBS["warp_specialize"].joint_moves:
        assert ON.keys() <= move.keys() and move["num_warps"] == 4 and move["num_stages"] >= 2
    assert build_job(job_of(product(), "sm90", **ON)).refusal is None
    assert len(explained(product(), "sm90", **ON).partitions) == 3


@pytest.mark.parametrize("settings", [{}, {"persistent": 1, "num_stages": 3, "program_order": "grouped"}])
def test_one_binary_serves_other_sizes(settings):
    binary = on_two_units(product(), **ON | ANY_PRODUCT | settings)
    assert_specialised(binary, 2)
    # The launcher must make descriptors for half a tile.
    assert [each["block_size"][0] for each in binary.metadata.tensordesc_meta] == [64, 32, 64]
    for sizes in ((272, 80, 176), (48, 144, 16)):
        assert_same(binary, product("plain", *sizes))


@pytest.mark.parametrize(
    "form, rows, settings, consumers",
    [
        ("biased", 128, {"tma.C": "off", "epilogue_layout": "wide", "specialize": "on"}, 2),
        ("scaled", 128, {"num_stages": 5}, 2),
        ("turned", 128, {}, 2),
        ("ragged", 128, {"persistent": 1}, 2),
        ("plain", 64, {"persistent": 1}, 1),
        ("sums columns", 128, {}, 1),
        ("ranks", 128, {}, 1),
        ("norms", 128, {}, 1),
        ("advances scales", 128, {}, 1),
    ],
)
def test_forms_of_products(form, rows, settings, consumers):
    launch = product(form, rows=rows)
    binary = on_two_units(launch, **ON | settings)
    assert_specialised(binary, consumers)
    assert_same(binary, launch)


@pytest.mark.parametrize("keys, settings", [(128, ANY_LENGTH), (64, {"persistent": 1, "program_order": "reversed"})])
def test_causal_attention_with_a_loop_for_its_diagonal(keys, settings):
    binary = on_two_units(attention(keys), **ON | settings)
    assert_specialised(binary, 2)
    launch = attention(keys, *(640, 1) if "varying" in settings else ())
    expected = attended(launch)
    results = torch.from_numpy(executed_by_groups(binary, launch)).view(torch.float32)[-expected.numel() :]
    torch.testing.assert_close(results.view_as(expected).double(), expected, rtol=0, atol=3e-3)


@triton.jit
def both_sides(Q, K, Out, count):
    at = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)
    q, total = tl.load(Q + at), tl.zeros((128, 128), tl.float32)
    for done in range(count):
        total = tl.dot(q, tl.load(K + done * 128 * 128 + at), total)
    tl.store(Out + at, tl.dot(tl.load(K + at), q, total))


def test_a_tile_on_both_sides_of_dots_stays_whole():
    launch = launch_of(both_sides, (1,), small_integers(128, 128), small_integers(3, 128, 128), torch.ones(128, 128), 3)
    binary = compiled(launch, "sm90", **ON)
    assert_specialised(binary, 1)
    assert_same(binary, launch)


def test_the_loop_over_programs_may_be_the_only_one():
    binary = on_two_units(launch := product(k=32), **ON, persistent=1, specialize="on")
    assert_specialised(binary, 2)
    assert_same(binary, launch)


@pytest.mark.parametrize("form, settings", [("biased", {}), ("scaled", {}), ("plain", {"tma.C": "off"})])
def test_that_loop_is_not_halved_with_an_access_through_pointers(form, settings):
    with pytest.raises(KnobRefused, match="loop over K"):
        on_two_units(product(form, k=32), **ON | settings, persistent=1, specialize="on")


@pytest.mark.parametrize("rows, maxnreg", [(128, 168), (64, 255)])
def test_the_most_registers_that_are_allowed_fit(rows, maxnreg):
    assert build_job(job_of(product(rows=rows), "sm90", **ON, maxnreg=maxnreg)).resources.programs_per_unit


def test_an_authors_descriptors_from_the_host_are_halved_too():
    binary = compiled(make_case("descriptors").launch, "sm90", warp_specialize="on")
    assert_specialised(binary, 2)
    assert [each["block_size"][0] for each in binary.metadata.tensordesc_meta] == [64, 128, 64]


@pytest.mark.parametrize(
    "form, reason", [("returns", "returns early"), ("branches", "scf.if"), ("ones", "tiles that `tma` can all move")]
)
def test_kernels_that_are_refused(form, reason):
    assert reason in surveyed(product(form)).refusals["warp_specialize"]


@pytest.mark.parametrize(
    "launch, settings, reason",
    [
        (product(), {"tma": "auto"}, "needs tma=on"),
        (product(), {"tma.A": "off"}, "can all move|straight to one dot"),
        (product(), {"num_warps": 8}, "num_warps=4"),
        (product(), {"num_stages": 1}, "num_stages of 2"),
        (product(), {"maxnreg": 128}, "more registers"),
        (product(), {"maxnreg": 169}, "up to 168"),
        (product(rows=32), {}, "at least 64 rows"),
        (product(k=32), {"specialize": "on"}, "one loop"),
        (product("two loops"), {}, "one loop"),
        (product("doubled"), {}, "straight to one dot"),
        (product("scans"), {}, "tt.scan"),
        (product("clears"), {}, "elsewhere too"),
        (attention(32), {}, "one loop"),
    ],
)
def test_settings_that_triton_would_ignore_or_abort_on(launch, settings, reason):
    with pytest.raises(KnobRefused, match=reason):
        compiled(launch, "sm90", **ON | settings)


def run_on_hopper(settings, first, *others):
    """A binary that is compiled for the first launch runs all of them."""
    if current_gpu().arch != "sm90":
        pytest.skip("it needs Hopper")
    variant = Variant(resolved(first, settings), replace(current_gpu().target, units=2))
    for launch in (first, *others):
        binary = variant.run(call := resolved(launch, settings))
        assert binary.planner(call.grid, [*call.arguments.values()]) is not None and binary.metadata.num_warps > 4


@pytest.mark.gpu
@pytest.mark.parametrize(
    "form, rows, settings",
    [
        ("plain", 128, {"num_stages": 5}),
        ("plain", 128, {"persistent": 1, "num_stages": 3}),
        ("plain", 128, {"persistent": 1, "tma.C": "off", "epilogue_layout": "wide"}),
        ("plain", 64, {"persistent": 1}),
        ("turned", 128, {}),
        ("ragged", 128, {}),
    ],
)
def test_products_agree_with_float64(form, rows, settings):
    with torch.device("cuda"):
        launches = [product(form, *sizes, rows) for sizes in ((272, 80, 176), (1040, 208, 1008))]
    run_on_hopper(ON | ANY_PRODUCT | settings, *launches)
    for a, b, c in ([each.keywords[name] for name in "ABC"] for each in launches):
        expected = (a.view(a.shape[::-1]).T if form == "turned" else a).double() @ b.double()
        if form == "ragged":
            expected[-3:] = 1
        assert torch.equal(c.double(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("keys, settings", [(128, {}), (64, {"num_stages": 4}), (64, {"persistent": 1})])
def test_causal_attention_agrees_with_float64(keys, settings):
    with torch.device("cuda"):
        launches = [attention(keys), attention(keys, 1152, 3)]
    run_on_hopper(ON | ANY_LENGTH | settings, *launches)
    for launch in launches:
        torch.testing.assert_close(launch.keywords["Out"].double(), attended(launch), rtol=0, atol=4e-3)
