"""Kernels and checks for the rewrites that give tiles another shape."""

import linecache
import zlib
from dataclasses import replace

import numpy as np
import torch
import triton
import triton.language as tl

from lowtune.launch.call import Variant
from lowtune.launch.gpu import current_gpu
from lowtune.lowering.ir.module import Module
from support.compiling import compiled, explained, resolved
from support.executing import executed
from support.kernels import launch_of


def assert_same_bytes(launch, arch="sm90", **settings):
    """Gives the rewritten binary. The kernel must have changed something."""
    stock, rewritten = compiled(launch, arch), compiled(launch, arch, **settings)
    expected = executed(stock, launch, arch)
    assert rewritten.asm["ttir"] != stock.asm["ttir"]
    assert not np.array_equal(expected, executed(None, launch, arch))
    np.testing.assert_array_equal(executed(rewritten, launch, arch), expected)
    return rewritten


def on_gpu(launch, settings):
    """Copies of the launch's tensors, after it has run on them."""
    copies = {name: each.cuda() for name, each in launch.keywords.items() if isinstance(each, torch.Tensor)}
    call = resolved(replace(launch, keywords={**launch.keywords, **copies}), settings)
    Variant(call, current_gpu().target).run(call)
    return copies


def widths(launch, arch, **settings):
    """By argument, the bits of its narrowest access."""
    accesses = sorted(explained(launch, arch, **settings).accesses, key=lambda each: -each.width_bits)
    return {each.argument: each.width_bits for each in accesses}


def kernel_of(head, lines):
    """Triton reads a kernel's source through `linecache`."""
    source = "\n    ".join([f"def {head}:", *lines]) + "\n"
    path, scope = f"<kernel {zlib.crc32(source.encode())}>", {"tl": tl, "__name__": __name__}
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    exec(compile(source, path, "exec"), scope)
    return triton.jit(scope[head.partition("(")[0]])


def shapes(binary, name):
    return [op.shape for op in Module(binary.asm["ttir"]).find(name)]


@triton.jit
def normalise_heads(X, Weights, Y, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + column
    x = tl.load(X + at).to(tl.float32)
    tl.store(Y + at, x / tl.sqrt(tl.sum(x * x) / WIDTH) * tl.load(Weights + column))


def heads_launch(rows=37, width=128, in_place=False, **options):
    x, weights = torch.randn(rows, width, dtype=torch.bfloat16), torch.randn(width, dtype=torch.bfloat16)
    return launch_of(normalise_heads, (rows,), x, weights, x if in_place else torch.zeros_like(x), width, **options)
