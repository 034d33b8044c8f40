"""A kernel that is right with FAULT=0, and goes wrong in another way with each other value."""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def halve(X, Y, n, FAULT: tl.constexpr):
    tl.static_assert(FAULT != 1, "one is forbidden")
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    y = tl.load(X + at) / 2
    if FAULT == 2:
        y = tl.where(at == 777, 0.0, y)
    if FAULT == 3:
        tl.store(Y + n + 8, 1.0)
    if FAULT == 4:
        tl.store(Y + (1 << 40), 1.0)
    if FAULT == 5:
        while tl.load(X, volatile=True) < 1:
            pass
    tl.store(Y + at, y, (at < 1024) | (FAULT != 6))


x = (torch.rand(65536, device=DEVICE) + 1) * 1e-8
halve[(256,)](x, x / 2, x.numel(), 0)
