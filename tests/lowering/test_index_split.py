import os
import random

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.gpu import current_gpu
from lowtune.lowering.errors import KnobRefused
from lowtune.workers.compiling import build_job
from lowtune.workers.process import Failure
from support.combinations import SHAPES, Combination, outcomes, run_it
from support.compiling import ARCHES, compiled, job_of, surveyed
from support.executing import executed
from support.kernels import launch_of
from support.reshaping import assert_same_bytes, kernel_of, on_gpu, shapes, widths
from support.zoo import make_case

ON = {"index_split": "on"}


@pytest.mark.parametrize("arch", ARCHES)
def test_a_flat_index_is_divided_and_its_gain_loaded_once_for_each_run_of_channels(arch):
    launch = make_case("flat_index", shape="masked").launch
    binary = assert_same_bytes(launch, arch, **ON)
    assert shapes(binary, "tt.load") == [(32, 16), (32, 1)] and shapes(binary, "tt.store") == [(32, 16)]
    assert {*shapes(binary, "arith.divui")} == {(32, 1)} and not shapes(binary, "arith.divsi")
    stock, split = (widths(launch, arch, **settings) for settings in ({}, ON))
    assert split["X"] == stock["X"] == split["Y"] >= 64
    assert build_job(job_of(launch, arch, **ON)).refusal is None


@pytest.mark.parametrize("arch", ARCHES)
def test_a_packed_word_is_loaded_once_and_the_dot_keeps_its_shape(arch):
    launch = make_case("packed_matmul", shape="ragged").launch
    binary = assert_same_bytes(launch, arch, **ON, varying="k")
    assert (8, 1, 32) in shapes(binary, "tt.load") and shapes(binary, "tt.reshape") == [(64, 32)]


@pytest.mark.parametrize("settings", [{}, {"varying": "grid,n"}, {"program_fusion": 5, "program_order": "reversed"}])
def test_a_mask_that_ends_within_a_run_is_kept_for_each_element(settings):
    binary = assert_same_bytes(make_case("flat_index", shape="ragged").launch, **ON, **settings)
    assert {shape[-2:] for shape in shapes(binary, "tt.load")} == {(32, 16)}


@pytest.mark.parametrize("knob", ["index_split", "unsigned_indices"])
def test_a_launch_whose_index_may_overflow_runs_as_shipped(knob):
    planner = compiled(make_case("flat_index").launch, "sm90", **{knob: "on"}, varying="grid").planner
    assert planner((2**21, 1, 1), ()) == ((2**21, 1, 1), ()) and planner((2**21 + 1, 1, 1), ()) is None


@triton.jit
def divides(Out, n, START: tl.constexpr, SCALE: tl.constexpr, KIND: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(Out + at, (tl.program_id(0).to(KIND) * SCALE + START + tl.arange(0, 64)) // n)


def divides_launch(start=0, scale=64, kind=tl.int32, n=48):
    return launch_of(divides, (5,), torch.zeros(320, dtype=torch.int64), n, start, scale, kind)


@pytest.mark.parametrize(
    ("launch", "has_no_sign"),
    [
        (divides_launch(start=-64), False),
        (divides_launch(scale=2**30), False),
        (divides_launch(start=2), True),
        (divides_launch(scale=66), True),
        (divides_launch(n=7), True),
        (divides_launch(n=24), True),
    ],
)
def test_an_index_that_is_negative_overflows_or_is_out_of_step_is_not_split(launch, has_no_sign):
    survey = surveyed(launch)
    assert "provably counts up" in survey.refusals["index_split"]
    assert ("unsigned_indices" in survey.offers) == has_no_sign


@pytest.mark.parametrize("arch", ARCHES[:2])
def test_wide_indices_are_divided_in_32_bits_only_if_they_fit(arch):
    def types(launch, **settings):
        ttir = assert_same_bytes(launch, arch, unsigned_indices="on", **settings).asm["ttir"]
        return [line.partition("64x")[2][:3] for line in ttir.splitlines() if "arith.divui" in line]

    assert types(divides_launch(kind=tl.int64)) == ["i32"]
    assert types(divides_launch(kind=tl.int64, scale=2**30)) == ["i64"]


def test_a_divisor_of_unknown_sign_keeps_it_but_can_still_be_split():
    launch = divides_launch(n=-48)
    assert shapes(assert_same_bytes(launch, **ON, varying="n"), "arith.divsi") == [(4, 1)]
    with pytest.raises(KnobRefused, match="provably not negative"):
        compiled(launch, "sm90", unsigned_indices="on", varying="n")


def test_clusters_are_refused():
    with pytest.raises(KnobRefused, match="a cluster shares"):
        compiled(make_case("packed_matmul").launch, "sm90", **ON, num_ctas=2)


@triton.jit
def adds_bias_in_place(X, Bias):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(X + at, tl.load(X + at) + tl.load(Bias + at // 32))


def test_an_update_in_place_keeps_its_shape():
    launch = launch_of(adds_bias_in_place, (3,), torch.randn(1536), torch.randn(48))
    binary = assert_same_bytes(launch, **ON)
    assert shapes(binary, "tt.load") == [(512,), (16, 1)] and shapes(binary, "tt.store") == [(512,)]
    assert build_job(job_of(launch, "sm90", **ON)).refusal is None


def random_launch(seed):
    """A kernel that mixes quotients and remainders of both axes' indices, and uses them in every way."""
    chance, names = random.Random(seed), ["row", "column"]
    lines = [f"first = {chance.choice(names)} {chance.choice(['//', '%'])} {chance.choice([4, 8, 24, 32, 'n'])}"]
    names.append("first")
    for number in range(7):
        a, b, c = chance.choice(names), chance.choice(names), chance.choice([3, 4, 8, 12, 16, 64, "n"])
        made = [f"{a} // {c}", f"{a} % {c}", f"{a} % {c}", f"{a} + {c}", f"{a} + {b}", f"tl.minimum({a}, {b} * 2)"]
        made += [f"tl.where({a} < {c}, {a}, {b})", f"tl.where({a} >= {c}, 1, {b})", f"tl.where({a} <= {c}, {b}, 0)"]
        made += [f"tl.load(Table + {a} % 64, {b} < {c}, 5)", f"{a}.to(tl.int64)", f"tl.max({a}, 1)[:, None]"]
        lines.append(f"v{number} = {chance.choice(made)}")
        names.append(f"v{number}")
    lines += [f"tl.atomic_add(Counts + {chance.choice(names)} % 64, 1, sem='relaxed')"]
    lines += [f"tl.store(Out{n} + row * 32 + column, {name})" for n, name in enumerate(names[2:])]
    head = "row = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None]", "column = tl.arange(0, 32)[None, :]"
    outputs = ", ".join(f"Out{n}" for n in range(8))
    kernel = kernel_of(f"mixed(Table, {outputs}, Counts, n)", [*head, *lines])
    table = torch.randint(99, (64,), generator=torch.Generator().manual_seed(seed), dtype=torch.int32)
    blanks = [torch.zeros(size, dtype=torch.int32) for size in (*[4096] * 8, 64)]
    return launch_of(kernel, (3,), table, *blanks, 48)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 8))))
def test_random_index_arithmetic_keeps_its_values(seed):
    launch, arch = random_launch(seed), ARCHES[seed % 3]
    settings = [ON, {**ON, "varying": "grid,n"}, {**ON, "program_fusion": 2}, {"unsigned_indices": "on"}][seed % 4]
    expected = executed(compiled(launch, arch), launch, arch)
    np.testing.assert_array_equal(executed(compiled(launch, arch, **settings), launch, arch), expected)


@pytest.mark.gpu
def test_the_zoo_agrees_with_float64():
    settings = [ON, {"unsigned_indices": "on"}, {**ON, "varying": "grid"}, {**ON, "num_warps": 8}]
    cases = [(case, shape) for case in ("flat_index", "packed_matmul") for shape in SHAPES]
    wanted = [Combination(*case, current_gpu().arch, each) for case in cases for each in settings]
    results = outcomes(run_it, wanted, workers=4, seconds=60)
    assert [(each, outcome) for each, outcome in results if isinstance(outcome, Failure) or outcome > 1] == []


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_random_index_arithmetic_gives_what_the_shipped_kernel_gives(seed):
    torch.testing.assert_close(on_gpu(random_launch(seed), ON), on_gpu(random_launch(seed), {}))
