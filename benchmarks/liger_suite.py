"""A program to point lowtune at: 12 kernels of liger-kernel 0.8.7 in bf16, at the sizes of a language model.

python benchmarks/liger_suite.py [NAME ...]
"""

import sys
from typing import Any

import torch
from liger_kernel import ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPSILON = 1e-6
VOCABULARY = 128256


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def both_ways(function: Any, shapes: list[tuple[int, ...]], *constants: object) -> None:
    result = function.apply(*(normal(*shape).requires_grad_() for shape in shapes), *constants)
    result.backward(normal(*result.shape))


def run(name: str) -> None:
    match name:
        case "rms_norm" | "qk_norm":
            rows, width = (8192, 4096) if name == "rms_norm" else (262144, 128)
            both_ways(ops.LigerRMSNormFunction, [(rows, width), (width,)], EPSILON)
        case "layer_norm":
            both_ways(ops.LigerLayerNormFunction, [(8192, 5120), (5120,), (5120,)], EPSILON)
        case "swiglu":
            both_ways(ops.LigerSiLUMulFunction, [(4096, 14336)] * 2)
        case "group_norm":
            both_ways(ops.LigerGroupNormFunction, [(32, 256, 4096), (256,), (256,)], 256, 32, EPSILON)
        case "rope":
            queries, keys = normal(2, 4096, 32, 128), normal(2, 4096, 8, 128)
            ops.LigerRopeFunction.apply(
                queries.transpose(1, 2), keys.transpose(1, 2), *(normal(1, 4096, 128) for _ in "cs")
            )
        case "cross_entropy":
            labels = torch.randint(VOCABULARY, [2048], device=DEVICE)
            ops.LigerCrossEntropyFunction.apply(normal(2048, VOCABULARY).requires_grad_(), labels, None)
        case _:
            sys.exit(f"no such operation: {name}; choose from {', '.join(NAMES)}")


NAMES = ("rms_norm", "qk_norm", "layer_norm", "swiglu", "rope", "cross_entropy", "group_norm")

if __name__ == "__main__":
    for each in sys.argv[1:] or NAMES:
        run(each)
