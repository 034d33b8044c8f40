format: 1
kernel: _layer_norm_forward_kernel
source_hash: db4cdab1d975dcaa
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      Y_ptr: bfloat16[4096..65536, 2560..10240 by 16] strides [any by 16, 1] in any storage
      Y_row_stride: any int
      X_ptr: bfloat16[4096..65536, 2560..10240 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[2560..10240] strides [any] in any storage
      B_row_stride: any int
      Mean_ptr: float32[4096..65536] strides [any] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[4096..65536] strides [any] in any storage
      RSTD_row_stride: any int
      n_cols: any int
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [4096..65536, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 76.08
    best_us: 76.08
    speedup: 1.0
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
    sizes:
    - Y_ptr: [8192, 5120]
      Y_row_stride: [5120]
      X_ptr: [8192, 5120]
      X_row_stride: [5120]
      W_ptr: [5120]
      B_ptr: [5120]
      Mean_ptr: [8192]
      RSTD_ptr: [8192]
      n_cols: [5120]
- match:
    arguments:
      Y_ptr: bfloat16[1024..65536, 5120] strides [5120, 1] in any storage
      Y_row_stride: 5120
      X_ptr: bfloat16[1024..65536, 5120] strides [5120, 1] in any storage
      X_row_stride: 5120
      W_ptr: bfloat16[5120] strides [1] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[5120] strides [1] in any storage
      B_row_stride: any int
      Mean_ptr: float32[1024..65536] strides [1] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[1024..65536] strides [1] in any storage
      RSTD_row_stride: any int
      n_cols: 5120
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [1024..65536, 1..8, 1..8]
  knobs:
    specialize: 'on'
    num_warps: 8
  evidence:
    kind: measured
    baseline_us: 76.16
    best_us: 58.26
    speedup: 1.307
    interval: [1.306, 1.309]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
    sizes:
    - Y_ptr: [8192, 5120]
      X_ptr: [8192, 5120]
      Mean_ptr: [8192]
      RSTD_ptr: [8192]
