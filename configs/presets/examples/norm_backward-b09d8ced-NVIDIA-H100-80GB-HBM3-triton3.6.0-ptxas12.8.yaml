format: 1
kernel: norm_backward
source_hash: b09d8ced1e3c5a8c
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      X: bfloat16[8192, 4096] strides [4096, 1]
      Gain: bfloat16[4096] strides [1]
      InverseRms: float32[8192] strides [1]
      GradOut: bfloat16[8192, 4096] strides [4096, 1]
      GradX: bfloat16[8192, 4096] strides [4096, 1]
      GradGainParts: float32[132, 4096] strides [4096, 1]
      rows: 8192
      width: 4096
      run: 63
      BLOCK: 4096
    options:
      num_warps: 8
    grid: [132, 1, 1]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 99.42
    best_us: 72.65
    speedup: 1.369
    interval: [1.368, 1.37]
    tolerance:
      GradX: 0.0156
      GradGainParts: 0.000122
