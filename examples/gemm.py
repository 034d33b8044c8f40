"""An fp16 matrix product with Triton's autotuner. Arguments: M N K."""

import sys

import torch
import triton
import triton.language as tl

TILES = [(128, 128, 64, 8, 3), (128, 256, 64, 8, 3), (128, 128, 32, 4, 4), (64, 128, 64, 4, 4), (64, 64, 64, 4, 3)]


@triton.autotune(
    [triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k}, warps, stages) for m, n, k, warps, stages in TILES],
    key=["M", "N", "K"],
)
@triton.jit
def gemm(Left, Right, Out, M, N, K, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    row = (tl.program_id(0) * TILE_M + tl.arange(0, TILE_M))[:, None]
    column = (tl.program_id(1) * TILE_N + tl.arange(0, TILE_N))[None, :]
    inner = tl.arange(0, TILE_K)
    left = Left + row * K + inner[None, :]
    right = Right + inner[:, None] * N + column
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for done in range(0, K, TILE_K):
        remains = inner < K - done
        left_tile = tl.load(left, (row < M) & remains[None, :], 0.0)
        right_tile = tl.load(right, remains[:, None] & (column < N), 0.0)
        total = tl.dot(left_tile, right_tile, total)
        left += TILE_K
        right += TILE_K * N
    tl.store(Out + row * N + column, total.to(tl.float16), (row < M) & (column < N))


def multiply(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    (m, k), n = left.shape, right.shape[1]
    out = left.new_empty(m, n)
    gemm[lambda meta: (triton.cdiv(m, meta["TILE_M"]), triton.cdiv(n, meta["TILE_N"]))](left, right, out, m, n, k)
    return out


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    m, n, k = map(int, sys.argv[1:] or (4096, 4096, 4096))
    left, right = (torch.randn(shape, device=device, dtype=torch.float16) for shape in ((m, k), (k, n)))
    product = multiply(left, right)
    if device == "cuda":
        torch.testing.assert_close(product, left @ right, rtol=1e-2, atol=1e-1)
        print("gemm agrees with torch")
