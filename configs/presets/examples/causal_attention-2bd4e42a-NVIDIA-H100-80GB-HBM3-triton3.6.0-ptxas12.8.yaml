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
    loop_stages.2: 2
    program_order: grouped_reversed
    vector_width.Out: 64
    warp_layout: lanes8
  shipped:
    QUERIES: 64
    KEYS: 64
    num_warps: 4
    num_ctas: 1
    num_stages: 3
  evidence:
    kind: measured
    baseline_us: 379.29
    best_us: 315.96
    speedup: 1.2
    interval: [1.199, 1.202]
    tolerance:
      Out: 0.0625
