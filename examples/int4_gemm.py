"""A few fp16 tokens times int4 weights, packed eight to an int32, with a scale for each 128. Arguments: M N K."""

import sys

import torch
import triton
import triton.language as tl

GROUP = 128
TILES = [(64, 128, 4, 3), (32, 128, 4, 4), (32, 128, 2, 4), (64, 64, 4, 4), (128, 64, 4, 3), (128, 128, 8, 3)]


@triton.autotune(
    [triton.Config({"TILE_N": n, "TILE_K": k}, warps, stages) for n, k, warps, stages in TILES], key=["M", "N", "K"]
)
@triton.jit
def int4_gemm(X, Packed, Scales, Out, M, N, K, GROUP: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    token = (tl.program_id(1) * 16 + tl.arange(0, 16))[:, None]
    column = (tl.program_id(0) * TILE_N + tl.arange(0, TILE_N))[None, :]
    inner = tl.arange(0, TILE_K)
    total = tl.zeros((16, TILE_N), tl.float32)
    for done in range(0, K, TILE_K):
        x = tl.load(X + token * K + done + inner[None, :], token < M, 0.0)
        words = tl.load(Packed + (done + inner[:, None]) // 8 * N + column)
        levels = (words >> (inner[:, None] % 8 * 4)) & 15
        weights = (levels - 8).to(tl.float16) * tl.load(Scales + done // GROUP * N + column)
        total = tl.dot(x, weights, total)
    tl.store(Out + token * N + column, total.to(tl.float16), token < M)


def multiply(x: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    (m, k), n = x.shape, packed.shape[1]
    assert n % 128 == 0 and k % GROUP == 0
    out = x.new_empty(m, n)
    int4_gemm[lambda meta: (n // meta["TILE_N"], triton.cdiv(m, 16))](x, packed, scales, out, m, n, k, GROUP)
    return out


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    m, n, k = map(int, sys.argv[1:] or (16, 14336, 4096))
    x = torch.randn(m, k, device=device, dtype=torch.float16)
    packed = torch.randint(-(2**31), 2**31, (k // 8, n), device=device, dtype=torch.int32)
    scales = torch.rand(k // GROUP, n, device=device, dtype=torch.float16) / 64
    product = multiply(x, packed, scales)
    if device == "cuda":
        levels = (packed[:, None] >> torch.arange(0, 32, 4, device=device)[:, None]) & 15
        weights = (levels.view(k, n) - 8).half() * scales.repeat_interleave(GROUP, 0)
        torch.testing.assert_close(product, x @ weights, rtol=1e-2, atol=2e-2)
        print("int4_gemm agrees with torch")
