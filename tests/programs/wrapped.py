"""Kernels under Triton's wrappers: a hook, a heuristic, pruning, a subclass, a callee and a global constant."""

import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
POWER = tl.constexpr(2)


@triton.jit
def raised(x):
    return x * x if POWER == 2 else x


class OwnAutotuner(Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


@triton.heuristics({"WHOLE": lambda args: args["n"] % args["CHUNK"] == 0})
@triton.jit
def energy(X, Sum, n, CHUNK: tl.constexpr, WHOLE: tl.constexpr):
    at = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    tl.atomic_add(Sum, tl.sum(raised(tl.load(X + at) if WHOLE else tl.load(X + at, at < n, 0.0))))


energy = OwnAutotuner(
    energy,
    energy.arg_names,
    [triton.Config({"CHUNK": chunk}, pre_hook=lambda args: args["Sum"].zero_()) for chunk in (16, 256, 4096)],
    ["n"],
    None,
    None,
    prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[1:]},
)


@triton.jit
def shift(X, Y, n, BACKWARDS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, at < n) + (-1 if BACKWARDS else 1), at < n)


n = 256 * 4001
x, total = torch.rand(n + 4096, device=DEVICE)[:n], torch.ones(1, device=DEVICE)
for _ in range(3):
    energy[lambda meta: (triton.cdiv(n, meta["CHUNK"]),)](x, total, n)
print("CHUNK", energy.best_config.kwargs["CHUNK"])
y = x + 1
shift[(triton.cdiv(n, 1024),)](x, y, n, False, 1024)
shift[lambda meta: (triton.cdiv(n - 1, meta["BLOCK"]),)](x[1:], y[1:], n - 1, False, BLOCK=64)
if DEVICE == "cuda":
    torch.testing.assert_close(total[0], x.square().sum(), rtol=1e-4, atol=0)
    assert torch.equal(y, x + 1)
