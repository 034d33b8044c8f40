format: 1
kernel: gemm
source_hash: 043c4b0da48bcbb5
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      Left: float16[1783..131072, 111..32768 by 16] strides [any by 16, 1] in any storage
      Right: float16[111..32768, 1783..65536 by 16] strides [any by 16, 1] in any storage
      Out: float16[1783..131072, 1783..65536 by 16] strides [any by 16, 1] in any storage
      M: any int
      N: any int
      K: any int
    grid: [13..1024, 6..256, 1..8]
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
    TILE_K: 32
    num_warps: 4
    num_ctas: 1
    num_stages: 4
  evidence:
    kind: measured
    baseline_us: 227.8
    best_us: 200.51
    speedup: 1.136
    interval: [1.131, 1.141]
    tolerance:
      Out: 0.00195
    launches: 3
    sizes:
    - Left: [8192, 256]
      Right: [256, 8192]
      Out: [8192, 8192]
      M: [8192]
      N: [8192]
      K: [256]
    - Left: [16384, 4096]
      Right: [4096, 4096]
      Out: [16384, 4096]
      M: [16384]
      N: [4096]
      K: [4096]
    - Left: [4096, 4096]
      Right: [4096, 4096]
      Out: [4096, 4096]
      M: [4096]
      N: [4096]
      K: [4096]
