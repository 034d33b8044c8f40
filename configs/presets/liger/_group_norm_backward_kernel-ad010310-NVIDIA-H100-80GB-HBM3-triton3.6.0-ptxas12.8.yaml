format: 1
kernel: _group_norm_backward_kernel
source_hash: ad010310985e0a40
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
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
    atomic_order: relaxed
    atomic_pairs: 'on'
    reduction_merge: 'on'
    num_warps: 16
    load_cache: two_pass
    store_cache: no_allocate
    loop_unroll: 2
  evidence:
    kind: measured
    baseline_us: 159.75
    best_us: 80.16
    speedup: 1.993
    interval: [1.991, 1.995]
    tolerance:
      DX_ptr: 0.0625
      DW_ptr: 0.103
      DB_ptr: 0.113
