format: 1
kernel: _rms_norm_backward_kernel
source_hash: c32e98bd7b8819a1
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      dY_ptr: bfloat16[8192, 4096] strides [4096, 1]
      dY_row_stride: 4096
      dX_ptr: bfloat16[8192, 4096] strides [4096, 1]
      dX_row_stride: 4096
      X_ptr: bfloat16[8192, 4096] strides [4096, 1]
      X_row_stride: 4096
      X_dtype: bf16
      W_ptr: bfloat16[4096] strides [1]
      W_row_stride: 1
      RSTD_ptr: float32[8192] strides [1]
      RSTD_row_stride: 1
      dW_ptr: float32[132, 4096] strides [4096, 1]
      dW_row_stride: 4096
      n_rows: 8192
      n_cols: 4096
      offset: any float
      rows_per_program: 63
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [132, 1, 1]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 101.11
    best_us: 73.38
    speedup: 1.378
    interval: [1.376, 1.38]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
