"""With `depth` folded in, the inner loop goes, and Triton would pipeline the outer one, which updates State."""

import torch
import triton
import triton.language as tl


@triton.jit
def advance(State, Weights, Slots, steps, depth):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for step in range(steps):
        state = State + tl.load(Slots + step) * 1024 + tile
        total = tl.zeros((32, 32), tl.float32)
        for done in range(0, depth, 32):
            total = tl.dot(tl.load(state + done), tl.load(Weights + step * 1024 + done + tile), total)
        tl.store(state, total.to(tl.float16))


advance[(1,)](torch.randn(8, 32, 32).half(), torch.randn(8, 32, 32).half(), torch.arange(8), 8, 32)
