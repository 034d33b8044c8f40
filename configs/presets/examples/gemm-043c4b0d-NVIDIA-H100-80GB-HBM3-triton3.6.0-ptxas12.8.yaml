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
      Left: float16[8192, 256] strides [256, 1]
      Right: float16[256, 8192] strides [8192, 1]
      Out: float16[8192, 8192] strides [8192, 1]
      M: 8192
      N: 8192
      K: 256
    grid: [64, 32, 1]
  constexprs:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
  knobs:
    num_warps: 8
    num_ctas: 1
    num_stages: 4
    tma: 'on'
    tma.Out: 'off'
    persistent: 1
  shipped:
    TILE_M: 128
    TILE_N: 128
    TILE_K: 32
    num_warps: 4
    num_ctas: 1
    num_stages: 4
  evidence:
    kind: measured
    baseline_us: 101.0
    best_us: 82.54
    speedup: 1.224
    interval: [1.219, 1.226]
    tolerance:
      Out: 0.00195
- match:
    arguments:
      Left: float16[4096..16384, 4096] strides [4096, 1]
      Right: float16[4096, 4096] strides [4096, 1]
      Out: float16[4096..16384, 4096] strides [4096, 1]
      M: 4096..16384
      N: 4096
      K: 4096
    grid: [32..128, 16, 1]
  constexprs:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
  knobs:
    num_warps: 8
    num_ctas: 1
    num_stages: 3
    tma: 'on'
    program_order: grouped_reversed
    persistent: 1
  shipped:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
    num_warps: 8
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 227.44
    best_us: 201.07
    speedup: 1.131
    interval: [1.129, 1.132]
    tolerance:
      Out: 0.00195
    launches: 2
