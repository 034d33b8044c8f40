format: 1
kernel: _layer_norm_forward_kernel
source_hash: db4cdab1d975dcaa
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      Y_ptr: bfloat16[8192, 5120] strides [5120, 1]
      Y_row_stride: 5120
      X_ptr: bfloat16[8192, 5120] strides [5120, 1]
      X_row_stride: 5120
      W_ptr: bfloat16[5120] strides [1]
      W_row_stride: 1
      B_ptr: bfloat16[5120] strides [1]
      B_row_stride: 1
      Mean_ptr: float32[8192] strides [1]
      Mean_row_stride: 1
      RSTD_ptr: float32[8192] strides [1]
      RSTD_row_stride: 1
      n_cols: 5120
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [8192, 1, 1]
  knobs:
    specialize: 'on'
    num_warps: 8
  evidence:
    kind: measured
    baseline_us: 76.36
    best_us: 58.54
    speedup: 1.305
    interval: [1.303, 1.305]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
