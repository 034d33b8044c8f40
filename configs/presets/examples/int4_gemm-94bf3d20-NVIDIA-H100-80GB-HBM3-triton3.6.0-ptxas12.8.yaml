format: 1
kernel: int4_gemm
source_hash: 94bf3d20226a7c59
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      X: float16[16, 4096] strides [4096, 1]
      Packed: int32[512, 14336] strides [14336, 1]
      Scales: float16[32, 14336] strides [14336, 1]
      Out: float16[16, 14336] strides [14336, 1]
      M: 16
      N: 14336
      K: 4096
      GROUP: 128
    grid: [224, 1, 1]
  constexprs:
    TILE_N: 64
    TILE_K: 128
  knobs:
    num_warps: 4
    num_ctas: 1
    num_stages: 3
    specialize: 'on'
  shipped:
    TILE_N: 64
    TILE_K: 128
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 44.1
    best_us: 41.58
    speedup: 1.061
    interval: [1.06, 1.061]
    tolerance:
      Out: 0.00195
