format: 1
kernel: _layer_norm_backward_kernel
source_hash: b7a8c7abcb055e1d
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      X_ptr: bfloat16[8192, 5120] strides [5120, 1]
      stride_x: 5120
      W_ptr: bfloat16[5120] strides [1]
      Mean_ptr: float32[8192] strides [1]
      stride_mean: 1
      RSTD_ptr: float32[8192] strides [1]
      stride_rstd: 1
      DX_ptr: bfloat16[8192, 5120] strides [5120, 1]
      stride_dx: 5120
      DW_ptr: float32[132, 5120] strides [5120, 1]
      stride_dw: 5120
      DB_ptr: float32[132, 5120] strides [5120, 1]
      stride_db: 5120
      DY_ptr: bfloat16[8192, 5120] strides [5120, 1]
      stride_dy: 5120
      n_rows: 8192
      n_cols: 5120
      rows_per_program: 63
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [132, 1, 1]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 124.14
    best_us: 94.11
    speedup: 1.319
    interval: [1.318, 1.32]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
