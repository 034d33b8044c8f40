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
      Q: bfloat16[32, 4096, 128] strides [524288, 128, 1]
      K: bfloat16[32, 4096, 128] strides [524288, 128, 1]
      V: bfloat16[32, 4096, 128] strides [524288, 128, 1]
      Out: bfloat16[32, 4096, 128] strides [524288, 128, 1]
      length: 4096
      scale: any float
      DIM: 128
    grid: [64, 32, 1]
  constexprs:
    QUERIES: 64
    KEYS: 64
  knobs:
    num_warps: 4
    num_ctas: 1
    num_stages: 3
    tma: 'on'
    program_order: grouped_reversed
  shipped:
    QUERIES: 64
    KEYS: 64
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 373.04
    best_us: 300.84
    speedup: 1.24
    interval: [1.238, 1.242]
    tolerance:
      Out: 0.0625
