"""Adds up its arguments. The autotuner zeroes the total once, after its only search."""

import sys

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128)], key=[], reset_to_zero=["Total"])
@triton.jit
def count(X, Total, BLOCK: tl.constexpr):
    tl.atomic_add(Total, tl.sum(tl.load(X + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


total = torch.full((1,), 99.0, device="cuda")
for n in map(int, sys.argv[1:]):
    count[lambda meta, n=n: (n // meta["BLOCK"],)](torch.ones(n, device="cuda"), total)
print(total.item())
