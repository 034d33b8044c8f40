"""Kernels of many kinds, each with a float64 reference. A case's `ragged` sizes fit no tile and no vector."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.launch.call import Launch
from support import kernels, serving
from support.kernels import launch_of

CASES = {}


@dataclass
class Case:
    launch: Launch
    output: torch.Tensor
    expected: torch.Tensor
    # As a share of the expected values' typical size plus the element's own.
    tolerance: float = 1e-4

    def error(self):
        """1 is the most that a right result may have."""
        expected = self.expected.double()
        error = (self.output.double() - expected).abs() / (expected.abs() + expected.abs().mean())
        return float(error.nan_to_num(float("inf")).max()) / self.tolerance


def case(make):
    CASES[make.__name__] = make
    return make


def make_case(name, device="cpu", shape="even", seed=0):
    """`shape` is even (whole tiles), masked (multiples of 16), or ragged or odd (neither)."""
    torch.manual_seed(seed)
    with torch.device(device):
        return CASES[name](lambda size: size - {"even": 0, "masked": 16, "ragged": 13, "odd": 5}[shape])


def blank(*shape, dtype=torch.float32):
    return torch.full(shape, float("nan"), dtype=dtype)


def halves(*shape):
    return torch.randn(shape, dtype=torch.float16)


@case
def elementwise(size):
    x = halves(size(8192))
    y = blank(len(x), dtype=x.dtype)
    return Case(launch_of(kernels.scale, (4,), x, y, len(x), 2.0, 2048), y, x.double() * 2)


@triton.jit
def softmax_in_place(X, width, BLOCK: tl.constexpr):
    X += tl.program_id(0) * width
    total = 0.0
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.exp(tl.load(X + at, at < width, -float("inf"))))
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(X + at, tl.exp(tl.load(X + at, at < width)) / total, at < width)


@case
def two_passes(size):
    x = torch.randn(19, size(5120))
    return Case(launch_of(softmax_in_place, (19,), x, x.shape[1], 1024), x, x.double().softmax(1))


@triton.jit
def sum_columns(X, Weights, Out, rows, width, run):
    column = tl.program_id(0) * 64 + tl.arange(0, 64)
    first = tl.program_id(1) * run
    total = tl.zeros((32, 64), tl.float32)
    # The last programs start past the end, so their loop's bounds are the wrong way round.
    for start in range(first, tl.minimum(first + run, rows), 32):
        row = start + tl.arange(0, 32)
        inside = (row < rows)[:, None] & (column < width)[None, :]
        x = tl.load(X + row[:, None] * width + column[None, :], inside, 0.0)
        total += x * tl.load(Weights + row, row < rows, 0.0)[:, None]
    tl.atomic_add(Out + column, tl.sum(total, 0), column < width)


@case
def reduction(size):
    x, weights, out = halves(size(704), size(192)), torch.randn(size(704)), torch.zeros(size(192))
    return Case(launch_of(sum_columns, (3, 8), x, weights, out, *x.shape, 160), out, weights.double() @ x.double())


@triton.jit
def running_sum(X, Y, width):
    start = (tl.program_id(0) * 4 + tl.arange(0, 4))[:, None] * width
    carried = tl.zeros((4,), tl.float32)
    for done in range(0, width, 256):
        column = done + tl.arange(0, 256)[None, :]
        x = tl.load(X + start + column, column < width, 0.0).to(tl.float32)
        tl.store(Y + start + column, tl.cumsum(x, 1) + carried[:, None], column < width)
        carried += tl.sum(x, 1)


@case
def scan(size):
    x, y = halves(20, size(1280)), blank(20, size(1280))
    return Case(launch_of(running_sum, (5,), x, y, x.shape[1]), y, x.double().cumsum(1))


@triton.jit
def sum_rows(X, Out, width):
    row, total = tl.program_id(0) * 8 + tl.arange(0, 8), tl.zeros((8,), tl.float32)
    for done in range(0, width, 256):
        column = done + tl.arange(0, 256)[None, :]
        total += tl.sum(tl.load(X + row[:, None] * width + column, column < width, 0.0), 1)
    tl.store(Out + row, total)


@case
def row_sums(size):
    x, out = torch.randn(24, size(1280)), blank(24)
    return Case(launch_of(sum_rows, (3,), x, out, x.shape[1]), out, x.double().sum(1))


@triton.jit
def add_into_bins(Bins, X, Totals, n):
    for start in range(tl.program_id(0) * 512, n, tl.num_programs(0) * 512):
        at = start + tl.arange(0, 512)
        tl.atomic_add(Totals + tl.load(Bins + at, at < n, 0), tl.load(X + at, at < n), at < n)


@case
def atomics(size):
    bins, x, totals = torch.randint(37, (size(8192),)), torch.randn(size(8192)), torch.zeros(37)
    expected = totals.double().index_add(0, bins, x.double())
    return Case(launch_of(add_into_bins, (3,), bins, x, totals, len(x)), totals, expected)


@triton.jit
def pick_rows(Table, Picks, Out, n, width):
    row, column = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, 128)[None, :]
    picked = tl.load(Picks + row, row < n, 0)[:, None]
    inside = (row < n)[:, None] & (column < width)
    tl.store(Out + row[:, None] * width + column, tl.load(Table + picked * width + column, inside), inside)


@case
def gather(size):
    table, picks = halves(50, size(128)), torch.randint(50, (size(96),), dtype=torch.int32)
    out = blank(size(96), size(128), dtype=table.dtype)
    return Case(launch_of(pick_rows, (6,), table, picks, out, *out.shape), out, table[picks])


@triton.jit
def transpose_tiles(X, Y, m, n):
    row, column = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    inside = (row < m)[:, None] & (column < n)[None, :]
    x = tl.load(X + row[:, None] * n + column[None, :], inside)
    tl.store(Y + column[:, None] * m + row[None, :], x.T, inside.T)


@case
def transpose(size):
    x, y = torch.randn(size(192), size(320)), blank(size(320), size(192))
    return Case(launch_of(transpose_tiles, (3, 5), x, y, *x.shape), y, x.T)


@triton.jit
def tile_product(A, B, row, column, m, n, k, first, last, STEP: tl.constexpr):
    total = tl.zeros((row.shape[0], column.shape[1]), tl.float32)
    for done in range(first, last, STEP):
        inner = done + tl.arange(0, STEP)
        a = tl.load(A + row * k + inner[None, :], (row < m) & (inner < k)[None, :], 0.0)
        b = tl.load(B + inner[:, None] * n + column, (column < n) & (inner < k)[:, None], 0.0)
        total = tl.dot(a, b, total)
    return total


@triton.jit
def linear(A, B, Bias, C, m, n, k, TILE: tl.constexpr):
    row = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    column = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tile_product(A, B, row, column, m, n, k, 0, k, 64) + tl.load(Bias + column, column < n)
    tl.store(C + row * n + column, tl.where(total > 0, total, total / 8), (row < m) & (column < n))


def linear_case(size, tile, convert=lambda x: x, tolerance=2e-3):
    a, b, bias = convert(halves(size(256), size(320))), convert(halves(size(320), size(384))), torch.randn(size(384))
    c = blank(size(256), size(384), dtype=torch.float16)
    expected = torch.nn.functional.leaky_relu(a.double() @ b.double() + bias, 1 / 8)
    launch = launch_of(linear, (256 // tile, 384 // tile), a, b, bias, c, *c.shape, len(b), tile)
    return Case(launch, c, expected, tolerance)


@case
def matmul(size):
    return linear_case(size, 128)


@case
def small_matmul(size):
    return linear_case(size, 32)


@case
def fp8(size):
    # Hopper keeps fewer bits of an fp8 dot's sum.
    return linear_case(size, 64, lambda x: x.to(torch.float8_e5m2), 1e-2)


@triton.jit
def split_product(A, B, C, m, n, k):
    row = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    column = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    first = tl.program_id(2) * 192
    total = tile_product(A, B, row, column, m, n, k, first, tl.minimum(first + 192, k), 32)
    tl.atomic_add(C + row * n + column, total * 0.5, (row < m) & (column < n), sem="relaxed")


@case
def split_matmul(size):
    a, b, c = halves(size(128), size(448)), halves(size(448), size(192)), torch.zeros(size(128), size(192))
    return Case(launch_of(split_product, (2, 3, 4), a, b, c, *c.shape, len(b)), c, a.double() @ b.double() / 2)


@triton.jit
def persistent_product(A, B, C, m, n, k):
    for tile in range(tl.program_id(0), tl.cdiv(m, 64) * tl.cdiv(n, 64), tl.num_programs(0)):
        row = (tile // tl.cdiv(n, 64) * 64 + tl.arange(0, 64))[:, None]
        column = (tile % tl.cdiv(n, 64) * 64 + tl.arange(0, 64))[None, :]
        total = tile_product(A, B, row, column, m, n, k, 0, k, 32)
        tl.store(C + row * n + column, total, (row < m) & (column < n))


@case
def nested_loops(size):
    a, b, c = halves(size(256), size(160)), halves(size(160), size(192)), blank(size(256), size(192))
    return Case(launch_of(persistent_product, (5,), a, b, c, *c.shape, len(b)), c, a.double() @ b.double())


@triton.jit
def attend(Q, K, V, Out, n):
    row, feature = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)[None, :]
    q = tl.load(Q + row[:, None] * 64 + feature, (row < n)[:, None], 0.0)
    total, weight = tl.zeros((64, 64), tl.float32), tl.zeros((64,), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * 64, 32):
        key = start + tl.arange(0, 32)
        k = tl.load(K + key[:, None] * 64 + feature, (key < n)[:, None], 0.0)
        scores = tl.where(key[None, :] <= row[:, None], tl.exp(tl.dot(q, k.T) / 8), 0.0)
        weight += tl.sum(scores, 1)
        total = tl.dot(scores.to(tl.float16), tl.load(V + key[:, None] * 64 + feature, (key < n)[:, None], 0.0), total)
    tl.store(Out + row[:, None] * 64 + feature, total / weight[:, None], (row < n)[:, None])


@case
def attention(size):
    q, k, v, out = *halves(3, size(320), 64), blank(size(320), 64, dtype=torch.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(*(x.double()[None] for x in (q, k, v)), is_causal=True)
    return Case(launch_of(attend, (5,), q, k, v, out, len(q)), out, expected[0], 1e-2)


@case
def routed_matmul(size):
    m, n, k = size(320), size(192), size(160)
    x, weights, y = halves(m, k), halves(4, n, k), torch.ones(m, n, dtype=torch.float16)
    # The weights are a view, so expert -1 is there too.
    experts, rows = torch.tensor([2, 99, -1, 100, 0], dtype=torch.int32), x.double().split(64)
    products = [each @ weights[expert].double().T for each, expert in zip(rows, (3, 0, 0, 0, 1), strict=True)]
    expected = torch.cat([products[0], products[1] * 0, products[2], products[3] * 0 + 1, products[4]])
    launch = launch_of(serving.routed_product, (5, 3), x, weights[1:], experts, y, m, n, k, n * k, "where", 64)
    return Case(launch, y, expected, 2e-3)


@case
def sequences(size):
    spans = [(0, 5), (7, 7), (9, size(128)), (140, 130), (150, 182)]
    x, y = blank(200, size(64), dtype=torch.float16), torch.zeros(200, size(64))
    expected = y.double()
    for start, end in spans:
        x[start:end] = halves(*x[start:end].shape)
        own = x[start:end].double()
        expected[start:end][:32] = own[:32] @ own.T @ own / 16
    launch = launch_of(serving.mix_sequences, (5,), x, torch.tensor(spans, dtype=torch.int32), y, size(64), "relative")
    return Case(launch, y, expected, 2e-2)


@triton.jit
def attend_to_pages(Q, K, V, Pages, Starts, Lengths, Out, sequences):
    block, low, high = tl.program_id(0), 0, sequences
    while high - low > 1:
        middle = (low + high) // 2
        if tl.load(Starts + middle) // 16 + middle <= block:
            low = middle
        else:
            high = middle
    start, length = tl.load(Starts + low), tl.load(Lengths + low)
    count, first = tl.load(Starts + low + 1) - start, (block - start // 16 - low) * 16
    if first >= count:
        return
    row, feature = first + tl.arange(0, 16), tl.arange(0, 64)[None, :]
    at, seen = (start + row)[:, None] * 64 + feature, tl.minimum(length - count + first + 16, length)
    q = tl.load(Q + at, (row < count)[:, None], 0.0)
    total, weight = tl.zeros((16, 64), tl.float32), tl.zeros((16,), tl.float32)
    for done in range(0, seen, 32):
        key = done + tl.arange(0, 32)
        slots = (tl.load(Pages + low * 32 + key // 16) * 16 + key % 16)[:, None] * 64 + feature
        k = tl.load(K + slots, (key < seen)[:, None], 0.0)
        scores = tl.where(key[None, :] <= (length - count + row)[:, None], tl.exp(tl.dot(q, k.T) / 8), 0.0)
        weight += tl.sum(scores, 1)
        total = tl.dot(scores.to(tl.float16), tl.load(V + slots, (key < seen)[:, None], 0.0), total)
    tl.store(Out + at, total / weight[:, None], (row < count)[:, None])


@case
def paged_attention(size):
    spans = [(size(160), size(288)), (1, 70), (0, 5), (1, 1), (size(96), size(96))]
    starts = torch.tensor([0, *(count for count, _ in spans)]).cumsum(0).int()
    pages, lengths = torch.randperm(160).view(5, 32).int(), torch.tensor([length for _, length in spans]).int()
    q, k, v = halves(int(starts[-1]), 64), *blank(2, 160 * 16, 64, dtype=torch.float16)
    out, expected = blank(*q.shape, dtype=q.dtype), []
    for own, queries, (count, length) in zip(pages, q.split([count for count, _ in spans]), spans, strict=True):
        slots = (own[:, None] * 16 + torch.arange(16)).flatten()[:length]
        k[slots], v[slots] = halves(2, length, 64)
        hidden = torch.ones(count, length).triu(length - count + 1).bool()
        scores = (queries.double() @ k[slots].double().T / 8).masked_fill(hidden, -float("inf"))
        expected.append(scores.softmax(1) @ v[slots].double())
    launch = launch_of(attend_to_pages, (len(q) // 16 + 5,), q, k, v, pages, starts, lengths, out, 5)
    return Case(launch, out, torch.cat(expected), 1e-2)


@triton.jit
def sum_segments(X, Ends, Out):
    start, end = tl.load(Ends + tl.program_id(0)), tl.load(Ends + tl.program_id(0) + 1)
    total = tl.zeros((256,), tl.float32)
    while start < end:
        at = start + tl.arange(0, 256)
        total += tl.load(X + at, at < end, 0.0)
        start += 256
    tl.store(Out + tl.program_id(0), tl.sum(total))


@case
def while_loop(size):
    ends = [0, size(256), size(256), size(2048), size(4096)]
    x, out = torch.randn(ends[-1]), blank(4)
    expected = torch.stack([part.sum() for part in x.double().tensor_split(ends[1:-1])])
    return Case(launch_of(sum_segments, (4,), x, torch.tensor(ends, dtype=torch.int32), out), out, expected)


@triton.jit
def described_product(A, B, C, k):
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for done in range(0, k, 64):
        total = tl.dot(A.load([row, done]), B.load([column, done]).T, total)
    C.store([row, column], total.to(tl.float16))


@case
def descriptors(size):
    # A descriptor's rows must be 16-byte aligned.
    k, n = size(320) // 8 * 8, size(384) // 8 * 8
    a, b, c = halves(size(256), k), halves(n, k), blank(size(256), n, dtype=torch.float16)
    described = [TensorDescriptor.from_tensor(x, [128, 128 if x is c else 64]) for x in (a, b, c)]
    return Case(launch_of(described_product, (2, 3), *described, k), c, a.double() @ b.double().T, 2e-3)


@triton.jit
def self_described_product(A, B, C, m, n, k):
    a = tl.make_tensor_descriptor(A, [m, k], [k, 1], [128, 64])
    b = tl.make_tensor_descriptor(B, [n, k], [k, 1], [128, 64])
    c = tl.make_tensor_descriptor(C, [m, n], [n, 1], [128, 128])
    described_product(a, b, c, k)


@case
def own_descriptors(size):
    k, n = size(320) // 8 * 8, size(384) // 8 * 8
    a, b, c = halves(size(256), k), halves(n, k), blank(size(256), n, dtype=torch.float16)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=c.device))
    return Case(launch_of(self_described_product, (2, 3), a, b, c, *c.shape, k), c, a.double() @ b.double().T, 2e-3)


@triton.jit(noinline=True)
def square_block(X, Y, start, n):
    at = start + tl.arange(0, 512)
    x = tl.load(X + at, at < n)
    tl.store(Y + at, x * x, at < n)


@triton.jit
def square_by_calls(X, Y, n):
    for start in range(tl.program_id(0) * 512, n, tl.num_programs(0) * 512):
        square_block(X, Y, start, n)


@case
def noinline(size):
    x, y = torch.randn(size(5120)), blank(size(5120))
    return Case(launch_of(square_by_calls, (3,), x, y, len(x)), y, x.double() ** 2)


@triton.jit
def accumulate_in_memory(X, Read, Written, width, rounds):
    column = tl.arange(0, 128)[None, :]
    at = (tl.program_id(0) * 16 + tl.arange(0, 16))[:, None] * width + column
    for _ in range(rounds):
        tl.store(Written + at, tl.load(Read + at, column < width) / 2 + tl.load(X + at, column < width), column < width)


@case
def read_back(size):
    """Right only while each thread reads the very elements that it wrote."""
    x, total = torch.randn(64, size(128)), torch.zeros(64, size(128))
    launch = launch_of(accumulate_in_memory, (4,), x, total, total, x.shape[1], 7)
    return Case(launch, total, x.double() * (2 - 2**-6))


@triton.jit
def upsample_flat(X, Gains, Y, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    channel, x, y, image = at % 16, at // 16 % 12, at // 192 % 10, at // 1920
    source = ((image * 5 + y // 2) * 6 + tl.minimum((x + 1) // 2, 5)) * 16 + channel
    tl.store(Y + at, tl.load(X + source, at < n) * tl.load(Gains + y, at < n), at < n)


@case
def flat_index(size):
    x, gains, y = torch.randn(3, 5, 6, 16), torch.randn(10), blank(size(5760))
    expected = (
        x.double()[:, torch.arange(10) // 2][:, :, (torch.arange(1, 13) // 2).clamp(max=5)] * gains[:, None, None]
    )
    return Case(launch_of(upsample_flat, (12,), x, gains, y, len(y)), y, expected.flatten()[: len(y)])


@triton.jit
def packed_product(X, Words, Out, n, k):
    token, column = tl.arange(0, 16)[:, None], (tl.program_id(0) * 32 + tl.arange(0, 32))[None, :]
    inner, total = tl.arange(0, 64), tl.zeros((16, 32), tl.float32)
    for done in range(0, k, 64):
        words = tl.load(Words + (done + inner[:, None]) // 8 * n + column, column < n, 0)
        levels = (words >> (inner[:, None] % 8 * 4)) & 15
        total = tl.dot(tl.load(X + token * k + done + inner[None, :]), (levels - 8).to(tl.float16), total)
    tl.store(Out + token * n + column, total, column < n)


@case
def packed_matmul(size):
    x, words, out = halves(16, 192), torch.randint(2**31, (24, size(96)), dtype=torch.int32), blank(16, size(96))
    levels = (words[:, None] >> torch.arange(0, 32, 4)[:, None]) & 15
    return Case(
        launch_of(packed_product, (3,), x, words, out, size(96), 192),
        out,
        x.double() @ (levels.flatten(0, 1) - 8.0).double(),
    )


@triton.jit
def tally_moments(X, Totals, rows, width):
    column = tl.arange(0, 1024)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(X + row * width + column, column < width, 0.0)
        totals = Totals + row % 2 * 3
        tl.atomic_add(totals, tl.sum(x))
        tl.atomic_add(totals + 1, tl.sum(x * x))
        tl.atomic_add(totals + 2, tl.max(x))


@case
def moments(size):
    # Small integers, so that half floats sum them exactly in any order.
    x, totals = (0.4 * halves(12, size(1024))).round(), torch.zeros(2, 3, dtype=torch.float16)
    by_row = torch.stack([x.double().sum(1), x.double().square().sum(1), x.double().amax(1)], 1)
    return Case(launch_of(tally_moments, (3,), x, totals, *x.shape), totals, by_row.view(6, 2, 3).sum(0))
