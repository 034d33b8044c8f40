format: 1
kernel: double
source_hash: b2e03e6ba4c9925a
gpu: null
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      X: float32[99] strides [1] unaligned
      Y: float32[99] strides [1]
      n: 99
      BLOCK: 128
    grid: [1, 1, 1]
  knobs:
    specialize: 'on'
  evidence:
    kind: estimated
    score: 0.977
- match:
    arguments:
      X: float32[99] strides [1] unaligned
      Y: float32[99] strides [1]
      n: 99
      BLOCK: 128
    grid: [1, 1, 1]
  evidence:
    kind: estimated
    score: 1.0
- match:
    arguments:
      X: float32[99] strides [1] unaligned
      Y: float32[99] strides [1]
      n: 99
      BLOCK: 128
    grid: [1, 1, 1]
  knobs:
    num_warps: 2
  evidence:
    kind: estimated
    score: 1.193
