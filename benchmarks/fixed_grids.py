"""Kernels whose host fixes the grid, and that no warps or stages bring near their limit."""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def head_norm(Heads, Gains, Out, DIM: tl.constexpr):
    places = tl.arange(0, DIM)
    head = tl.load(Heads + tl.program_id(0) * DIM + places).to(tl.float32)
    scale = tl.rsqrt(tl.sum(head * head) / DIM + 1e-6)
    tl.store(Out + tl.program_id(0) * DIM + places, head * scale * tl.load(Gains + places))


@triton.jit
def skinny(Tokens, Weights, Out, outputs, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, features = tl.arange(0, M), tl.program_id(0) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        along = start + tl.arange(0, K)
        tokens = tl.load(Tokens + rows[:, None] * depth + along[None, :])
        sums = tl.dot(tokens, tl.load(Weights + features[None, :] * depth + along[:, None]), sums)
    tl.store(Out + rows[:, None] * outputs + features[None, :], sums)


@triton.jit
def upsample(Small, Large, SIDE: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    """Doubles both sides of images with their channels last. A pixel is the mean of four."""
    flat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pixel = flat // CHANNELS
    line = pixel // (2 * SIDE)
    sums = tl.zeros((BLOCK,), tl.float32)
    for down in tl.static_range(2):
        row = line // (2 * SIDE) * SIDE + tl.minimum((line % (2 * SIDE) + down) // 2, SIDE - 1)
        for right in tl.static_range(2):
            column = tl.minimum((pixel % (2 * SIDE) + right) // 2, SIDE - 1)
            sums += tl.load(Small + (row * SIDE + column) * CHANNELS + flat % CHANNELS)
    tl.store(Large + flat, sums / 4)


def normal(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.randn(shape, device=DEVICE, dtype=torch.bfloat16) for shape in shapes]


LAUNCHES = {
    "head_norm": lambda: head_norm[(2**18,)](*normal((2**18, 128), (128,), (2**18, 128)), 128),
    "skinny": lambda: skinny[(32,)](*normal((16, 2**14), (1024, 2**14), (16, 1024)), 1024, 2**14, 16, 32, 128),
    "upsample": lambda: upsample[(50176,)](*normal((64, 56, 56, 64), (64, 112, 112, 64)), 56, 64, 1024),
}
