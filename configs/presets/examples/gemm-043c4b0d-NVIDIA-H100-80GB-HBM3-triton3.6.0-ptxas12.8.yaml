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
      Left: float16[3622..65536, 256] strides [256, 1] in any storage
      Right: float16[113..2048, 8192] strides [8192, 1] in any storage
      Out: float16[3622..65536, 8192] strides [8192, 1] in any storage
      M: 8192
      N: 8192
      K: 256
    grid: [28..512, 28..512, 1..8]
  constexprs:
    TILE_M: 128
    TILE_N: 128
    TILE_K: 64
  knobs:
    num_warps: 4
    num_ctas: 1
    num_stages: 5
    tma: 'on'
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
    baseline_us: 92.57
    best_us: 69.3
    speedup: 1.336
    interval: [1.302, 1.348]
    tolerance:
      Out: 0.00195
    sizes:
    - Left: [8192, 256]
      Right: [256, 8192]
      Out: [8192, 8192]
- match:
    arguments:
      Left: float16[2048..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      Right: float16[512..32768, 2048..8192 by 16] strides [any by 16, 1] in any storage
      Out: float16[2048..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      M: any int
      N: any int
      K: any int
    grid: [16..1024, 2..128, 1..8]
  constexprs:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
  knobs:
    num_warps: 4
    num_ctas: 1
    num_stages: 3
    tma: 'on'
    program_order: grouped
    persistent: 1
    warp_specialize: 'on'
  shipped:
    TILE_M: 128
    TILE_N: 128
    TILE_K: 64
    num_warps: 8
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 1061.64
    best_us: 848.42
    speedup: 1.251
    interval: [1.249, 1.26]
    tolerance:
      Out: 0.00195
    sizes:
    - Left: [16384, 4096]
      Right: [4096, 4096]
      Out: [16384, 4096]
      M: [16384]
      N: [4096]
      K: [4096]
- match:
    arguments:
      Left: float16[2048..8192, 2048..8192 by 16] strides [any by 16, 1] in any storage
      Right: float16[2048..32768, 2048..8192 by 16] strides [any by 16, 1] in any storage
      Out: float16[2048..32768, 2048..8192 by 16] strides [any by 16, 1] in any storage
      M: any int
      N: any int
      K: any int
    grid: [16..256, 8..128, 1..8]
  constexprs:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
  knobs:
    num_warps: 8
    num_ctas: 1
    num_stages: 3
    tma: 'on'
  shipped:
    TILE_M: 128
    TILE_N: 256
    TILE_K: 64
    num_warps: 8
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 214.89
    best_us: 194.06
    speedup: 1.107
    interval: [1.105, 1.109]
    tolerance:
      Out: 0.00195
    sizes:
    - Left: [4096, 4096]
      Right: [4096, 4096]
      Out: [4096, 4096]
      M: [4096]
      N: [4096]
      K: [4096]
