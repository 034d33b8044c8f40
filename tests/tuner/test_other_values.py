"""The finalists' second net. Real kernels say what steers them, and torch functions stand in for their binaries."""

import functools

import pytest
import torch
import triton
import triton.language as tl

from lowtune.capture.store import StorageInfo
from lowtune.device.buffers import Buffers
from lowtune.device.checker import Checker, find_roles
from lowtune.device.other_values import OtherValues
from support.compiling import surveyed
from support.kernels import launch_of

ROWS, WIDTH = 64, 256


@triton.jit(do_not_specialize=["filled", "step"])
def pooled(X, Gate, Keep, Lengths, Order, Out, rate, filled, step, pitch):
    row, at = tl.load(Order + tl.program_id(0)), tl.arange(0, 256)
    x = tl.load(X + tl.program_id(0) * pitch + at, (at < tl.load(Lengths + tl.program_id(0))) & (at < filled), 0.0)
    gate = tl.exp(tl.load(Gate + tl.program_id(0) * pitch + at))
    total = tl.sum(x * gate * tl.load(Keep + at)) * (1 - rate) + step
    tl.store(Out + tl.program_id(0), total + tl.load(Gate + 0 * row))


def shipped(X, Gate, Keep, Lengths, Order, Out, rate, filled, step, pitch, order=slice(None)):
    inside = torch.arange(WIDTH) < Lengths[:, None].clamp(max=filled)
    Out.copy_((X * inside * Gate.exp() * Keep)[:, order].sum(1) * (1 - rate) + step)


def net(baseline=shipped):
    torch.manual_seed(0)
    captured = {
        "X": torch.randn(ROWS, WIDTH),
        "Gate": -0.1 * torch.rand(ROWS, WIDTH),
        "Keep": torch.ones(WIDTH, dtype=torch.int8),
        "Lengths": torch.full((ROWS,), 20, dtype=torch.int32),
        "Order": torch.arange(ROWS, dtype=torch.int32),
        "Out": torch.zeros(ROWS),
    }
    return net_of(pooled, baseline, captured, rate=0.0, filled=30, step=0, pitch=WIDTH)


def net_of(kernel, baseline, captured, **scalars):
    inputs = [tensor.flatten().view(torch.uint8) for tensor in captured.values()]
    buffers = Buffers([StorageInfo(size=len(content), misalignment=0) for content in inputs], 1, "cpu")
    views = {
        name: torch.from_dlpack(storage).view(tensor.dtype).view(tensor.shape)
        for (name, tensor), storage in zip(captured.items(), buffers.storages(), strict=True)
    }
    launch = launch_of(kernel, (len(captured["X"]),), **views, **scalars)
    effects = surveyed(launch).effects
    roles = find_roles(launch, buffers.storages(), effects)

    def checker(values, launch, drawn):
        return Checker(buffers, values, roles, effects, functools.partial(baseline, **launch.keywords), drawn=drawn)

    first = checker(inputs, launch, None)
    others = OtherValues(launch, {}, buffers.storages(), inputs, roles, effects, checker, first)

    def fault(candidate):
        assert first.fault(functools.partial(candidate, **launch.keywords)) is None
        return others.fault(lambda launch: functools.partial(candidate, **launch.keywords))

    return fault


def but(**changes):
    return lambda **given: shipped(**given | {name: change(given[name]) for name, change in changes.items()})


HIDDEN = {
    "a mask of ones is ignored": but(Keep=torch.ones_like),
    "a rate of zero is ignored": but(rate=lambda _: 0.0),
    "a step of zero is ignored": but(step=lambda _: 0),
    "long rows are cut": but(Lengths=lambda lengths: lengths.clamp(max=64)),
    "a full cache is cut": but(filled=lambda filled: min(filled, 64)),
    "strong gates overflow": but(Gate=lambda gate: (-20 * gate).exp().log() / -20),
    "large values saturate": but(X=lambda x: x.clamp(-8, 8)),
    "negative rows give zero": lambda **given: (
        shipped(**given),
        given["Out"].copy_(given["Out"].where(~(given["X"] < 0).all(), 0)),
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_fault_that_the_captured_values_hide_is_found(name):
    assert net()(HIDDEN[name]).startswith("on ")


def test_another_order_of_a_sum_passes():
    assert net()(functools.partial(shipped, order=torch.randperm(WIDTH))) is None


@triton.jit
def spread_sum(X, Gain, Out):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Out + at, tl.sum(tl.load(X + at)) * tl.load(Gain + tl.program_id(0)))


def in_pairs(X, Gain, Out, order=slice(None)):
    """Rounds at each step, as a reduction in 16 bits does."""
    terms = X[:, order]
    while terms.shape[1] > 1:
        terms = torch.add(*terms.chunk(2, 1))
    Out.copy_(terms * Gain)


def test_among_thousands_of_narrow_sums_another_order_passes_and_a_lost_term_does_not():
    torch.manual_seed(0)
    shapes = {"X": (8192, WIDTH), "Gain": (8192, 1), "Out": (8192, WIDTH)}
    fault = net_of(spread_sum, in_pairs, {name: torch.randn(each).bfloat16().sign() for name, each in shapes.items()})
    assert fault(functools.partial(in_pairs, order=torch.randperm(WIDTH))) is None
    assert fault(lambda X, **rest: in_pairs(X.where((X.abs() <= 1) | (torch.arange(WIDTH) > 0), 0), **rest))


@triton.jit
def gated(X, Gain, Out):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Out + at, tl.load(X + at) * tl.load(Gain + at))


@pytest.mark.parametrize("rows", [2, 4, 16])
def test_a_rare_jump_of_a_softmax_does_not_excuse_a_clamped_input(rows):
    def softmax(X, Gain, Out):
        Out.copy_((X.float() * Gain.float()).softmax(1))

    torch.manual_seed(0)
    fault = net_of(gated, softmax, {name: torch.randn(rows, 256).bfloat16() for name in ("X", "Gain", "Out")})
    assert "Out differs" in fault(lambda X, **rest: softmax(X.clamp(-32, 32), **rest))


def test_indices_and_sizes_stay():
    seen = []
    assert net()(lambda **given: (seen.append({**given, "Order": given["Order"].tolist()}), shipped(**given))) is None
    assert len(seen) == 6 and all((each["Order"], each["pitch"]) == ([*range(ROWS)], WIDTH) for each in seen)


def test_a_set_on_which_the_baseline_is_unusable_is_skipped():
    def needs_short_rows(**given):
        shipped(**given)
        given["Out"].masked_fill_(given["Lengths"] > 20, torch.nan)

    assert net(needs_short_rows)(shipped) is None
    assert net(needs_short_rows)(HIDDEN["a mask of ones is ignored"])
