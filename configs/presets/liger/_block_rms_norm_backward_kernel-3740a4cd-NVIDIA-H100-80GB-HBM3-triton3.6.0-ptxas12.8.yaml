format: 1
kernel: _block_rms_norm_backward_kernel
source_hash: 3740a4cd9b1e8d76
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      dY_ptr: bfloat16[262144, 128] strides [128, 1]
      dY_row_stride: 128
      dX_ptr: bfloat16[262144, 128] strides [128, 1]
      dX_row_stride: 128
      X_ptr: bfloat16[262144, 128] strides [128, 1]
      X_row_stride: 128
      X_dtype: bf16
      W_ptr: bfloat16[128] strides [1]
      W_row_stride: 1
      RSTD_ptr: float32[262144] strides [1]
      RSTD_row_stride: 1
      dW_ptr: float32[132, 128] strides [128, 1]
      dW_row_stride: 128
      n_rows: 262144
      n_cols: 128
      offset: any float
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 128
      BLOCK_ROW: 16
      COMPUTE_DW: true
    options:
      num_warps: 4
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [132, 1, 1]
  knobs:
    loop_stages: 6
    specialize: 'on'
    maxnreg: 255
    warp_layout: columns
  evidence:
    kind: measured
    baseline_us: 197.56
    best_us: 72.16
    speedup: 2.738
    interval: [2.737, 2.74]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[16384..2097152, 64..256 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[16384..2097152, 64..256 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[16384..2097152, 64..256 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[64..256] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[16384..2097152] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 64..256] strides [any, any] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 128
      BLOCK_ROW: 16
      COMPUTE_DW: true
    options:
      num_warps: 4
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 28.24
    best_us: 28.24
    speedup: 1.0
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[4096..2097152, 128] strides [128, 1] in any storage
      dY_row_stride: 128
      dX_ptr: bfloat16[4096..2097152, 128] strides [128, 1] in any storage
      dX_row_stride: 128
      X_ptr: bfloat16[4096..2097152, 128] strides [128, 1] in any storage
      X_row_stride: 128
      X_dtype: bf16
      W_ptr: bfloat16[128] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[4096..2097152] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[16..1056, 128] strides [128, 1] in any storage
      dW_row_stride: 128
      n_rows: any int
      n_cols: 128
      offset: any float
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 128
      BLOCK_ROW: 16
      COMPUTE_DW: true
    options:
      num_warps: 4
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 3
    warp_layout: columns
  evidence:
    kind: measured
    baseline_us: 28.27
    best_us: 14.68
    speedup: 1.925
    interval: [1.924, 1.928]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
