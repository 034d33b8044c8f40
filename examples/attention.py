"""Causal attention's forward pass in bf16, with a running softmax. Arguments: HEADS LENGTH, a multiple of 128."""

import sys

import torch
import triton
import triton.language as tl

TILES = [(128, 64, 8, 3), (128, 128, 8, 3), (128, 128, 8, 2), (64, 64, 4, 3), (128, 64, 4, 3)]
LOG2_E = 1.4426950408889634


@triton.jit
def attend(state, queries, K, V, rows, first, last, scale, KEYS: tl.constexpr, DIM: tl.constexpr, MASK: tl.constexpr):
    weighted, total, peak = state
    for start in range(first, last, KEYS):
        positions = tl.multiple_of(start, KEYS) + tl.arange(0, KEYS)
        offsets = positions[:, None] * DIM + tl.arange(0, DIM)[None, :]
        scores = tl.dot(queries, tl.load(K + offsets).T) * scale
        if MASK:
            scores = tl.where(positions[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        weighted = tl.dot(weights.to(tl.bfloat16), tl.load(V + offsets), weighted * shrink[:, None])
        peak = new_peak
    return weighted, total, peak


@triton.autotune(
    [triton.Config({"QUERIES": queries, "KEYS": keys}, warps, stages) for queries, keys, warps, stages in TILES],
    key=["length"],
)
@triton.jit
def causal_attention(Q, K, V, Out, length, scale, DIM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    tl.static_assert(KEYS <= QUERIES)
    head = tl.program_id(1).to(tl.int64) * length * DIM
    diagonal = tl.program_id(0) * QUERIES
    rows = diagonal + tl.arange(0, QUERIES)
    offsets = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(Q + head + offsets)
    zeros = tl.zeros((QUERIES,), tl.float32)
    state = tl.zeros((QUERIES, DIM), tl.float32), zeros, zeros - float("inf")
    state = attend(state, queries, K + head, V + head, rows, 0, diagonal, scale, KEYS, DIM, False)
    state = attend(state, queries, K + head, V + head, rows, diagonal, diagonal + QUERIES, scale, KEYS, DIM, True)
    tl.store(Out + head + offsets, (state[0] / state[1][:, None]).to(tl.bfloat16))


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    heads, length, dim = q.shape
    assert length % 128 == 0
    out = torch.empty_like(q)
    causal_attention[lambda meta: (length // meta["QUERIES"], heads)](q, k, v, out, length, LOG2_E / dim**0.5, dim)
    return out


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    heads, length = map(int, sys.argv[1:] or (32, 4096))
    q, k, v = (torch.randn(heads, length, 128, device=device, dtype=torch.bfloat16) for _ in range(3))
    result = attention(q, k, v)
    if device == "cuda":
        expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)
        torch.testing.assert_close(result, expected[0], rtol=2e-2, atol=2e-2)
        print("attention agrees with torch")
