"""Kernels that are each slow in one known way, and what following the diagnosis's advice makes of them.

python benchmarks/slow_kernels.py NAME ... [cured]     # launches them, as a program to point lowtune at
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from lowtune.launch.call import Launch

COUNT = 2**25


@triton.jit
def scale(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, at < n) * 2, at < n)


@triton.jit
def scale_in_parts(X, Y, n, PART: tl.constexpr, BLOCK: tl.constexpr):
    for done in range(0, PART, BLOCK):
        at = tl.program_id(0) * PART + done + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(X + at, at < n) * 2, at < n)


@triton.jit
def normalise(X, W, Y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x, w = tl.load(X + at), tl.load(W + at)
    tl.store(Y + at, (x - tl.sum(x * w) * w) * tl.sum(x * x))


@triton.jit
def transpose(X, Y, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    tl.store(Y + column * n + row, tl.load(X + row * n + column))


@triton.jit
def copy_rows(X, Y, pitch, WIDTH: tl.constexpr):
    at = tl.program_id(0) * pitch + tl.arange(0, WIDTH)
    tl.store(Y + at, tl.load(X + at))


@triton.jit
def add_position(X, Y, a, b, c, d, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    position = at % a + at // a % b + at // a // b % c + at // a // b // c % d
    tl.store(Y + at, tl.load(X + at) + position.to(tl.float16))


@triton.jit
def powers(X, Y, IS_FAST: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.abs(tl.load(X + at).to(tl.float32)) + 1
    y = libdevice.fast_powf(x, 1.3) if IS_FAST else libdevice.pow(x, 1.3)
    tl.store(Y + at, y.to(tl.float16))


@triton.jit
def column_sums(X, Sums, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    column, total = tl.arange(0, WIDTH), tl.zeros((WIDTH,), tl.float32)
    for row in range(ROWS):
        total += tl.load(X + (tl.program_id(0) * ROWS + row) * WIDTH + column)
    tl.atomic_add(Sums + column, total)


@triton.jit
def power_sums(X, Sums, n, IS_DEFERRED: tl.constexpr, BLOCK: tl.constexpr):
    total, tile = 0.0, tl.zeros((BLOCK,), tl.float32)
    for done in range(0, n, BLOCK):
        x = tl.load(X + tl.program_id(0) * n + done + tl.arange(0, BLOCK)).to(tl.float32)
        power = x
        for _ in tl.static_range(8):
            power *= x
            if IS_DEFERRED:
                tile += power
            else:
                total += tl.sum(power)
    tl.store(Sums + tl.program_id(0), tl.sum(tile) if IS_DEFERRED else total)


@triton.jit
def moments(X, Out, n, IS_MERGED: tl.constexpr, BLOCK: tl.constexpr):
    row = X + tl.program_id(0) * n + tl.arange(0, BLOCK)
    first, second = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for done in range(0, n, BLOCK):
        x = tl.load(row + done)
        first += x
        if IS_MERGED:
            second += x * x
    if not IS_MERGED:
        for done in range(0, n, BLOCK):
            x = tl.load(row + done)
            second += x * x
    tl.store(Out + tl.program_id(0), tl.sum(second) - tl.sum(first))


@triton.jit
def matmul(A, B, C, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inner, total = tl.arange(0, DEPTH), tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, k, DEPTH):
        a = tl.load(A + row * k + done + inner[None, :])
        total = tl.dot(a, tl.load(B + (done + inner[:, None]) * n + column), total)
    tl.store(C + row * n + column, total.to(tl.float16))


@dataclass(frozen=True)
class Slow:
    cause: str
    # Words of the advice, and the keywords by which following them changes the launch.
    advice: str
    cure: Mapping[str, Any]
    kernel: Any
    grid: Callable[[Mapping[str, Any]], tuple[int, ...]]
    # A tuple stands for a tensor: its type, then its shape.
    keywords: Mapping[str, Any]
    # Knobs that make it slow, where no source does. The cure takes them back.
    knobs: Mapping[str, Any] = field(default_factory=dict)

    def launch(self, device: str, is_cured: bool = False) -> Launch:
        def value(each: Any) -> Any:
            if not isinstance(each, tuple):
                return each
            tensor = torch.empty(each[1:], dtype=each[0], device=device)
            # With no GPU nothing runs, and untouched memory costs nothing.
            return tensor if device == "cpu" else tensor.copy_(torch.randn(each[1:], device=device))

        keywords = {name: value(each) for name, each in self.keywords.items()}
        cure = {name: each for name, each in self.cure.items() if is_cured and name not in self.settings(True)}
        return Launch(self.kernel, (), keywords | cure, self.grid)

    def settings(self, is_cured: bool = False) -> dict[str, Any]:
        """Those that only lowtune can apply."""
        own = (*self.kernel.arg_names, "num_warps", "num_stages")
        return {name: each for name, each in (self.cure if is_cured else self.knobs).items() if name not in own}


def _flat(dtype: torch.dtype, count: int = COUNT) -> dict[str, Any]:
    return {"X": (dtype, count), "Y": (dtype, count)}


def _matmul(m: int, n: int, k: int, tile: tuple[int, int, int], **options: int) -> tuple[Any, ...]:
    tensors = {"A": (torch.float16, m, k), "B": (torch.float16, k, n), "C": (torch.float16, m, n)}
    keywords = tensors | {"n": n, "k": k} | dict(zip(("ROWS", "COLUMNS", "DEPTH"), tile, strict=True)) | options
    return matmul, lambda meta: (m // meta["ROWS"], n // meta["COLUMNS"]), keywords


def _blocks(name: str) -> Callable[[Mapping[str, Any]], tuple[int]]:
    return lambda meta: (COUNT // meta[name],)


HALF, FLOAT = torch.float16, torch.float32
SLOW = {
    "few_programs": Slow(
        "too few programs",
        "PART=1048576,524288,262144",
        {"PART": 262144},
        scale_in_parts,
        _blocks("PART"),
        _flat(HALF) | {"n": COUNT, "PART": COUNT // 16, "BLOCK": 4096},
    ),
    "last_wave": Slow(
        "partial last wave",
        "Tune with `--space COLUMNS=128",
        {"COLUMNS": 128},
        *_matmul(17 * 128, 2048, 8192, (128, 256, 64), num_warps=8),
    ),
    "small_programs": Slow(
        "too little work in a program",
        "program_fusion=8",
        {"program_fusion": 8},
        scale,
        _blocks("BLOCK"),
        _flat(HALF) | {"n": COUNT, "BLOCK": 128},
    ),
    "spills": Slow(
        "register spills",
        "num_warps=2,4,8",
        {"num_warps": 8},
        normalise,
        _blocks("WIDTH"),
        _flat(FLOAT) | {"W": (FLOAT, COUNT), "WIDTH": 8192, "num_warps": 1},
    ),
    "occupancy": Slow(
        "low occupancy",
        "num_stages=",
        {"num_stages": 3},
        *_matmul(4096, 4096, 4096, (64, 64, 64), num_warps=2, num_stages=12),
    ),
    "latency": Slow(
        "load latency",
        "loop_stages=3,4",
        {"loop_stages": 4},
        scale_in_parts,
        _blocks("PART"),
        _flat(HALF) | {"n": COUNT, "PART": COUNT // 512, "BLOCK": 256},
    ),
    "scattered": Slow(
        "scattered accesses",
        "stride of 1",
        {"ROWS": 64, "COLUMNS": 64},
        transpose,
        lambda meta: (8192 // meta["ROWS"], 8192 // meta["COLUMNS"]),
        _flat(HALF, 8192**2) | {"n": 8192, "ROWS": 1, "COLUMNS": 2048},
    ),
    "narrow": Slow(
        "narrow accesses",
        "multiples of 16",
        {"pitch": 4112},
        copy_rows,
        lambda _: (16384,),
        _flat(torch.int8, 16384 * 4112) | {"pitch": 4097, "WIDTH": 4096},
    ),
    "banks": Slow(
        "bank conflicts",
        "shared_swizzle",
        {"shared_swizzle": "auto"},
        *_matmul(2048, 2048, 2048, (32, 128, 64)),
        {"shared_swizzle": "none"},
    ),
    "divisions": Slow(
        "integer arithmetic",
        "specialize=on",
        {"specialize": "on"},
        add_position,
        _blocks("BLOCK"),
        _flat(HALF) | {"a": 7, "b": 13, "c": 29, "d": 31, "BLOCK": 1024},
    ),
    "powers": Slow(
        "special functions",
        "`fast_` functions",
        {"IS_FAST": True},
        powers,
        _blocks("BLOCK"),
        _flat(HALF) | {"IS_FAST": False, "BLOCK": 1024},
    ),
    "atomics": Slow(
        "atomics",
        "sum within a program first",
        {"ROWS": 32},
        column_sums,
        lambda meta: (COUNT // 1024 // meta["ROWS"],),
        {"X": (FLOAT, COUNT), "Sums": (FLOAT, 1024), "WIDTH": 1024, "ROWS": 1},
    ),
    "reductions": Slow(
        "reductions",
        "reduce it once afterwards",
        {"IS_DEFERRED": True},
        power_sums,
        lambda _: (4096,),
        {"X": (HALF, COUNT), "Sums": (FLOAT, 4096), "n": 8192, "IS_DEFERRED": False, "BLOCK": 1024},
    ),
    "two_passes": Slow(
        "repeated reads",
        "merge the passes",
        {"IS_MERGED": True},
        moments,
        lambda _: (1024,),
        {"X": (FLOAT, 2 * COUNT), "Out": (FLOAT, 1024), "n": 65536, "IS_MERGED": False, "BLOCK": 2048},
    ),
}

if __name__ == "__main__":
    for slow in (SLOW[word] for word in sys.argv[1:] if word != "cured"):
        launch = slow.launch("cuda" if torch.cuda.is_available() else "cpu", "cured" in sys.argv[1:])
        launch.kernel[launch.grid](**launch.keywords)
