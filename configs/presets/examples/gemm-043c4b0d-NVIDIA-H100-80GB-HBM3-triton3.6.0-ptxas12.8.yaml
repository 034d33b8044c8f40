format: 1
kernel: gemm
source_hash: 043c4b0da48bcbb5
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      Left: float16[4096, 4096] strides [4096, 1]
      Right: float16[4096, 4096] strides [4096, 1]
      Out: float16[4096, 4096] strides [4096, 1]
      M: 4096
      N: 4096
      K: 4096
    grid: [32, 16, 1]
  constexprs:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
  knobs:
    num_warps: 8
    num_ctas: 1
    num_stages: 3
    specialize: 'on'
    warp_layout.Out: lanes4
  shipped:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
    num_warps: 8
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 229.94
    best_us: 209.28
    speedup: 1.099
    interval: [1.096, 1.1]
    tolerance:
      Out: 0.00195
