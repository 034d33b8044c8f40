"""Kernels whose result does not depend on a tile, and kernels that only look so."""

from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton import cdiv

from lowtune.launch.call import Launch
from lowtune.launch.tiles import claim_of
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.tiling.proof import prove, stock_site
from lowtune.lowering.triton_compat.compiling import specialize


def verdict(launch, arch="sm90", **changes):
    """Why the changes are not proved at this launch, or None."""
    authors = {name: launch.keywords[name] for name in changes}
    try:
        return claim_of(launch, changes, authors).refusal(prove(site(launch, arch), site(launch, arch, **changes)))
    except KnobRefused as refusal:
        return str(refusal)


_sites = {}


def site(launch, arch="sm90", **changes):
    """As in a range, it knows no size."""
    call, target = launch.resolve(changes, frozenset(launch.keywords)), TARGETS[arch]
    kernel = specialize(call.kernel, target, (), call.keywords)
    if (key := repr((kernel, arch, call.facts.places))) not in _sites:
        _sites[key] = stock_site(kernel, target, call.facts, {})
    return _sites[key]


def runnable(launch, **changes):
    """A binary and its launch for `executed`, which reads only the TTIR."""
    binary = SimpleNamespace(asm={"ttir": str(site(launch, **changes).module)})
    return binary, Launch(launch.kernel, launch.layers, {**launch.keywords, **changes}, launch.grid)


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def flat(kernel, n, grid=None, room=0, **keywords):
    """`room` is for kernels that would otherwise leave their tensors."""
    given = {"X": whole(n + room), "Y": whole(n + room) + 9, "n": n, "B": 32} | keywords
    return Launch(kernel, (), given, grid or (lambda meta: (cdiv(n, meta["B"]),)))


def rows(kernel, n, **keywords):
    return Launch(kernel, (), {"X": whole(3, n), "Y": whole(3, n) + 9, "n": n, "B": 32} | keywords, (3,))


def matrices(kernel, m, n, k, dtype=torch.float16, **keywords):
    def grid(meta):
        down, across = cdiv(m, meta["BM"]), cdiv(n, meta["BN"])
        return (down * across,) if "GROUP" in meta else (down, across)

    tensors = {"A": whole(m, k, dtype=dtype), "W": whole(k, n, dtype=dtype), "C": whole(m, n)}
    return Launch(kernel, (), tensors | {"M": m, "N": n, "K": k, "BM": 32, "BN": 32, "BK": 32} | keywords, grid)


@triton.jit
def indices(B: tl.constexpr):
    return tl.program_id(0) * B + tl.arange(0, B)


@triton.jit
def scale(X, Y, n, B: tl.constexpr):
    at = indices(B)
    tl.store(Y + at, 3 * tl.load(X + at, at < n), at < n)


@triton.jit
def unmasked(X, Y, n, B: tl.constexpr):
    start = tl.multiple_of(tl.program_id(0).to(tl.int64) * B, B)
    tl.store(Y + start + tl.arange(0, B), tl.load(X + start + tl.arange(0, B)) + 1)


@triton.jit
def dropout_in_place(X, Y, n, B: tl.constexpr):
    at = indices(B)
    tl.store(X + at, tl.where(tl.rand(n, at) > 0.5, tl.load(X + at, at < n), 0.0), at < n)


@triton.jit
def noise(X, Y, n, seed, B: tl.constexpr):
    at = indices(B)
    tl.store(Y + at, tl.rand(seed, at), at < n)


@triton.jit
def count_values(X, Y, n, B: tl.constexpr):
    at = indices(B)
    tl.atomic_add(Y + tl.load(X + at, at < n).to(tl.int32) + 4, 1.0, at < n)


@triton.jit
def centre(X, Y, n, B: tl.constexpr):
    row = tl.program_id(0) * n
    sums = tl.zeros([B], tl.float32)
    peak = -float("inf")
    for start in range(0, n, B):
        at = start + tl.arange(0, B)
        x = tl.load(X + row + at, at < n, 0.0)
        sums += x * x
        peak = tl.maximum(peak, tl.max(tl.where(at < n, x - 7, -float("inf"))))
    total = tl.sum(sums) + peak
    for start in range(0, n, B):
        at = start + tl.arange(0, B)
        tl.store(Y + row + at, tl.load(X + row + at, at < n) - total, at < n)


@triton.jit
def loaded_length(X, Y, n, B: tl.constexpr):
    row = X + tl.program_id(0) * n
    length = n - 8 + tl.load(row).to(tl.int32)
    total = 0.0
    for step in range(tl.cdiv(length, B)):
        total += tl.sum(tl.load(row + tl.arange(0, B), tl.arange(0, B) < length - step * B, 0.0))
        row += B
    tl.store(Y + tl.program_id(0), total)


@triton.jit
def shares(X, Y, n, B: tl.constexpr):
    share = (n - 1) // tl.num_programs(0) + 1
    first = tl.program_id(0) * share
    end = tl.minimum(first + share, n)
    for start in range(first, end, B):
        at = start + tl.arange(0, B)
        tl.store(Y + at, tl.load(X + at, at < end), at < end)


@triton.jit
def row_sums(X, Y, n, B: tl.constexpr):
    row = indices(B)[:, None]
    x = tl.load(X + row * 4 + tl.arange(0, 4)[None, :], row < n // 4, 0.0)
    tl.store(Y + indices(B), tl.sum(tl.cumsum(x, 1), 1), indices(B) < n // 4)


@triton.jit
def iterated(X, Y, n, B: tl.constexpr, SQUARES: tl.constexpr):
    at, value = indices(B), n + 1
    for _ in tl.static_range(32):
        value = value * value if SQUARES else (value + n // value) // 2
    tl.store(Y + at, (at + value).to(tl.float32), at < n)


@triton.jit
def matmul(A, W, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    column = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        a = tl.load(A + row * K + k[None, :], (row < M) & (k[None, :] < K), 0.0)
        w = tl.load(W + k[:, None] * N + column, (k[:, None] < K) & (column < N), 0.0)
        total += tl.dot(a, w)
    tl.store(C + row * N + column, total, (row < M) & (column < N))


@triton.jit
def grouped(
    A, W, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, CUT: tl.constexpr
):
    """Without CUT, the last group's programs run past the last row of tiles, and miss others."""
    per_group = GROUP * tl.cdiv(N, BN)
    first = tl.program_id(0) // per_group * GROUP
    size = tl.minimum(tl.cdiv(M, BM) - first, GROUP) if CUT else GROUP
    down, across = first + tl.program_id(0) % per_group % size, tl.program_id(0) % per_group // size
    tl.assume(down >= 0)
    row, column, k = down * BM + tl.arange(0, BM), across * BN + tl.arange(0, BN), tl.arange(0, BK)
    a = A + ((row % M)[:, None] * K + k[None, :])
    w = W + (k[:, None] * N + (column % N)[None, :])
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        left = K - step * BK
        total = tl.dot(tl.load(a, k[None, :] < left, 0.0), tl.load(w, k[:, None] < left, 0.0), total)
        a += BK
        w += BK * N
    tl.store(C + row[:, None] * N + column[None, :], total, (row[:, None] < M) & (column[None, :] < N))


@triton.jit
def program_trap(X, Y, n, B: tl.constexpr, TRAP: tl.constexpr):
    lane, at = tl.arange(0, B), indices(B)
    inside = at < n
    x = tl.load(X + at, inside, 0.0)
    if TRAP == "a scale for each program":
        x *= tl.load(X + tl.program_id(0))
    if TRAP == "a table by block":
        x *= tl.load(X + at // B, inside)
    if TRAP == "a table by lane":
        x *= tl.load(X + lane)
    if TRAP == "a lane from the index":
        x += at % B
    if TRAP == "the length as a factor":
        x *= B * 1.0
    if TRAP == "the number of programs":
        x /= tl.num_programs(0)
    if TRAP == "a random stream for each program":
        x += tl.rand(tl.program_id(0), lane)
    if TRAP == "the tile's maximum":
        x -= tl.max(x - at)
    if TRAP == "a scan":
        x = tl.cumsum(x)
    if TRAP == "a sum of ones":
        x += tl.sum(tl.full([B], 1.0, tl.float32))
    if TRAP == "pairs within a tile":
        x = tl.sum(x[:, None] * x[None, :], 1)
    if TRAP == "a reshape":
        x = tl.reshape(tl.trans(tl.reshape(x, [B // 2, 2])), [B])
    if TRAP == "a branch on the length":
        x = x + 1 if B > 32 else x + 2
    if TRAP == "a mask on lanes":
        inside &= lane < 20
    if TRAP == "a gap between tiles":
        at = tl.program_id(0) * 64 + lane
    if TRAP == "a wrapped offset":
        x += ((tl.program_id(0) * B * 2**26).to(tl.int64) + lane.to(tl.int64) * 2**26).to(tl.float32)
    if TRAP == "a partial sum for each program":
        tl.store(X + n + tl.program_id(0), tl.sum(x))
    elif TRAP == "a count of programs":
        tl.atomic_add(Y, 1.0)
    elif TRAP == "a neighbour's store":
        tl.store(X + at + 1, x, inside)
    elif TRAP == "no mask on the store":
        tl.store(Y + at, x)
    else:
        tl.store(Y + at, x, inside)


@triton.jit
def loop_trap(X, Y, n, B: tl.constexpr, TRAP: tl.constexpr):
    total, lanes = 0.0, tl.zeros([B], tl.float32)
    for start in range(0, 64 if TRAP == "a short loop" else n, B):
        at = start + tl.arange(0, B)
        x = tl.load(X + at, at < n, 1.0 if TRAP == "padding with ones" else 0.0)
        if TRAP == "a decay for each tile":
            total = total * 0.5 + tl.sum(x)
        elif TRAP == "a sum of maxima":
            total += tl.max(x)
        elif TRAP == "a square of each sum":
            total += tl.sum(x) * tl.sum(x)
        elif TRAP == "a count of iterations":
            total += 1.0
        elif TRAP == "the last tile's sum":
            total = tl.sum(x)
        elif TRAP == "padding that is shifted":
            total += tl.sum(x + 1)
        elif TRAP == "a running sum":
            total += tl.sum(x)
            tl.store(Y + 1 + at, x + total, at < n)
        elif TRAP == "a recurrence through memory":
            tl.store(X + at + 32, x + 1, at < n)
        elif TRAP == "a maximum of lanes" or TRAP == "a square of each lane":
            lanes += x
        else:
            total += tl.sum(x)
    if TRAP == "a maximum of lanes":
        total = tl.max(lanes)
    if TRAP == "a square of each lane":
        total = tl.sum(lanes * lanes)
    tl.store(Y + tl.program_id(0) * 0, total)


@triton.jit
def unsafe(X, Y, n, B: tl.constexpr, TRAP: tl.constexpr):
    """On the CPU these give the same at any length. On a GPU they need not."""
    at = indices(B)
    if TRAP == "hint":
        tl.store(Y + at, tl.load(X + tl.multiple_of(at % n, B)), at < n)
    if TRAP == "assume":
        tl.assume(n % B == 0)
        tl.store(Y + at, 1.0, at < n)
    if TRAP == "load":
        tl.store(Y + at, tl.load(X + at), at < n)
    if TRAP == "gather":
        tl.store(Y + at, tl.load(X + tl.load(X + at, at < n).to(tl.int32)), at < n)
    if TRAP == "exchange":
        tl.atomic_xchg(Y + at // 2, at.to(tl.float32), at < n)
    if TRAP == "barrier":
        tl.debug_barrier()
        tl.store(Y + at, 1.0, at < n)


@triton.jit
def unsafe_loop(X, Y, n, B: tl.constexpr, TRAP: tl.constexpr):
    lanes = tl.zeros([B], tl.float16)
    for start in range(0, n, B):
        at = start + tl.arange(0, B)
        x = tl.load(X + at, at < n, 0.0)
        if TRAP == "ring":
            tl.store(Y + at % 32, x, at < n)
        lanes += x.to(tl.float16)
    if TRAP == "half":
        tl.store(Y, tl.sum(lanes))
