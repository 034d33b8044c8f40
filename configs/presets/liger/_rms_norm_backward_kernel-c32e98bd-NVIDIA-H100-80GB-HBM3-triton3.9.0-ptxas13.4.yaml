format: 1
kernel: _rms_norm_backward_kernel
source_hash: c32e98bd7b8819a1
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      dY_ptr: bfloat16[4096..65536, 2048..8192 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[4096..65536, 2048..8192 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[4096..65536, 2048..8192 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[4096..65536] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 2048..8192] strides [any, any] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 98.64
    best_us: 98.64
    speedup: 1.0
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    sizes:
    - dY_ptr: [8192, 4096]
      dY_row_stride: [4096]
      dX_ptr: [8192, 4096]
      dX_row_stride: [4096]
      X_ptr: [8192, 4096]
      X_row_stride: [4096]
      W_ptr: [4096]
      RSTD_ptr: [8192]
      dW_ptr: [132, 4096]
      dW_row_stride: [4096]
      n_rows: [8192]
      n_cols: [4096]
      rows_per_program: [63]
- match:
    arguments:
      dY_ptr: bfloat16[1024..65536, 4096] strides [4096, 1] in any storage
      dY_row_stride: 4096
      dX_ptr: bfloat16[1024..65536, 4096] strides [4096, 1] in any storage
      dX_row_stride: 4096
      X_ptr: bfloat16[1024..65536, 4096] strides [4096, 1] in any storage
      X_row_stride: 4096
      X_dtype: bf16
      W_ptr: bfloat16[4096] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[1024..65536] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[16..1056, 4096] strides [4096, 1] in any storage
      dW_row_stride: 4096
      n_rows: any int
      n_cols: 4096
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 98.64
    best_us: 73.97
    speedup: 1.334
    interval: [1.332, 1.334]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    sizes:
    - dY_ptr: [8192, 4096]
      dX_ptr: [8192, 4096]
      X_ptr: [8192, 4096]
      RSTD_ptr: [8192]
      dW_ptr: [132, 4096]
      n_rows: [8192]
      rows_per_program: [63]
