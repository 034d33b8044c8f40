"""One kernel at many lengths, also from a thread, in a graph and under torch.compile. It checks its results."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl

benchmarks, loaded = [], []


def bench(call, quantiles):
    benchmarks.append(call)
    return triton.testing.do_bench(call, 1, 1, quantiles=quantiles)


@triton.autotune([triton.Config({"ROWS": rows}) for rows in (2, 4)], key=["n"], do_bench=bench)
@triton.heuristics({"EVEN": lambda args: args["n"] % args["ROWS"] == 0})
@triton.jit
def centre(X, Y, n, width, ROWS: tl.constexpr, EVEN: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    at = rows * width + tl.arange(0, 1024)[None, :]
    x = tl.load(X + at, EVEN | (rows < n))
    tl.store(Y + at, x - tl.sum(x, 1, keep_dims=True) / width, EVEN | (rows < n))


@triton.jit
def double(X, Y):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(Y + at, 2 * tl.load(X + at))


def centred(x):
    y = torch.empty_like(x)
    centre[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x, y, len(x), 1024)
    return y


def doubled(x):
    y = torch.empty_like(x)
    double[(len(x),)](x, y)
    return y


def check(x, y):
    torch.testing.assert_close(y, x - x.mean(1, keepdim=True))


triton.knobs.runtime.kernel_load_end_hook.add(lambda *binary: loaded.append(binary))
whole = torch.randn(16384, 1024, device="cuda")
if sys.argv[1:] != ["many"]:
    for n in (8192, 12000, 16384):
        check(whole[:n], centred(whole[:n]))
    doubled(whole)
else:
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: check(whole[:n], centred(whole[:n])), range(8192, 9192)))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = centred(whole[:10001])
    whole.mul_(3), graph.replay(), check(whole[:10001], y)
    print(len(benchmarks), len(loaded))
    assert torch.equal(torch.compile(doubled, backend="aot_eager")(whole), 2 * whole)
