format: 1
kernel: causal_attention
source_hash: 2bd4e42add96dd5c
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      Q: bfloat16[16..256, 2048..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      K: bfloat16[16..256, 2048..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      V: bfloat16[16..256, 2048..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      Out: bfloat16[16..256, 2048..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      length: any int
      scale: any float
      DIM: 128
    grid: [16..256, 16..256, 1..8]
  constexprs:
    QUERIES: 128
    KEYS: 128
  knobs:
    num_warps: 4
    num_ctas: 1
    num_stages: 2
    tma: 'on'
    program_order: grouped_reversed
    warp_specialize: 'on'
  shipped:
    QUERIES: 64
    KEYS: 64
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 363.74
    best_us: 291.13
    speedup: 1.249
    interval: [1.246, 1.252]
    tolerance:
      Out: 0.0625
    sizes:
    - Q: [32, 4096, 128]
      K: [32, 4096, 128]
      V: [32, 4096, 128]
      Out: [32, 4096, 128]
      length: [4096]
