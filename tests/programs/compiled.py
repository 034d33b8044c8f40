"""Training steps under torch.compile, with a kernel of its own in the graph: `compiled.py [LENGTH ...]`.

With several lengths its shapes are dynamic. On a GPU it checks its gradients against eager mode.
"""

import os
import sys

import torch
import triton
import triton.language as tl

DEVICE, WIDTH = "cuda" if torch.cuda.is_available() else "cpu", 1536


@triton.autotune([triton.Config({"BLOCK": block}, num_warps=8) for block in (32, 64, 128)], key=[])
@triton.jit
def halve(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, at < n) / 2, at < n)


def loss_of(x, table, rows):
    half = torch.empty_like(x)
    halve[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, half, x.numel())
    normed = torch.nn.functional.layer_norm(half + table[rows], [WIDTH])
    return torch.nn.functional.gelu(normed).square().sum(1)


def main(lengths):
    compiled = torch.compile(loss_of, dynamic=None if len(lengths) == 1 else True, mode=os.environ.get("MODE"))
    table = torch.randn(64, WIDTH, device=DEVICE, requires_grad=True)
    for length in lengths:
        x, rows = torch.randn(length, WIDTH, device=DEVICE), torch.randint(64, [length], device=DEVICE)
        for _ in range(5 if DEVICE == "cuda" else 1):
            torch.compiler.cudagraph_mark_step_begin()
            (gradient,) = torch.autograd.grad(compiled(x, table, rows).sum(), table)
        if DEVICE == "cuda":
            normed = torch.nn.functional.layer_norm(x / 2 + table[rows], [WIDTH])
            (expected,) = torch.autograd.grad(torch.nn.functional.gelu(normed).square().sum(), table)
            torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=1e-2)


if __name__ == "__main__":
    if DEVICE == "cpu":
        import pytest

        from support.stand_ins import inductor

        inductor.install(pytest.MonkeyPatch())
        torch._inductor.config.load_config(inductor.CONFIG)
    main([*map(int, sys.argv[1:])] or [256])
    print("ok")
