"""Copies as many mebibytes as its argument says."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def copy(X, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at))


x = torch.rand(int(sys.argv[1]) * 2**18, device="cuda" if torch.cuda.is_available() else "cpu")
copy[lambda meta: (x.numel() // meta["BLOCK"],)](x, torch.empty_like(x), 1024)
