format: 1
kernel: _group_norm_forward_kernel
source_hash: 69b1d3a71ce14cfb
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      Y_ptr: bfloat16[16..256, 16..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      Y_row_stride: any int
      Y_col_stride: any int
      X_ptr: bfloat16[16..256, 16..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      X_row_stride: any int
      X_col_stride: any int
      Mean_ptr: bfloat16[16..256, 16..64] strides [any, any] in any storage
      Mean_row_stride: any int
      Mean_col_stride: any int
      RSTD_ptr: bfloat16[16..256, 16..64] strides [any, any] in any storage
      RSTD_row_stride: any int
      RSTD_col_stride: any int
      W_ptr: bfloat16[128..2048] strides [any] in any storage
      B_ptr: bfloat16[128..2048] strides [any] in any storage
      hidden_size: any int
      channels_per_group: any int
      eps: any float
      BLOCK_SIZE: 32768
    grid: [16..256, 16..256, 1..8]
  evidence:
    kind: measured
    baseline_us: 1364.73
    best_us: 1364.73
    speedup: 1.0
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.0156
      RSTD_ptr: 0.0156
    sizes:
    - Y_ptr: [32, 32, 32768]
      Y_row_stride: [1048576]
      Y_col_stride: [32768]
      X_ptr: [32, 32, 32768]
      X_row_stride: [1048576]
      X_col_stride: [32768]
      Mean_ptr: [32, 32]
      Mean_row_stride: [32]
      RSTD_ptr: [32, 32]
      RSTD_row_stride: [32]
      W_ptr: [256]
      B_ptr: [256]
      hidden_size: [32768]
      channels_per_group: [8]
- match:
    arguments:
      Y_ptr: bfloat16[4..256, 4..256, 32768] strides [any by 16, 32768, 1] in any storage
      Y_row_stride: any int
      Y_col_stride: 32768
      X_ptr: bfloat16[4..256, 4..256, 32768] strides [any by 16, 32768, 1] in any storage
      X_row_stride: any int
      X_col_stride: 32768
      Mean_ptr: bfloat16[4..256, 32] strides [32, 1] in any storage
      Mean_row_stride: 32
      Mean_col_stride: any int
      RSTD_ptr: bfloat16[4..256, 32] strides [32, 1] in any storage
      RSTD_row_stride: 32
      RSTD_col_stride: any int
      W_ptr: bfloat16[32..2048] strides [1] in any storage
      B_ptr: bfloat16[32..2048] strides [1] in any storage
      hidden_size: 32768
      channels_per_group: any int
      eps: any float
      BLOCK_SIZE: 32768
    grid: [4..256, 4..256, 1..8]
  knobs:
    specialize: 'on'
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 1363.26
    best_us: 301.51
    speedup: 4.521
    interval: [4.511, 4.532]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.0156
      RSTD_ptr: 0.0156
    sizes:
    - Y_ptr: [32, 32, 32768]
      Y_row_stride: [1048576]
      X_ptr: [32, 32, 32768]
      X_row_stride: [1048576]
      Mean_ptr: [32, 32]
      RSTD_ptr: [32, 32]
      W_ptr: [256]
      B_ptr: [256]
      channels_per_group: [8]
- match:
    arguments:
      Y_ptr: bfloat16[4..256, 4..256, 32768] strides [any by 16, 32768, 1] in any storage
      Y_row_stride: any int
      Y_col_stride: 32768
      X_ptr: bfloat16[4..256, 4..256, 32768] strides [any by 16, 32768, 1] in any storage
      X_row_stride: any int
      X_col_stride: 32768
      Mean_ptr: bfloat16[4..256, 32] strides [32, 1] in any storage
      Mean_row_stride: any int
      Mean_col_stride: 1
      RSTD_ptr: bfloat16[4..256, 32] strides [32, 1] in any storage
      RSTD_row_stride: any int
      RSTD_col_stride: 1
      W_ptr: bfloat16[32..2048] strides [1] in any storage
      B_ptr: bfloat16[32..2048] strides [1] in any storage
      hidden_size: 32768
      channels_per_group: 8
      eps: any float
      BLOCK_SIZE: 32768
    grid: [4..256, 4..256, 1..8]
  knobs:
    specialize: 'on'
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 1363.26
    best_us: 67.13
    speedup: 20.309
    interval: [20.204, 20.347]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.0156
      RSTD_ptr: 0.0156
    sizes:
    - Y_ptr: [32, 32, 32768]
      Y_row_stride: [1048576]
      X_ptr: [32, 32, 32768]
      X_row_stride: [1048576]
      Mean_ptr: [32, 32]
      Mean_row_stride: [32]
      RSTD_ptr: [32, 32]
      RSTD_row_stride: [32]
      W_ptr: [256]
      B_ptr: [256]
