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
      Y_ptr: bfloat16[4..256, 4..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      Y_row_stride: any int
      Y_col_stride: any int
      X_ptr: bfloat16[4..256, 4..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      X_row_stride: any int
      X_col_stride: any int
      Mean_ptr: bfloat16[4..256, 16..64] strides [any, any] in any storage
      Mean_row_stride: any int
      Mean_col_stride: any int
      RSTD_ptr: bfloat16[4..256, 16..64] strides [any, any] in any storage
      RSTD_row_stride: any int
      RSTD_col_stride: any int
      W_ptr: bfloat16[32..2048] strides [any] in any storage
      B_ptr: bfloat16[32..2048] strides [any] in any storage
      hidden_size: any int
      channels_per_group: any int
      eps: any float
      BLOCK_SIZE: 32768
    grid: [4..256, 4..256, 1..8]
  knobs:
    num_warps: 8
    program_order: grouped32
    load_cache: l1_evict_last
  evidence:
    kind: measured
    baseline_us: 1341.31
    best_us: 90.92
    speedup: 14.752
    interval: [14.696, 14.829]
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
    num_warps: 16
    persistent: 2
  evidence:
    kind: measured
    baseline_us: 1341.31
    best_us: 54.15
    speedup: 24.771
    interval: [24.463, 24.936]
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
- match:
    arguments:
      Y_ptr: bfloat16[4..256, 4..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      Y_row_stride: any int
      Y_col_stride: any int
      X_ptr: bfloat16[4..256, 4..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      X_row_stride: any int
      X_col_stride: any int
      Mean_ptr: bfloat16[4..256, 16..64] strides [any, any] in any storage
      Mean_row_stride: any int
      Mean_col_stride: any int
      RSTD_ptr: bfloat16[4..256, 16..64] strides [any, any] in any storage
      RSTD_row_stride: any int
      RSTD_col_stride: any int
      W_ptr: bfloat16[32..2048] strides [any] in any storage
      B_ptr: bfloat16[32..2048] strides [any] in any storage
      hidden_size: any int
      channels_per_group: any int
      eps: any float
      BLOCK_SIZE: 32768
    grid: [4..256, 4..256, 1..8]
  constexprs:
    BLOCK_SIZE: 8192
  proved: [BLOCK_SIZE]
  knobs:
    num_warps: 16
    program_order: grouped32
    persistent: 2
    load_cache: l1_evict_last
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 1341.31
    best_us: 76.58
    speedup: 17.514
    interval: [17.407, 17.638]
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
  constexprs:
    BLOCK_SIZE: 16384
  proved: [BLOCK_SIZE]
  knobs:
    specialize: 'on'
    num_warps: 8
    program_order: grouped32
    load_cache: l1_evict_last
  evidence:
    kind: measured
    baseline_us: 1341.31
    best_us: 48.71
    speedup: 27.536
    interval: [27.353, 27.895]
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
