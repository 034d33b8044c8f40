"""Kernels whose tiles a tensor descriptor can move, in the forms that authors write them."""

import torch
import triton
import triton.language as tl

from support.kernels import launch_of
from support.zoo import Case, blank, halves


@triton.jit
def batched_scores(Inputs, Out, m, n, k, pitch, heads):
    """Batches and heads in strides, a transposed tile, carried pointers, a tuple, and 64-bit offsets."""
    batch, head = (tl.program_id(2) // heads).to(tl.int64), tl.program_id(2) % heads
    row, column = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 32 + tl.arange(0, 32)
    inner = tl.arange(0, 32)
    left = Inputs[0] + batch * m * pitch + head * k + row[:, None] * pitch + inner[None, :]
    right = Inputs[1] + batch * n * pitch + head * k + column[None, :] * pitch + inner[:, None]
    total = tl.zeros((64, 32), tl.float32)
    for step in range(tl.cdiv(k, 32)):
        remains = inner < k - step * 32
        a = tl.load(left, (row < m)[:, None] & remains[None, :], 0.0)
        total = tl.dot(a, tl.load(right, remains[:, None] & (n - 1 >= column)[None, :], 0.0), total)
        left += 32
        right += 32
    at = tl.program_id(2) * n * pitch + column[None, :] * pitch + row[:, None]
    tl.store(Out + at, total, (row < m)[:, None] & (column < n)[None, :])


def scores(m=80, n=51, k=48):
    a, b, out = halves(2, m, 3, k), halves(2, n, 3, k), blank(2, 3, n, 3 * k)
    launch = launch_of(batched_scores, (triton.cdiv(m, 64), triton.cdiv(n, 32), 6), (a, b), out, m, n, k, 3 * k, 3)
    return Case(launch, out[..., :m], torch.einsum("bmhk,bnhk->bhnm", a.double(), b.double()), 2e-3)


@triton.jit
def grouped_product(A, B, C, m, n, k):
    """Groups of programs on one axis, and rows that wrap in place of a mask."""
    in_group = 2 * tl.cdiv(n, 64)
    first = tl.program_id(0) // in_group * 2
    height = tl.minimum(tl.cdiv(m, 64) - first, 2)
    row = (first + tl.program_id(0) % in_group % height) * 64 + tl.arange(0, 64)
    column = tl.program_id(0) % in_group // height * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.int32)
    for done in range(0, k, 32):
        inner = done + tl.arange(0, 32)
        a = tl.load(A + (row % m)[:, None] * k + inner[None, :])
        total += tl.dot(a, tl.load(B + (column % n)[None, :] * k + inner[:, None]))
    tl.store(C + row[:, None] * n + column[None, :], total, (row < m)[:, None] & (column < n)[None, :])


def grouped(m=256, n=128, k=96):
    a, b = (torch.randint(-9, 9, (size, k), dtype=torch.int8) for size in (m, n))
    c = torch.zeros(m, n, dtype=torch.int32)
    launch = launch_of(grouped_product, (triton.cdiv(m, 64) * triton.cdiv(n, 64),), a, b, c, m, n, k)
    return Case(launch, c, a.double() @ b.double().T)
