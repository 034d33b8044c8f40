import pytest
import torch

from lowtune.lowering.resources import find_resources
from lowtune.lowering.targets import TARGETS
from support.compiling import ARCHES, compiled, surveyed
from support.kernels import launch_of
from support.reshaping import assert_same_bytes, kernel_of, on_gpu
from support.zoo import make_case

# Each with the types of the words and of the floats.
LEVELS = [
    ("(word >> at % 8 * 4 & 15) - 8", torch.int32, torch.float16),
    ("(word >> at % 8 * 4 & 15) - 8", torch.int32, torch.bfloat16),
    ("word >> 4", torch.uint8, torch.bfloat16),
    ("(word & 15) - (other >> 4 & 15) - 1", torch.int32, torch.bfloat16),
    ("(word & 15).to(tl.int32) - other", torch.uint8, torch.float16),
    ("word << 4 >> 4", torch.int8, torch.float16),
    ("(word & 15 ^ 8) - 8", torch.int64, torch.float16),
    ("tl.reshape(tl.join(word & 15, word >> 4), (1024,))", torch.uint8, torch.float16),
    ("word", torch.uint8, torch.float16),
    ("(word & 1023) - 1024", torch.int32, torch.float16),
    ("(word & 127) + 128", torch.int16, torch.bfloat16),
]


def unpacking(level, words, floats):
    """The words' low bits take every value."""
    lines = ["at = tl.program_id(0) * 512 + tl.arange(0, 512)", "word, other = tl.load(W + at), tl.load(W + 1023 - at)"]
    lines += [
        f"y = ({level}).to(Y.dtype.element_ty)",
        "tl.store(Y + tl.program_id(0) * 1024 + tl.arange(0, y.numel), y)",
    ]
    packed = (torch.arange(1024) + 1024 * torch.randint(-(2**21), 2**21, (1024,))).to(words)
    return launch_of(kernel_of("unpack(W, Y)", lines), (2,), packed, torch.ones(2048, dtype=floats))


@pytest.mark.parametrize(("case", "arch"), list(zip(LEVELS, ARCHES * len(LEVELS), strict=False)))
def test_the_bits_are_the_same(case, arch):
    assert "itofp" not in assert_same_bytes(unpacking(*case), arch, int_unpack="on").asm["ttir"]


@pytest.mark.parametrize(
    "case",
    [
        ("word >> 4", torch.int32, torch.float16),
        ("(word & 15) - other", torch.int32, torch.float16),
        ("word >> other", torch.uint8, torch.bfloat16),
        ("word & 15 | other", torch.int16, torch.float16),
        ("word & 255", torch.int32, torch.bfloat16),
        ("(word & 15) - 200", torch.int32, torch.bfloat16),
        ("(word & 15) - 8", torch.uint8, torch.bfloat16),
        ("word & 15", torch.int32, torch.float32),
    ],
)
def test_integers_that_may_not_fit_are_left_alone(case):
    assert "provably small" in surveyed(unpacking(*case)).refusals["int_unpack"]


@pytest.mark.parametrize("arch", ARCHES)
def test_a_matmuls_loop_loses_its_conversions_and_gets_shorter(arch):
    launch = make_case("packed_matmul").launch
    stock, unpacked = (
        find_resources(compiled(launch, arch, index_split="on", int_unpack=value), TARGETS[arch]).looped
        for value in ("off", "on")
    )
    assert stock["conversion"] > unpacked["conversion"] == 0
    assert sum(unpacked.values()) < sum(stock.values())


@pytest.mark.gpu
@pytest.mark.parametrize("case", LEVELS)
def test_a_gpu_gives_the_same_bits(case):
    launch = unpacking(*case)
    assert torch.equal(*(on_gpu(launch, {"int_unpack": value})["Y"].view(torch.int16) for value in ("auto", "on")))
