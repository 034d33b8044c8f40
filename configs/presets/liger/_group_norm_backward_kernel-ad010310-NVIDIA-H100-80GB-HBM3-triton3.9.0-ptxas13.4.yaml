format: 1
kernel: _group_norm_backward_kernel
source_hash: ad010310985e0a40
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      X_ptr: bfloat16[16..256, 128..2048, 2048..8192 by 16] strides [any by 16, any by 16, 1] in any storage
      X_row_stride: any int
      X_col_stride: any int
      W_ptr: bfloat16[128..2048] strides [any] in any storage
      Mean_ptr: bfloat16[16..256, 16..64] strides [any, any] in any storage
      Mean_ptr_row_stride: any int
      Mean_ptr_col_stride: any int
      RSTD_ptr: bfloat16[16..256, 16..64] strides [any, any] in any storage
      DX_ptr: bfloat16[16..256, 16..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      DW_ptr: bfloat16[128..2048] strides [any] in any storage
      DB_ptr: bfloat16[128..2048] strides [any] in any storage
      UPSTREAM_ptr: bfloat16[16..256, 16..256, 16384..65536 by 16] strides [any by 16, any by 16, 1] in any storage
      hidden_size: 4096
      channels_per_group: 8
      BLOCK_SIZE: 4096
      dtype: bf16
    grid: [16..256, 16..256, 1..8]
  evidence:
    kind: measured
    baseline_us: 158.01
    best_us: 158.01
    speedup: 1.0
    tolerance:
      DX_ptr: 0.0625
      DW_ptr: 0.139
      DB_ptr: 0.119
    sizes:
    - X_ptr: [32, 256, 4096]
      X_row_stride: [1048576]
      X_col_stride: [4096]
      W_ptr: [256]
      Mean_ptr: [32, 32]
      Mean_ptr_row_stride: [32]
      RSTD_ptr: [32, 32]
      DX_ptr: [32, 32, 32768]
      DW_ptr: [256]
      DB_ptr: [256]
      UPSTREAM_ptr: [32, 32, 32768]
- match:
    arguments:
      X_ptr: bfloat16[4..256, 32..2048, 4096] strides [any by 16, 4096, 1] in any storage
      X_row_stride: any int
      X_col_stride: 4096
      W_ptr: bfloat16[32..2048] strides [1] in any storage
      Mean_ptr: bfloat16[4..256, 32] strides [32, 1] in any storage
      Mean_ptr_row_stride: 32
      Mean_ptr_col_stride: any int
      RSTD_ptr: bfloat16[4..256, 32] strides [32, 1] in any storage
      DX_ptr: bfloat16[4..256, 4..256, 32768] strides [any by 16, 32768, 1] in any storage
      DW_ptr: bfloat16[32..2048] strides [1] in any storage
      DB_ptr: bfloat16[32..2048] strides [1] in any storage
      UPSTREAM_ptr: bfloat16[4..256, 4..256, 32768] strides [any by 16, 32768, 1] in any storage
      hidden_size: 4096
      channels_per_group: 8
      BLOCK_SIZE: 4096
      dtype: bf16
    grid: [4..256, 4..256, 1..8]
  knobs:
    loop_stages: 5
    loop_stages.2: 8
    atomic_order: relaxed
    reduction_merge: 'on'
    program_order: grouped32_reversed
    load_cache: two_pass
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 158.3
    best_us: 108.24
    speedup: 1.462
    interval: [1.462, 1.464]
    tolerance:
      DX_ptr: 0.0625
      DW_ptr: 0.139
      DB_ptr: 0.119
    sizes:
    - X_ptr: [32, 256, 4096]
      X_row_stride: [1048576]
      W_ptr: [256]
      Mean_ptr: [32, 32]
      RSTD_ptr: [32, 32]
      DX_ptr: [32, 32, 32768]
      DW_ptr: [256]
      DB_ptr: [256]
      UPSTREAM_ptr: [32, 32, 32768]
- match:
    arguments:
      X_ptr: bfloat16[32, 256, 4096] strides [1048576, 4096, 1]
      X_row_stride: 1048576
      X_col_stride: 4096
      W_ptr: bfloat16[256] strides [1]
      Mean_ptr: bfloat16[32, 32] strides [32, 1]
      Mean_ptr_row_stride: 32
      Mean_ptr_col_stride: 1
      RSTD_ptr: bfloat16[32, 32] strides [32, 1]
      DX_ptr: bfloat16[32, 32, 32768] strides [1048576, 32768, 1]
      DW_ptr: bfloat16[256] strides [1]
      DB_ptr: bfloat16[256] strides [1]
      UPSTREAM_ptr: bfloat16[32, 32, 32768] strides [1048576, 32768, 1]
      hidden_size: 4096
      channels_per_group: 8
      BLOCK_SIZE: 4096
      dtype: bf16
    grid: [32, 32, 1]
  knobs:
    loop_stages: 5
    loop_stages.2: 8
    atomic_order: relaxed
    atomic_pairs: 'on'
    reduction_merge: 'on'
    program_order: grouped32_reversed
    load_cache: two_pass
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 158.38
    best_us: 84.07
    speedup: 1.884
    interval: [1.882, 1.885]
    tolerance:
      DX_ptr: 0.0625
      DW_ptr: 0.139
      DB_ptr: 0.119
