format: 1
kernel: _block_rms_norm_backward_kernel
source_hash: 3740a4cd9b1e8d76
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      dY_ptr: bfloat16[131072..2097152, 64..256 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[131072..2097152, 64..256 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[131072..2097152, 64..256 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[64..256] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[131072..2097152] strides [any] in any storage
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
    baseline_us: 224.42
    best_us: 224.42
    speedup: 1.0
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    sizes:
    - dY_ptr: [262144, 128]
      dY_row_stride: [128]
      dX_ptr: [262144, 128]
      dX_row_stride: [128]
      X_ptr: [262144, 128]
      X_row_stride: [128]
      W_ptr: [128]
      RSTD_ptr: [262144]
      dW_ptr: [132, 128]
      dW_row_stride: [128]
      n_rows: [262144]
      n_cols: [128]
- match:
    arguments:
      dY_ptr: bfloat16[32768..2097152, 128] strides [128, 1] in any storage
      dY_row_stride: 128
      dX_ptr: bfloat16[32768..2097152, 128] strides [128, 1] in any storage
      dX_row_stride: 128
      X_ptr: bfloat16[32768..2097152, 128] strides [128, 1] in any storage
      X_row_stride: 128
      X_dtype: bf16
      W_ptr: bfloat16[128] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[32768..2097152] strides [1] in any storage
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
    loop_stages: 6
    specialize: 'on'
    maxnreg: 255
    warp_layout: columns
  evidence:
    kind: measured
    baseline_us: 224.84
    best_us: 72.31
    speedup: 3.109
    interval: [3.106, 3.113]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    sizes:
    - dY_ptr: [262144, 128]
      dX_ptr: [262144, 128]
      X_ptr: [262144, 128]
      RSTD_ptr: [262144]
      dW_ptr: [132, 128]
      n_rows: [262144]
