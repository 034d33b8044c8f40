"""Kernels in the idioms of model servers: early returns, clamped indices, and loaded bases and lengths."""

from dataclasses import replace

import torch
import triton
import triton.language as tl

from lowtune.lowering.lower import lower
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.triton_compat.compiling import specialize
from support.compiling import resolved


def small_integers(*shape):
    return torch.randint(-2, 3, shape).half()


def on_two_units(launch, arch="sm90", **settings):
    call, target = resolved(launch, settings), replace(TARGETS[arch], units=2)
    return lower(specialize(call.kernel, target, (), call.keywords), target, call.knobs, call.facts)


@triton.jit
def routed_product(X, Weights, Experts, Y, m, n, k, expert_pitch, CLAMP: tl.constexpr, TILE: tl.constexpr):
    """Each tile of rows has its own weights. An expert of 99 gives zeros, and a larger one leaves the tile alone."""
    row, column = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    out, inside = Y + row[:, None] * n + column[None, :], (row < m)[:, None] & (column < n)[None, :]
    expert = tl.load(Experts + tl.program_id(0))
    if expert > 99:
        return
    if expert == 99:
        tl.store(out, 0.0, inside)
        return
    if CLAMP == "where":
        row, column = tl.where(row < m, row, 0), tl.where(column < n, column, 0)
    elif CLAMP == "minimum":
        row, column = tl.minimum(row, m - 1), tl.minimum(n - 1, column)
    elif CLAMP == "early":
        row, column = tl.where(row < m - 1, row, 0), tl.minimum(column, n - 2)
    else:
        row, column = row % m, column % n
    inner, total = tl.arange(0, 32)[None, :], tl.zeros((TILE, TILE), tl.float32)
    weights = Weights + expert.to(tl.int64) * expert_pitch + column[:, None] * k + inner
    for done in range(0, k, 32):
        x = tl.load(X + row[:, None] * k + done + inner, inner < k - done, 0.0)
        total = tl.dot(x, tl.load(weights, inner < k - done, 0.0).T, total)
        weights += 32
    tl.store(out, total.to(tl.float16), inside)


@triton.jit
def mix_sequences(X, Spans, Y, width, FORM: tl.constexpr):
    """Multiplies each sequence's first 32 rows by the Gram matrix of all of them. A span is a start and an end."""
    start, end = tl.load(Spans + 2 * tl.program_id(0)), tl.load(Spans + 2 * tl.program_id(0) + 1)
    step, column = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    first, gram = (start + step) * width + column, tl.zeros((64, 64), tl.float32)
    for done in range(0, end - start, 32):
        if FORM == "relative":
            inside = step < end - start - done
        elif FORM == "twice":
            inside = (step + done < end - start) & (start + done + step < end) & (step < 1000 - done)
        else:
            inside = end > start + done + step
        x = tl.load(X + (start + done + step) * width + column, inside & (column < width), 0.0)
        gram = tl.dot(x.T, x, gram)
    inside = (step < end - start) & (column < width)
    tl.store(Y + first, tl.dot(tl.load(X + first, inside, 0.0), (gram / 16).to(tl.float16)), inside)
