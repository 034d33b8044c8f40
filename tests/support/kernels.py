"""Small kernels, each with a function that makes a launch of it."""

import torch
import triton
import triton.language as tl

from lowtune.launch.call import Launch
from lowtune.lowering.triton_compat.functions import by_name


def launch_of(kernel, grid, *args, **kwargs):
    return Launch(kernel, (), by_name(kernel, args, kwargs), grid)


@triton.jit
def scale(X, Y, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, at < n) * factor, at < n)


def scale_launch(device="cpu", n=8192):
    x = torch.randn(n, dtype=torch.float16, device=device)
    return launch_of(scale, (triton.cdiv(n, 2048),), x, torch.empty_like(x), n, 2.0, 2048)


@triton.jit
def product(A, B, C, m, n, k, TILE: tl.constexpr):
    row = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    column = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, k, 32):
        inner = done + tl.arange(0, 32)
        a = tl.load(A + row * k + inner[None, :], row < m, 0.0)
        total = tl.dot(a, tl.load(B + inner[:, None] * n + column, column < n, 0.0), total)
    tl.store(C + row * n + column, tl.maximum(total, 0).to(tl.float16), (row < m) & (column < n))


def product_launch(device="cpu", m=1200, n=1296, k=256):
    a, b, c = (torch.randn(shape, dtype=torch.float16, device=device) for shape in ((m, k), (k, n), (m, n)))
    return launch_of(product, (triton.cdiv(m, 64), triton.cdiv(n, 64)), a, b, c, m, n, k, 64, num_stages=2)


@triton.jit
def center_rows(X, Y, x_pitch, y_pitch, width, run, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0) * run, tl.program_id(0) * run + run):
        x = tl.load(X + row * x_pitch + column, column < width, 0.0)
        tl.store(Y + row * y_pitch + column, x - tl.sum(x) / width, column < width)


def center_launch(device="cpu", in_place=False, rows=64):
    x = torch.randn(rows, 640, device=device)
    return launch_of(center_rows, (4,), x, x if in_place else torch.empty_like(x), 640, 640, 640, rows // 4, 1024)


@triton.jit
def label_programs(Out):
    place = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
    tl.atomic_add(Out + place, place + 1)


@triton.jit
def long_product(A, B, C, m, n, k, ADDS: tl.constexpr):
    """Batches go along axis 2. With `ADDS`, the sum starts from what `C` holds."""
    row = (tl.program_id(0) * 16 + tl.arange(0, 16))[:, None]
    column = (tl.program_id(1) * 32 + tl.arange(0, 32))[None, :]
    batch, inner, inside = tl.num_programs(2) - 1 - tl.program_id(2), tl.arange(0, 32), (row < m) & (column < n)
    a, b = A + (batch * m + row) * k + inner[None, :], B + inner[:, None] * n + column
    c = C + (batch * m + row) * n + column
    total = tl.load(c, inside, 0.0) if ADDS else tl.zeros((16, 32), tl.float32)
    for done in range(0, k, 32):
        x = tl.load(a, (row < m) & (inner[None, :] < k - done), 0.0)
        total = tl.dot(x, tl.load(b, (column < n) & (inner[:, None] < k - done), 0.0), total)
        a, b = a + 32, b + 32 * n
    tl.store(c, tl.maximum(total, -40.0), inside)


def whole_numbers(*shape, dtype=torch.float32, device="cpu"):
    """Small ones, whose sums are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def long_launch(device="cpu", m=20, n=48, k=336, batches=2, adds=False, dtype=torch.float16):
    a, b = (whole_numbers(*shape, dtype=dtype, device=device) for shape in ((batches, m, k), (k, n)))
    grid, c = (triton.cdiv(m, 16), triton.cdiv(n, 32), batches), whole_numbers(batches, m, n, device=device)
    return launch_of(long_product, grid, a, b, c, m, n, k, adds)
