format: 1
kernel: _group_norm_forward_kernel
source_hash: 69b1d3a71ce14cfb
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      Y_ptr: bfloat16[32, 32, 32768] strides [1048576, 32768, 1]
      Y_row_stride: 1048576
      Y_col_stride: 32768
      X_ptr: bfloat16[32, 32, 32768] strides [1048576, 32768, 1]
      X_row_stride: 1048576
      X_col_stride: 32768
      Mean_ptr: bfloat16[32, 32] strides [32, 1]
      Mean_row_stride: 32
      Mean_col_stride: 1
      RSTD_ptr: bfloat16[32, 32] strides [32, 1]
      RSTD_row_stride: 32
      RSTD_col_stride: 1
      W_ptr: bfloat16[256] strides [1]
      B_ptr: bfloat16[256] strides [1]
      hidden_size: 32768
      channels_per_group: 8
      eps: any float
      BLOCK_SIZE: 32768
    grid: [32, 32, 1]
  knobs:
    specialize: 'on'
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 1124.3
    best_us: 52.94
    speedup: 21.236
    interval: [21.208, 21.266]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.0156
      RSTD_ptr: 0.0156
