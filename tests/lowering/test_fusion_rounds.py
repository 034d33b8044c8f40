"""`program_fusion` of matmuls that share their right side, and of `while` loops."""

import os
import random

import numpy as np
import pytest
import torch

from lowtune.lowering.ir.module import Module
from lowtune.workers.compiling import build_job
from support.compiling import ARCHES, compiled, job_of, surveyed
from support.executing import Machine, executed
from support.kernels import launch_of
from support.reshaping import assert_same_bytes, kernel_of, on_gpu, shapes, widths
from support.zoo import make_case

HEAD = [
    "me, rows, inner = tl.program_id(0), tl.arange(0, 16), tl.arange(0, 16)",
    "owner, length = tl.load(Owners + me), tl.load(Lengths + me)",
    "tile = rows[:, None] * 16 + inner[None, :]",
    "x, total, count = tl.load(X + me * 256 + tile), tl.zeros((16, 16), tl.float32), n",
]
END = "tl.store(Y + me * 256 + tile, total + count)"


def launch_with(*lines, seed=0, owners=None):
    """Small integers, so that sums are exact in any order."""
    torch.manual_seed(seed)
    x, weights = (torch.randint(-2, 3, shape).half() for shape in ((13, 256), (4, 128, 16)))
    owners = torch.tensor(owners) if owners else torch.randint(4, (13,)).sort().values
    kernel = kernel_of("products(X, W, Owners, Lengths, Y, n)", [*HEAD, *lines, END])
    return launch_of(kernel, (13,), x, weights, owners.int(), torch.randint(90, (13,)).int(), torch.zeros(13, 256), 3)


def random_launch(seed):
    chance = random.Random(seed)
    step, base = chance.choice([16, 16, 32]), chance.choice(["owner", "owner", "me // 5", "(owner + n) % 4", "1"])
    lines = [f"if length % 5 == {chance.randint(0, 1)}:", "    return"] * (seed % 2)
    if chance.random() < 0.4:
        lines += ["left = length", "while left > owner * 9:", "    left -= 7 + tl.load(Owners + left % 13)"]
        lines += ["    count += left"]
    lines += [f"weights = W + ({base}) * 2048 + tile"]
    for _ in range(chance.randint(1, 2)):
        start = chance.choice(["0", "0", "owner * 3", "length // 2"])
        stop = chance.choice(["length", "length", "n * 20", "me * 7", "length - 20"])
        mask = chance.choice(["", *(f", k + rows[:, None] < {end}, 1.0" for end in (stop, "length", "me * 5 + n"))])
        is_advancing = chance.random() < 0.25
        address = "moving" if is_advancing else "weights + k * 16"
        body = [f"total = tl.dot(x, tl.load({address}{mask}), total)", "count += k"]
        body += ["moving += 256"] * is_advancing
        body += chance.sample(
            [
                "x = tl.where(tl.max(total, 1)[:, None] > k, x, -x)",
                "total += tl.load(X + me * 256 + k + inner)[None, :]",
                "total += tl.max(x, 0)[None, :]",
                "x = x.T",
                "total += tl.load(W + owner + k)",
            ],
            chance.randint(0, 2),
        )
        loop = ["moving = weights", f"for k in range({start}, {stop}, {step}):", *(f"    {line}" for line in body)]
        lines += ["if me != 4:", *(f"    {line}" for line in loop)] if chance.random() < 0.3 else loop
    # One that is always shared, so that the others are not refused.
    lines += ["for k in range(2):", "    total += tl.dot(x, tl.load(W + owner * 2048 + k * 256 + tile))"]
    return launch_with(*lines, seed=seed)


def random_settings(seed):
    return [{"program_fusion": 4}, {"program_fusion": 3, "varying": "grid,n"}, {"program_fusion": 8}][seed // 2 % 3]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 6))))
def test_random_loops_keep_their_values(seed):
    assert_same_bytes(random_launch(seed), ARCHES[seed % 3], **random_settings(seed))


def test_paged_attention_becomes_one_matmul_of_more_rows_with_no_reshape_in_its_loop():
    launch = make_case("paged_attention").launch
    assert surveyed(launch).offers["program_fusion"] == [4, 8, 2]
    binary = compiled(launch, "sm90", program_fusion=4)
    assert shapes(binary, "tt.dot") == [(64, 32), (64, 64)] and "wgmma" in binary.asm["ptx"]
    loop = Module(binary.asm["ttir"]).find("tt.dot")[0].outer_loops[-1]
    assert not loop.find("tt.reshape") and {op.shape for op in loop.find("tt.load")} == {(32,), (32, 64)}
    assert widths(launch, "sm90", program_fusion=4).items() >= {(name, 128) for name in ("Q", "K", "V", "Out")}
    assert build_job(job_of(launch, "sm90", program_fusion=4)).refusal is None


def test_programs_that_agree_load_the_right_side_once_and_end_alone(monkeypatch):
    loop = "for k in range(0, 64 + me, 16):"
    launch = launch_with(
        loop,
        "    total += tl.dot(x, tl.load(W + owner * 2048 + k * 16 + tile, k + rows[:, None] < 64 + me, 0.0))",
        owners=[1] * 13,
    )
    dots, step = [], Machine.step
    monkeypatch.setattr(Machine, "step", lambda self, op, *inputs: (dots.append(op.name), step(self, op, *inputs))[1])
    executed(compiled(launch, "sm90", program_fusion=16), launch)
    # Four iterations together, and a last one for each program but the first.
    assert dots.count("tt.dot") == 4 + 12


def test_a_value_that_a_programs_mask_hides_does_not_reach_it_through_a_neighbour():
    launch = launch_with(
        "for k in range(0, length, 16):",
        "    total += tl.dot(x, tl.load(W + owner * 2048 + k * 16 + tile, k + rows[:, None] < length, 0.0))",
        owners=[0] * 13,
    )
    launch.keywords["W"][0, 40] = float("nan")
    fused, stock = (executed(compiled(launch, "sm90", **each), launch) for each in ({"program_fusion": 4}, {}))
    results = [each[-13 * 1024 :].view("f4").reshape(13, 256) for each in (fused, stock)]
    np.testing.assert_array_equal(*results)
    assert np.isnan(results[0][:, 0]).tolist() == (launch.keywords["Lengths"] > 40).tolist()


@pytest.mark.parametrize("arch", ARCHES)
def test_a_left_pointer_advances_in_a_loop_of_any_length(arch):
    lines = ["left = X + me * 16 + tile", "for k in range(0, length, 16):"]
    lines += ["    total += tl.dot(tl.load(left), tl.load(W + owner * 2048 + k * 16 + tile))", "    left += 256"]
    assert_same_bytes(launch_with(*lines), arch, program_fusion=4)


def test_a_masks_bound_may_be_a_sum_that_could_overflow():
    load = "tl.load(W + owner * 2048 + k * 16 + tile, k + rows[:, None] < end, 0.0)"
    launch = launch_with("end = length - owner + me", "for k in range(0, end, 16):", f"    total += tl.dot(x, {load})")
    for settings in ({"program_fusion": 4}, {"loop_split": "on"}):
        assert_same_bytes(launch, **settings)


def test_the_authors_promise_about_a_loaded_offset_keeps_the_loads_wide():
    lines = ["start = tl.multiple_of(tl.load(Lengths + me), 16)", "for k in range(n):"]
    launch = launch_with(*lines, "    total += tl.dot(x, tl.load(W + start + k * 256 + tile))")
    assert widths(launch, "sm90", program_fusion=4, num_warps=1)["W"] == 128


def test_a_long_chain_of_operations_after_the_matmul():
    lines = ["total = tl.dot(x, tl.load(W + tile))", "for step in tl.static_range(300):"]
    assert_same_bytes(launch_with(*lines, "    total = tl.abs(total - step)"), program_fusion=4)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["for k in range(n):", "    total += tl.dot(x, tl.load(X + me * 16 + k + tile))"], "different tiles"),
        (["for k in range(n):", "    total += tl.dot(x, total.to(tl.float16) + x)"], "different tiles"),
        (["total += tl.dot(x, tl.load(W + owner * 2048 + tile))"], "different tiles"),
        (["x = tl.cumsum(x, 0)", "while tl.max(total) < length:", "    total += x * x"], "takes a tile"),
        (["while count < length:", "    tl.atomic_add(Y, 1.0)", "    count += 1"], ""),
    ],
)
def test_refusals(lines, reason):
    assert reason in surveyed(launch_with(*lines)).refusals["program_fusion"]


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_random_loops_give_what_the_shipped_kernel_gives(seed):
    torch.testing.assert_close(on_gpu(random_launch(seed), random_settings(seed)), on_gpu(random_launch(seed), {}))
