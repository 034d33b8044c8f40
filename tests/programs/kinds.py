"""Kernels that are defined, wrapped, launched and fed in many ways. On a GPU it checks its results."""

import collections
import enum
import importlib.util
import sys
import tempfile
import threading
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
N = 8192
Pair = collections.namedtuple("Pair", ["left", "right"])
x = torch.rand(N, device=DEVICE) + 1


def check(found, expected):
    if DEVICE == "cuda":
        torch.testing.assert_close(found.float(), expected.float())


def tiles(meta):
    return (triton.cdiv(N, meta["BLOCK"]),)


def make_scaler(factor):
    FACTOR = tl.constexpr(factor)

    @triton.jit
    def in_closure(X, Y):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(Y + at, tl.load(X + at) * FACTOR)

    return in_closure


for factor in (2, 3):
    make_scaler(factor)[(N // 256,)](x, y := torch.empty_like(x))
    check(y, factor * x)

GENERATED = """
import triton, triton.language as tl
def whole(arguments):
    return arguments["n"] % arguments["BLOCK"] == 0
@triton.heuristics({"WHOLE": whole})
@triton.jit
def generated(X, Y, n, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, -tl.load(X + at), (at < n) | WHOLE)
"""
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "made_now.py").write_text(GENERATED)
    spec = importlib.util.spec_from_file_location("made_now", Path(folder, "made_now.py"))
    module = sys.modules["made_now"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.generated[tiles](x, y, N, 512)
    check(y, -x)


@triton.jit
def from_threads(X, Y):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Y + at, tl.load(X + at) + 1)


outputs = [torch.empty_like(x) for _ in range(4)]
threads = [
    threading.Thread(target=lambda y: [from_threads[(N // 256,)](x, y) for _ in range(250)], args=(y,)) for y in outputs
]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
check(sum(outputs), 4 * (x + 1))


@triton.autotune([triton.Config({"BLOCK": block}) for block in (256, 512)], key=[])
@triton.jit
def in_backward(Grad, Out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, 2 * tl.load(Grad + at, at < n), at < n)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.n = len(value)
        return 2 * value

    @staticmethod
    def backward(ctx, grad):
        out = torch.empty_like(grad)
        in_backward[lambda meta: (triton.cdiv(ctx.n, meta["BLOCK"]),)](grad, out, ctx.n)
        return out


leaf = x.clone().requires_grad_()
Double.apply(leaf).backward(x)
check(leaf.grad, 2 * x)


class CountingAutotuner(triton.runtime.Autotuner):
    calls = 0

    def run(self, *args, **kwargs):
        self.calls += 1
        return super().run(*args, **kwargs)


@triton.jit
def two_tuners(X, Y, n, BLOCK: tl.constexpr, SIGN: tl.constexpr, IS_LONG: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, SIGN * tl.load(X + at) + IS_LONG, at < n)


for sign in (1, -1):
    configs = [triton.Config({"BLOCK": block, "SIGN": sign}) for block in (256, 1024)]
    tuner = CountingAutotuner(two_tuners, two_tuners.arg_names, configs, ["n"], None, None)
    triton.heuristics({"IS_LONG": lambda arguments: int(arguments["n"] > 100)})(tuner)[tiles](x, y, N)
    check(y, sign * x + 1)


class Mode(enum.Enum):
    PLAIN, DOUBLE = 1, 2


DOUBLE = tl.constexpr(Mode.DOUBLE)


@triton.jit
def squared(value):
    return value * value


@triton.jit
def odd_arguments(
    pair, nested, Bias, Y, DTYPE: tl.constexpr, NAME: tl.constexpr, FUNCTION: tl.constexpr, MODE: tl.constexpr
):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    value = tl.load(pair.left + 2 * at) + tl.load(pair.right + 2 * at) + tl.load(nested[0][0] + at) * nested[1]
    if Bias is not None:
        value += tl.load(Bias + at)
    if NAME == "apply":
        value = FUNCTION(value)
    if MODE == DOUBLE:
        value *= 2
    tl.store(Y + at, value.to(DTYPE))


half = torch.empty(N // 2, device=DEVICE, dtype=torch.float64)
odd_arguments[(N // 512,)](Pair(x[::2], x[1::2]), ((x,), 3), None, half, tl.float64, "apply", squared, Mode.DOUBLE)
check(half, 2 * (x[::2] + x[1::2] + 3 * x[: N // 2]) ** 2)


@triton.jit
def fp8(X, Raw, Y):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Y + at, (tl.load(X + at).to(tl.float32) + tl.load(Raw + at).to(tl.float32)).to(tl.float8e5))


small = x.to(torch.float8_e5m2)
fp8[(N // 256,)](small, triton.reinterpret(small.view(torch.int8).clone(), tl.float8e5), y8 := torch.empty_like(small))
check(y8, 2 * small.float())


@triton.jit
def described(source, Y):
    target = tl.make_tensor_descriptor(Y, [128, 64], [64, 1], [16, 64])
    target.store([tl.program_id(0) * 16, 0], source.load([tl.program_id(0) * 16, 0]) + 5)


triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))
described[(8,)](TensorDescriptor.from_tensor(x.view(128, 64), [16, 64]), y)
check(y, x + 5)


@triton.jit
def through_addresses(Table, Y):
    at = tl.arange(0, 256)
    tl.store(Y + at, tl.load(tl.load(Table).to(tl.pointer_type(tl.float32)) + at))


through_addresses[(1,)](torch.tensor([x.data_ptr()], device=DEVICE), y)
check(y[:256], x[:256])
print("all ran")
