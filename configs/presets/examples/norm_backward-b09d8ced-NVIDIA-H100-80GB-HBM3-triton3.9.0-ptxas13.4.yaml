format: 1
kernel: norm_backward
source_hash: b09d8ced1e3c5a8c
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      X: bfloat16[1024..65536, 2048..8192 by 16] strides [any by 16, 1] in any storage
      Gain: bfloat16[2048..8192] strides [any] in any storage
      InverseRms: float32[1024..65536] strides [any] in any storage
      GradOut: bfloat16[1024..65536, 2048..8192 by 16] strides [any by 16, 1] in any storage
      GradX: bfloat16[1024..65536, 2048..8192 by 16] strides [any by 16, 1] in any storage
      GradGainParts: float32[16..1056, 2048..8192] strides [any, any] in any storage
      rows: any int
      width: any int
      run: any int
      BLOCK: 4096
    options:
      num_warps: 8
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
    vector_width.GradOut: 64
  evidence:
    kind: measured
    baseline_us: 98.96
    best_us: 72.94
    speedup: 1.357
    interval: [1.355, 1.358]
    tolerance:
      GradX: 0.0156
      GradGainParts: 0.000122
    sizes:
    - X: [8192, 4096]
      Gain: [4096]
      InverseRms: [8192]
      GradOut: [8192, 4096]
      GradX: [8192, 4096]
      GradGainParts: [132, 4096]
      rows: [8192]
      width: [4096]
      run: [63]
