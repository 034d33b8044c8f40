format: 1
kernel: causal_attention
source_hash: 2bd4e42add96dd5c
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      Q: bfloat16[4..256, 512..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      K: bfloat16[4..256, 512..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      V: bfloat16[4..256, 512..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      Out: bfloat16[4..256, 512..32768, 64..256 by 16] strides [any by 16, any by 16, 1] in any storage
      length: any int
      scale: any float
      DIM: 128
    grid: [4..256, 4..256, 1..8]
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
    register_level: 0
  shipped:
    QUERIES: 64
    KEYS: 64
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 361.69
    best_us: 274.26
    speedup: 1.319
    interval: [1.312, 1.341]
    tolerance:
      Out: 0.0625
