"""`tma` with the real compiler. Its descriptors must give the very addresses that the pointers and masks did."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import find_target
from support import strided
from support.compiling import compiled, explained, resolved, surveyed
from support.kernels import launch_of, product, product_launch
from support.touching import touched
from support.zoo import make_case

OPEN = {"varying": "grid,heads,k,m,n,pitch"}
CASES = {
    "scores": strided.scores,
    "grouped": strided.grouped,
    "wrapped": lambda: strided.grouped(m=300, n=112),
    "matmul": lambda: make_case("small_matmul", torch.get_default_device(), "masked"),
    "attention": lambda: make_case("attention", torch.get_default_device(), "ragged"),
    "transpose": lambda: make_case("transpose", torch.get_default_device(), "masked"),
}


def moved(binary):
    return [binary.asm["ttir"].count(f"tt.descriptor_{kind} ") for kind in ("load", "store")]


def target_with_tma():
    if reason := KNOBS["tma"].lacking(target := find_target(current_gpu().arch)):
        pytest.skip(reason)
    return target


def assert_same_addresses(binary, launch):
    for ours, stock in zip(touched(binary, launch), touched(compiled(launch, "sm90"), launch), strict=True):
        assert len(stock) and np.array_equal(ours, stock)


@pytest.mark.parametrize(
    "name, settings, loads",
    [("scores", {}, 2), ("grouped", {}, 2), ("matmul", {"specialize": "on"}, 2), ("attention", OPEN, 3)],
)
def test_descriptors_give_the_same_addresses(name, settings, loads):
    launch = CASES[name]().launch
    binary = compiled(launch, "sm90", tma="on", **settings)
    assert moved(binary) == [loads, 1] and len(binary.metadata.tensordesc_meta) == loads + 1
    assert "cp.async.bulk.tensor" in binary.asm["ptx"] and "st.global" not in binary.asm["ptx"]
    assert not binary.metadata.global_scratch_size
    assert_same_addresses(binary, launch)


def test_a_binary_for_open_sizes_serves_others_and_knows_which_it_cannot():
    binary = compiled(strided.scores().launch, "sm90", tma="on", **OPEN)
    assert moved(binary) == [2, 1]
    call = (other := strided.scores(m=144, n=7, k=80).launch).resolve({})
    assert_same_addresses(binary, other)
    for changed in ({"m": 0}, {"k": -16}, {"k": 2**30 + 16}, {"pitch": 0}, {"pitch": 4}, {"Out": 0}, {"Out": 4096 + 4}):
        assert binary.planner(call.grid, [*(call.arguments | changed).values()]) is None
    assert binary.planner((2**20 + 1, 1, 1), [*call.arguments.values()]) is None


@triton.jit
def copy_tile(X, Y, Ends, n, pitch, FAULT: tl.constexpr):
    row, column = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    at, inside = row * pitch + column, (row < n) & (column < n)
    source, mask = X + at, inside
    if FAULT == "wraps":
        source = X + row % (n - 8) * pitch + column
    if FAULT == "gaps":
        source = X + row * pitch + 2 * column
    if FAULT == "shifted":
        source += tl.program_id(0)
    if FAULT == "halo":
        source, mask = source - pitch, (row >= 1) & inside
    if FAULT == "triangle":
        mask = column <= row
    if FAULT == "loaded":
        mask = column < tl.load(Ends)
    x = tl.load(source, mask, 1.0 if FAULT == "ones" else 0.0, volatile=FAULT == "v")
    for _ in range(n if FAULT == "loop" else 1):
        tl.store(Y + at, x, inside)
    if FAULT == "signal":
        tl.atomic_add(Ends, 1)


def copy_launch(fault="", n=48, pitch=64, skip=0, in_place=False):
    x = torch.zeros(8192, dtype=torch.float16)[skip:]
    y = x if in_place else torch.empty_like(x)
    return launch_of(copy_tile, (2,), x, y, torch.zeros(1, dtype=torch.int32), n, pitch, fault)


@pytest.mark.parametrize(
    "changes, name, reason",
    [
        ({"fault": "wraps"}, "tma.X", "addresses are not provably"),
        ({"fault": "gaps"}, "tma.X", "neighbouring elements"),
        ({"fault": "shifted"}, "tma.X", "aligned"),
        ({"fault": "halo"}, "tma.X", "mask"),
        ({"fault": "triangle"}, "tma.X", "mask"),
        ({"fault": "loaded"}, "tma.X", "contiguous axis"),
        ({"fault": "ones"}, "tma.X", "zeros"),
        ({"fault": "v"}, "tma.X", "the author chose"),
        ({"fault": "loop"}, "tma.Y", "in a loop"),
        ({"fault": "signal"}, "tma", "announce"),
        ({"n": 44}, "tma.Y", "aligned"),
        ({"pitch": 68}, "tma", "aligned"),
        ({"skip": 4}, "tma.X", "aligned"),
        ({"in_place": True}, "tma", "writes its storage"),
    ],
)
def test_refusals(changes, name, reason):
    assert reason in surveyed(copy_launch(**changes)).refusals[name]


@triton.jit
def copy_described(Source, Y, Z, n):
    row, column = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    x = Source.load([tl.program_id(0) * 32, 0])
    tl.store(Y + row * 64 + column, x, row < Source.shape[0])
    tl.store(Z + row * 64 + column, x, row < n)


def test_the_shape_of_an_authors_descriptor_is_no_size():
    x, y, z = (torch.zeros(48, 64) for _ in range(3))
    launch = launch_of(copy_described, (2,), TensorDescriptor.from_tensor(x, [32, 64]), y, z, 48)
    binary = compiled(launch, "sm90", tma="on")
    # So Y's box floats, and the kernel ends its rows.
    assert moved(binary) == [1, 2] and [len(each["block_size"]) for each in binary.metadata.tensordesc_meta] == [
        2,
        4,
        2,
    ]


def test_scopes_and_targets():
    assert moved(compiled(copy_launch(), "sm90", **{"tma": "on", "tma.Y": "off"})) == [1, 0]
    assert moved(compiled(copy_launch("ones"), "sm100", tma="on")) == [0, 1]
    for arch in ("sm80", "gfx942"):
        with pytest.raises(KnobRefused, match="sm90"):
            compiled(copy_launch(), arch, tma="on")


def test_other_knobs_compose_and_findings_name_the_pointers():
    idle = {"vector_width": 32, "load_cache": "no_allocate", "epilogue_layout": "wide", "async_copy": "off"}
    active = {"specialize": "on", "program_order": "grouped", "loop_unroll": 2, "shared_swizzle": 32}
    launch = product_launch(m=144, n=208)
    binary, plain = (compiled(launch, "sm90", **each, **active) for each in ({"tma": "on"} | idle, {}))
    assert moved(binary) == [4, 1]
    assert all(map(np.array_equal, touched(binary, launch), touched(plain, launch)))
    findings = explained(launch, "sm90", tma="on").accesses
    assert {each.argument for each in findings} == {"A", "B", "C"}


@pytest.mark.parametrize("sizes", [{}, OPEN])
def test_persistent_blocks_take_descriptors_before_their_grid(sizes):
    binary = compiled(product_launch(), "sm90", tma="on", persistent=1, **sizes)
    assert moved(binary) == [2, 1] and "ld.global" not in binary.asm["ptx"]
    header = next(line for line in binary.asm["ttir"].splitlines() if "tt.func" in line)
    assert not sizes or header.rindex("tensordesc") < header.index("grid_axis")


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [{}, OPEN])
def test_persistent_blocks_agree_with_torch(sizes):
    call = resolved(product_launch("cuda"), {"tma": "on", "persistent": 1} | sizes)
    Variant(call, target_with_tma()).run(call)
    a, b, c = (call.arguments[name] for name in "ABC")
    torch.testing.assert_close(c, (a.float() @ b.float()).relu().half(), rtol=2e-3, atol=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name, settings",
    [*((name, {}) for name in CASES), ("scores", OPEN), ("attention", OPEN), ("matmul", {"program_order": "grouped"})],
)
def test_results_agree_with_float64(name, settings):
    with torch.device("cuda"):
        case = CASES[name]()
    call = resolved(case.launch, {"tma": "on"} | settings)
    assert moved(Variant(call, target_with_tma()).run(call))[1] and case.error() <= 1
    if name == "scores":
        # What lies past the mask is still blank.
        assert call.arguments["Out"][..., call.arguments["m"] :].isnan().all()


def test_a_refusal_gives_the_reason_of_every_argument():
    x = torch.empty(3, 128, 129, dtype=torch.float16)
    reason = surveyed(launch_of(product, (1, 1), *x, 128, 129, 129, 64)).refusals["tma"]
    assert [f"{name} cannot go through a descriptor" in reason for name in "ABC"] == [True] * 3
