"""A program to point lowtune at: the launches of the speed benchmark, in one process.

python benchmarks/workloads.py [NAME or SUITE ...]

The suite `liger` needs liger-kernel 0.8.7, and `serving` vllm 0.36.0. A workload launches each of its kernels once.
"""

import functools
import importlib
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import fixed_grids
import serving_suite
import torch
from serving_suite import DEVICE, normal

LIGER = ("rms_norm", "qk_norm", "layer_norm", "swiglu", "rope", "cross_entropy", "group_norm")


@functools.cache
def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))


def liger(name: str) -> None:
    importlib.import_module("liger_suite").run(name)


def gemm(m: int, n: int, k: int, multiply: Callable[..., object] | None = None) -> None:
    (multiply or example("gemm")["multiply"])(*(normal(*shape, dtype=torch.float16) for shape in ((m, k), (k, n))))


def attention(attend: Callable[..., object] | None = None) -> None:
    (attend or example("attention")["attention"])(*(normal(32, 4096, 128) for _ in "qkv"))


def torchs_attention(*inputs: torch.Tensor) -> None:
    torch.nn.functional.scaled_dot_product_attention(*(each[None] for each in inputs), is_causal=True)


def norm_backward() -> None:
    example("norm_backward")["gradients"](normal(8192, 4096), normal(4096), normal(8192, 4096))


def int4_gemm() -> None:
    packed = torch.randint(-(2**31), 2**31, (4096 // 8, 14336), device=DEVICE, dtype=torch.int32)
    example("int4_gemm")["multiply"](normal(16, 4096).half(), packed, normal(4096 // 128, 14336).half() / 64)


GEMMS = {"gemm_square": (4096, 4096, 4096), "gemm_shallow": (8192, 8192, 256), "gemm_tall": (16384, 4096, 4096)}
ATTENTIONS = {"prefill": (2, 2048, 2048), "decode": (64, 1, 2048), "split_decode": (8, 1, 8192)}
SUITES: dict[str, dict[str, Callable[[], object]]] = {
    "liger": {name: partial(liger, name) for name in LIGER},
    "examples": {name: partial(gemm, *sizes) for name, sizes in GEMMS.items()}
    | {each.__name__: each for each in (attention, norm_backward, int4_gemm)},
    "fixed_grids": fixed_grids.LAUNCHES,
    "serving": {name: partial(serving_suite.paged_attention, *sizes) for name, sizes in ATTENTIONS.items()}
    | {f"moe{1 + step}_{n}": partial(serving_suite.experts, n, step == 1) for n in (64, 4096) for step in (0, 1)}
    | {f"fp8_{n}": partial(serving_suite.block_fp8, n) for n in (64, 4096)}
    | {"mamba": serving_suite.mamba},
}
WORKLOADS = {name: work for suite in SUITES.values() for name, work in suite.items()}
# The same work by a vendor's library.
PEERS = {name: ("cuBLAS", partial(gemm, *sizes, torch.matmul)) for name, sizes in GEMMS.items()}
PEERS["attention"] = "torch", partial(attention, torchs_attention)


def named(words: Sequence[str]) -> list[str]:
    if unknown := {*words} - SUITES.keys() - WORKLOADS.keys():
        sys.exit(f"no such workload: {unknown.pop()}; choose from {', '.join([*SUITES, *WORKLOADS])}")
    return [name for word in words or SUITES for name in SUITES.get(word, [word])]


if __name__ == "__main__":
    for name in named(sys.argv[1:]):
        WORKLOADS[name]()
