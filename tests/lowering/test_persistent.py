import itertools
import math
import operator
import os
import re

import pytest
import torch
import triton
import triton.language as tl
import yaml

import lowtune
from lowtune.launch.call import Variant, signature_of
from lowtune.launch.gpu import current_gpu
from lowtune.launch.identity import source_hash
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.workers.compiling import build_job
from lowtune.workers.process import Failure
from support import kernels
from support.combinations import Combination, outcomes, run_on_few_units
from support.compiling import ARCHES, compiled, digest, explained, job_of, resolved, surveyed
from support.kernels import launch_of
from support.zoo import CASES

ANY_GRID = {"varying": "grid"}


@triton.jit
def weigh_rows(X, Weights, Y, pitch, width, BLOCK: tl.constexpr):
    start, column = tl.program_id(0).to(tl.int64) * pitch, tl.arange(0, BLOCK)
    x = tl.load(X + start + column, column < width, 0.0)
    weights = tl.load(Weights + column, column < width)
    tl.store(Y + start + column, x * weights * tl.rsqrt(tl.sum(x * x) / width), column < width)


def weigh_launch(device="cpu", rows=1531, in_place=False):
    x, weights = torch.randn(rows, 496, device=device), torch.randn(496, device=device)
    return launch_of(weigh_rows, (rows,), x, weights, x if in_place else torch.empty_like(x), 496, 496, 512)


@triton.jit
def tiled_product(A, B, C, m, n, k, ADDS: tl.constexpr):
    row = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    column = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    inner, total = tl.arange(0, 32), tl.zeros((64, 64), tl.float32)
    a, b = A + row * k + inner[None, :], B + inner[:, None] * n + column
    for _ in range(0, k, 32):
        total = tl.dot(tl.load(a, row < m, 0.0), tl.load(b, column < n, 0.0), total)
        a, b = a + 32, b + 32 * n
    c, inside = C + row * n + column, (row < m) & (column < n)
    tl.store(c, total + tl.load(c, inside) if ADDS else total, inside)


def product_launch(device="cpu", m=1200, n=1296, k=160, adds=False):
    a, b, c = (torch.randn(shape, dtype=torch.float16, device=device) for shape in ((m, k), (k, n), (m, n)))
    return launch_of(tiled_product, (triton.cdiv(m, 64), triton.cdiv(n, 64)), a, b, c, m, n, k, adds)


def loops(binary, stage="ttir"):
    return Module(binary.asm[stage]).find("scf.for")


def labelled_places(ttir, block, grid):
    """The offsets that one block of `label_programs` adds to, by stepping through its TTIR."""
    operations = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min}
    operations |= {
        f"{name}{sign}i": how for name, how in (("div", operator.floordiv), ("rem", operator.mod)) for sign in "su"
    }
    kernel = Module(ttir).kernel
    values = dict(zip(kernel.body.arguments[1:], grid, strict=False))

    def run(ops):
        for op in ops:
            inputs, kind = [values.get(operand) for operand in op.operands], op.name.partition(".")[2]
            if kind == "for":
                for values[op.regions[0].arguments[0]] in range(*inputs):
                    yield from run(op.regions[0].ops)
            elif kind == "addptr":
                yield inputs[1]
            elif kind in operations:
                values[op.results[0]] = operations[kind](*inputs)
            elif kind == "get_program_id":
                values[op.results[0]] = block if " x " in op.text else 0
            elif found := re.search(r"constant (-?\d+) ", op.text):
                values[op.results[0]] = int(found[1])

    return [*run(kernel.body.ops)]


@pytest.mark.parametrize("grid", [(133, 1, 1), (1, 300, 1), (7, 1, 41), (19, 9, 3)])
@pytest.mark.parametrize("order", ["auto", "grouped_reversed"])
@pytest.mark.parametrize("ranged", [{}, ANY_GRID])
def test_every_program_runs_once(grid, order, ranged):
    launch = launch_of(kernels.label_programs, grid, torch.zeros(math.prod(grid), dtype=torch.int32))
    binary = compiled(launch, "sm90", persistent=1, program_order=order if grid[0] > 1 else "auto", **ranged)
    places = [labelled_places(binary.asm["ttir"], block, grid) for block in range(132)]
    assert sorted(itertools.chain(*places)) == [*range(math.prod(grid))]
    assert ([each[0] for each in places] == [*range(132)]) == (order == "auto" or grid[0] == 1)


@pytest.mark.parametrize("arch", ARCHES)
def test_a_product_is_fused_pipelined_and_as_wide_as_before(arch):
    launch = product_launch()
    (fused,) = loops(compiled(launch, arch, persistent=1, specialize="on"), "ttgir")
    inside = " ".join(op.name for op in fused.walk())
    assert "dot" in inside and re.search("tt.store|buffer_store", inside) and "ttg.local_alloc" not in inside
    stock, looped = (
        {(each.source, each.kind, each.width_bits) for each in explained(launch, arch, **settings).accesses}
        for settings in ({}, {"persistent": 1})
    )
    assert stock == looped


@pytest.mark.parametrize("arch", ARCHES)
def test_a_binary_for_any_grid_is_fused_too(arch):
    settings = {"persistent": 1, "specialize": "on", **ANY_GRID}
    assert not build_job(job_of(product_launch(), arch, **settings)).risks.pipelines
    assert len(loops(compiled(product_launch(), arch, **settings), "ttgir")) == 1


@triton.jit
def against_all_keys(Q, K, Out, n):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    query, total = tl.load(Q + tl.program_id(0) * 4096 + at), tl.zeros((64, 64), tl.float32)
    for start in range(0, n, 64):
        total = tl.dot(query, tl.load(K + start * 64 + at), total)
    tl.store(Out + tl.program_id(0) * 4096 + at, total)


def test_a_tile_that_a_descriptor_loads_before_the_loop_keeps_it_from_fusing():
    query, keys, out = (torch.zeros(rows, 64, dtype=torch.float16) for rows in (140 * 64, 256, 140 * 64))
    launch = launch_of(against_all_keys, (140,), query, keys, out, 256)
    assert len(loops(compiled(launch, "sm90", persistent=1, tma="on", specialize="on"), "ttgir")) == 2


@triton.jit
def chained_products(X, Y):
    at = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
    narrow = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 64)[None, :]
    own = X + tl.program_id(0) * 128
    first = tl.dot(tl.load(own + at), tl.load(own + 16 + at)).to(tl.float16)
    tl.store(Y + tl.program_id(0) * 128 + narrow, tl.dot(first, tl.load(own + 32 + narrow)))


def test_operands_that_are_loaded_ahead_fit_shared_memory():
    x, y = (torch.zeros(2**16, dtype=torch.float16) for _ in range(2))
    binary = compiled(launch_of(chained_products, (140,), x, y, num_warps=8), "sm90", persistent=1)
    assert loops(binary)[0].integer("tt.num_stages") == 2
    assert binary.metadata.shared <= TARGETS["sm90"].shared_per_program


def test_the_authors_loops_keep_their_numbers():
    outer, inner = loops(compiled(product_launch(), "sm90", persistent=1, **{"loop_stages.1": 5}))
    assert (outer.integer("tt.num_stages"), inner.integer("tt.num_stages")) == (None, 5)


@pytest.mark.parametrize("in_place", [False, True])
def test_rows_are_loaded_ahead_and_weights_once(in_place):
    launch = weigh_launch(in_place=in_place)
    (loop,) = loops(compiled(launch, "sm90", persistent=4), "ttgir")
    names = [op.name for op in loop.walk()]
    assert (names.count("ttg.async_copy_global_to_local"), names.count("tt.load")) == (1, 0)
    assert not build_job(job_of(launch, "sm90", persistent=4)).risks.pipelines


@triton.jit
def read_back(X, Y):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(X + at, 1.0, at % 3 == 0)
    tl.store(Y + at, tl.load(X + at))


@triton.jit
def after_a_signal(X, Y):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(Y + at, tl.load(X, volatile=True) + tl.load(X + tl.arange(0, 512)))


def blocks_launch(kernel, programs=300, **options):
    return launch_of(kernel, (programs,), torch.zeros(programs * 512), torch.zeros(programs * 512), **options)


@pytest.mark.parametrize("launch", [blocks_launch(read_back), blocks_launch(after_a_signal), product_launch(adds=True)])
def test_loads_stay_in_place_where_their_order_may_matter(launch):
    binary = compiled(launch, "sm90", persistent=1)
    outer = loops(binary)[0]
    assert outer.integer("tt.num_stages") == 1 and "tt.flatten" not in binary.asm["ttir"]
    assert "tt.load" not in [op.name for op in outer.parent.regions[0].ops]


@triton.jit
def waits(X, Y):
    while tl.atomic_add(X, 0.0) < tl.program_id(0):
        pass
    tl.atomic_add(X, 1.0)


@triton.jit(noinline=True)
def own_id():
    return tl.program_id(0)


@triton.jit
def asks_a_callee(X, Y):
    tl.store(Y + own_id(), 1.0)


@triton.jit
def describes_its_row(X, Y):
    row = tl.make_tensor_descriptor(Y + tl.program_id(0) * 512, [512], [1], [512])
    row.store([0], tl.zeros((512,), tl.float32))


@triton.jit
def asks_for_its_unit(X, Y):
    unit = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, is_pure=False, pack=1)
    tl.store(Y + tl.program_id(0), unit)


@pytest.mark.parametrize(
    ("launch", "reason"),
    [
        (blocks_launch(waits), "wait for each other"),
        (blocks_launch(asks_a_callee), "callee reads the grid"),
        (blocks_launch(describes_its_row), "descriptors of its own"),
        (blocks_launch(asks_for_its_unit), "tell blocks apart"),
        (blocks_launch(read_back, num_ctas=2), "clusters"),
        (blocks_launch(read_back, launch_pdl=True), "kernels before and after"),
        (blocks_launch(read_back, programs=132), "more programs than"),
    ],
)
def test_refusals(launch, reason):
    assert reason in surveyed(launch).refusals["persistent"]


def test_values_leave_some_block_several_programs_and_each_gives_its_own_binary():
    launch = weigh_launch(rows=1056)
    assert surveyed(launch).offers["persistent"] == [4, 2]
    assert len({digest(compiled(launch, "sm90", persistent=value), "sm90") for value in (4, 2)}) == 2
    with pytest.raises(KnobRefused, match="no more programs than 1056 blocks"):
        compiled(launch, "sm90", persistent=8)


@pytest.mark.gpu
def test_the_zoo_agrees_with_float64_on_two_blocks():
    arch = current_gpu().arch
    wanted = [Combination(case, shape, arch, {"persistent": 1}) for case in CASES for shape in ("masked", "ragged")]
    results = [*outcomes(run_on_few_units, wanted, workers=min(12, len(os.sched_getaffinity(0))), seconds=60)]
    ran = [(each, outcome) for each, outcome in results if getattr(outcome, "kind", "") != "refused"]
    assert [(each, outcome) for each, outcome in ran if isinstance(outcome, Failure) or outcome > 1] == []
    assert len(ran) >= 30


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (product_launch, {"persistent": 1}),
        (product_launch, {"persistent": 1, "specialize": "on", "program_order": "grouped", "epilogue_layout": "wide"}),
        (product_launch, {"persistent": 2, **ANY_GRID}),
        (weigh_launch, {"persistent": 4}),
        (lambda device: weigh_launch(device, in_place=True), {"persistent": 2}),
    ],
)
def test_a_variant_and_a_preset_give_what_the_shipped_kernel_gives(make, settings, tmp_path):
    def result(run):
        torch.manual_seed(0)
        launch = make("cuda")
        return run(launch), [value for value in launch.keywords.values() if isinstance(value, torch.Tensor)]

    def shipped(launch):
        return launch.kernel[launch.grid](**launch.keywords)

    def variant(launch):
        call = resolved(launch, settings)
        return Variant(call, gpu.target).run(call)

    def preset(launch):
        match = {**signature_of(launch).as_data(), "grid": list(launch.resolve({}).grid)}
        if "varying" in settings:
            match["grid"][0] = "1..100"
        header = {"format": 1, "kernel": launch.kernel.__name__, "source_hash": source_hash(launch.kernel)}
        header |= {"gpu": gpu.model, "arch": gpu.arch, **compiler_versions(gpu.arch)}
        knobs = {name: value for name, value in settings.items() if name != "varying"}
        entry = {"match": match, "knobs": knobs, "evidence": {"kind": "measured"}}
        (tmp_path / "p.yaml").write_text(yaml.dump(header | {"entries": [entry]}))
        with lowtune.apply(tmp_path, strict=True):
            return shipped(launch)

    gpu, (_, expected) = current_gpu(), result(shipped)
    for binary, tensors in map(result, (variant, preset)):
        assert binary.metadata.lowtune_plan[1][0] == settings["persistent"] * gpu.units
        assert (binary.metadata.lowtune_plan[1][1] is None) == ("varying" in settings)
        torch.testing.assert_close(tensors, expected)
