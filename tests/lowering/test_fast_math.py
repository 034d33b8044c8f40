import re

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from lowtune.lowering.analysis.approximations import ERRORS
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import TARGETS
from support.compiling import ARCHES, compiled, digest, surveyed
from support.executing import executed
from support.kernels import launch_of
from support.reshaping import on_gpu

SIZE = 4096
FLOAT_INSTRUCTION = re.compile(r"(?m)^\s+[a-z][\w.]*f32")
# Each one's reference, and the powers of two that its operands' magnitudes lie between.
FUNCTIONS = {
    "exp": (lambda x, y: x.exp(), -20, 6.4),
    "tanh": (lambda x, y: x.tanh(), -20, 8),
    "log": (lambda x, y: x.abs().log(), -40, 40),
    "log2": (lambda x, y: x.abs().log2(), -40, 40),
    "div": (lambda x, y: x / y, -60, 60),
    "sqrt": (lambda x, y: x.abs().sqrt(), -120, 120),
}
INSTRUCTIONS = {
    "exp": ("ex2.approx", "v_exp_f32"),
    "tanh": ("tanh.approx", "v_exp_f32"),
    **dict.fromkeys(["log", "log2"], ("lg2.approx", "v_log_f32")),
    "div": ("div.approx", "v_rcp_f32"),
    "sqrt": ("sqrt.approx", "v_sqrt_f32"),
}


@triton.jit
def apply_function(X, Y, Out, NAME: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(X + at)
    if NAME == "exp":
        x = libdevice.exp(x)
    elif NAME == "tanh":
        x = libdevice.tanh(x)
    elif NAME == "log":
        x = tl.log(tl.abs(x))
    elif NAME == "log2":
        x = libdevice.log2(tl.abs(x))
    elif NAME == "div":
        x = x / tl.load(Y + at)
    else:
        x = tl.sqrt_rn(tl.abs(x))
    tl.store(Out + at, x)


def function_launch(name, dtype=torch.float32):
    torch.manual_seed(0)
    x, y = torch.empty(2, SIZE).uniform_(*FUNCTIONS[name][1:]).exp2() * torch.randn(2, SIZE).sign()
    operands = (each.to(dtype, copy=True) for each in (x, y, torch.zeros(SIZE)))
    return launch_of(apply_function, (SIZE // 256,), *operands, name)


def share_of_stated_error(name, launch, found):
    expected = FUNCTIONS[name][0](launch.keywords["X"].double(), launch.keywords["Y"].double())
    size = expected.abs().clamp(min=1 if name.startswith("log") else 0)
    return float(((found - expected).abs() / size).max()) / ERRORS[name]


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_becomes_its_instruction_in_a_formula_that_leaves_half_the_error_to_it(name, arch):
    launch = function_launch(name)
    stock, fast = (compiled(launch, arch, fast_math=value) for value in ("auto", "on"))
    before, after = (each.asm["ptx" if arch == "sm90" else "amdgcn"] for each in (stock, fast))
    assert INSTRUCTIONS[name][arch != "sm90"] in after and not re.search(r"(?m)^\s+(call|s_swappc)", after)
    assert len(FLOAT_INSTRUCTION.findall(after)) <= len(FLOAT_INSTRUCTION.findall(before))
    assert digest(fast, arch) != digest(stock, arch)
    found = torch.from_numpy(executed(fast, launch, arch).view("f4")[-SIZE:])
    assert share_of_stated_error(name, launch, found) < 0.5
    assert surveyed(launch, arch).effects.approximation_error == ERRORS[name]


def test_it_is_never_searched_unasked_and_off_is_stock():
    launch = function_launch("exp")
    assert KNOBS["fast_math"].withheld("on", TARGETS["sm90"])
    assert digest(compiled(launch, "sm90", fast_math="off"), "sm90") == digest(compiled(launch, "sm90"), "sm90")


@triton.jit
def steered_by_a_quotient(X, Y, Out, USE: tl.constexpr):
    at = tl.arange(0, 64)
    ratio = tl.load(X + at) / 3
    if USE == "address":
        ratio = tl.load(Y + ratio.to(tl.int32))
    elif USE == "mask":
        ratio = tl.load(Y + at, ratio > 1, 0.0)
    elif USE == "floor":
        ratio = libdevice.floor(ratio)
    elif USE == "branch":
        if tl.sum(ratio) > 1:
            tl.store(Y, 1.0)
    elif USE == "integer":
        tl.store(Y.to(tl.pointer_type(tl.int32)), tl.argmax(ratio, 0))
    elif USE == "memory":
        tl.store(Y + at, ratio)
        tl.debug_barrier()
        ratio = tl.floor(tl.load(Y + 63 - at))
    tl.store(Out + at, tl.log(ratio))


@pytest.mark.parametrize("use", ["address", "mask", "floor", "branch", "integer", "memory", "none"])
def test_a_quotient_stays_exact_where_a_bit_could_change_a_whole_step(use):
    launch = launch_of(steered_by_a_quotient, (1,), torch.ones(64), torch.ones(64), torch.ones(64), use)
    ttir = compiled(launch, "sm90", fast_math="on").asm["ttir"]
    assert ("arith.divf" in ttir) == (use != "none") and "math.log" not in ttir
    assert surveyed(launch).effects.approximation_error == ERRORS["log"] + ERRORS["div"] * (use == "none")


def test_float64_is_left_alone():
    survey = surveyed(function_launch("div", torch.float64))
    assert "no exact float32 function" in survey.refusals["fast_math"] and survey.effects.approximation_error == 0


@pytest.mark.parametrize("arch", ARCHES)
def test_approximations_can_be_fused(arch):
    launch = function_launch("tanh")
    alone, fused = (compiled(launch, arch, fast_math="on", program_fusion=count) for count in ("auto", 3))
    assert (executed(alone, launch, arch) == executed(fused, launch, arch)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_hardware_keeps_within_the_stated_error(name):
    launch = function_launch(name)
    assert share_of_stated_error(name, launch, on_gpu(launch, {"fast_math": "on"})["Out"].cpu()) <= 1
