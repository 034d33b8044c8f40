"""A program behind the shipped `liger` presets: liger-kernel 0.8.7 in bf16, at 128 to 16,384 tokens.

lowtune tune --time 2 --kernel '*norm_backward*' --kernel '_layer*' --kernel 'liger_c*' benchmarks/liger_families.py SET

Widths that share a block size would be one family, so they are in different sets.
"""

import sys
from collections.abc import Callable

import torch
from liger_kernel import ops
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, HEADS, EPSILON = (128, 2048, 16384), 16, 1e-6
SETS = {
    "even": {"rms_norm": (128, 1024, 2048, 4096, 8192), "layer_norm": (4096,), "cross_entropy": (32000, 128256)},
    "odd": {"rms_norm": (3072, 5120), "layer_norm": (5120,)},
}


def both_ways(result: Callable[..., Tensor], x: Tensor, parameters: int) -> list[Tensor]:
    inputs = [each.clone().requires_grad_() for each in (x, *x[0].expand(parameters, -1))]
    y = result(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, x.flip(1) if y.ndim else None)]


def run(name: str, x: Tensor) -> list[Tensor]:
    """The operation's result and gradients. It leaves `x` as it was."""
    if name == "rms_norm":
        return both_ways(lambda *inputs: ops.LigerRMSNormFunction.apply(*inputs, EPSILON), x, 1)
    if name == "layer_norm":
        return both_ways(lambda *inputs: ops.LigerLayerNormFunction.apply(*inputs, EPSILON), x, 2)
    labels = torch.arange(len(x), device=x.device) * 7919 % x.shape[1]
    return both_ways(lambda logits: ops.LigerCrossEntropyFunction.apply(logits, labels, None)[0], x, 0)


if __name__ == "__main__":
    for name, widths in SETS[sys.argv[1]].items():
        for width in widths:
            for tokens in TOKENS:
                # A width of 128 is an attention head's, and a loss is taken a chunk of tokens at a time.
                rows = tokens * HEADS if width == 128 else tokens // 8 if name == "cross_entropy" else tokens
                run(name, torch.randn(rows, width, device=DEVICE, dtype=torch.bfloat16))
