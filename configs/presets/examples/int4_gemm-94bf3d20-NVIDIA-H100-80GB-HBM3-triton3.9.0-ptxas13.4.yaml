format: 1
kernel: int4_gemm
source_hash: 94bf3d20226a7c59
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      X: float16[7..128, 2048..8192] strides [any, any] in any storage
      Packed: int32[232..4096, 7168..28672 by 16] strides [any by 16, 1] in any storage
      Scales: float16[14..256, 7168..28672] strides [any, any] in any storage
      Out: float16[7..128, 7168..28672] strides [any, any] in any storage
      M: any int
      N: any int
      K: any int
      GROUP: 128
    grid: [101..1792, 1..8, 1..8]
  constexprs:
    TILE_N: 64
    TILE_K: 128
  knobs:
    num_warps: 4
    num_ctas: 1
    num_stages: 3
    split_k: 4
    index_split: 'on'
    int_unpack: 'on'
    register_level: 10
  shipped:
    TILE_N: 64
    TILE_K: 128
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 43.68
    best_us: 22.69
    speedup: 1.925
    interval: [1.922, 1.928]
    tolerance:
      Out: 0.00195
    sizes:
    - X: [16, 4096]
      Packed: [512, 14336]
      Scales: [32, 14336]
      Out: [16, 14336]
      M: [16]
      N: [14336]
      K: [4096]
