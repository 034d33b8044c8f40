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
      X: float16[7..128, 2048..8192] strides [any, any] in any storage
      Packed: int32[227..4096, 7168..28672 by 16] strides [any by 16, 1] in any storage
      Scales: float16[14..256, 7168..28672] strides [any, any] in any storage
      Out: float16[7..128, 7168..28672] strides [any, any] in any storage
      M: any int
      N: any int
      K: any int
      GROUP: 128
    grid: [99..1792, 1..8, 1..8]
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
    warp_layout.X: lanes8
  shipped:
    TILE_N: 64
    TILE_K: 128
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 44.55
    best_us: 23.47
    speedup: 1.898
    interval: [1.889, 1.901]
    tolerance:
      Out: 0.00195
