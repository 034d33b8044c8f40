format: 1
kernel: _layer_norm_forward_kernel
source_hash: db4cdab1d975dcaa
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      Y_ptr: bfloat16[8192, 5120] strides [5120, 1]
      Y_row_stride: 5120
      X_ptr: bfloat16[8192, 5120] strides [5120, 1]
      X_row_stride: 5120
      W_ptr: bfloat16[5120] strides [1]
      W_row_stride: 1
      B_ptr: bfloat16[5120] strides [1]
      B_row_stride: 1
      Mean_ptr: float32[8192] strides [1]
      Mean_row_stride: 1
      RSTD_ptr: float32[8192] strides [1]
      RSTD_row_stride: 1
      n_cols: 5120
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [8192, 1, 1]
  knobs:
    specialize: 'on'
    num_warps: 8
  evidence:
    kind: measured
    baseline_us: 76.36
    best_us: 58.54
    speedup: 1.305
    interval: [1.303, 1.305]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
- match:
    arguments:
      Y_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      Y_row_stride: any int
      X_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[2560..10240] strides [any] in any storage
      B_row_stride: any int
      Mean_ptr: float32[64..131072] strides [any] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      n_cols: any int
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [64..131072, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 3.53
    best_us: 3.53
    speedup: 1.0
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
- match:
    arguments:
      Y_ptr: bfloat16[577..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      Y_row_stride: any int
      X_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[2560..10240] strides [any] in any storage
      B_row_stride: any int
      Mean_ptr: float32[64..131072] strides [any] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      n_cols: any int
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [64..131072, 1..8, 1..8]
  knobs:
    num_warps: 8
  evidence:
    kind: measured
    baseline_us: 148.48
    best_us: 127.49
    speedup: 1.165
    interval: [1.162, 1.166]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
    launches: 2
- match:
    arguments:
      Y_ptr: bfloat16[64..1285, 5120] strides [5120, 1] in any storage
      Y_row_stride: 5120
      X_ptr: bfloat16[64..131072, 5120] strides [5120, 1] in any storage
      X_row_stride: 5120
      W_ptr: bfloat16[5120] strides [1] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[5120] strides [1] in any storage
      B_row_stride: any int
      Mean_ptr: float32[64..131072] strides [1] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      n_cols: 5120
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [64..131072, 1..8, 1..8]
  knobs:
    specialize: 'on'
    vector_width: 64
    load_cache.W_ptr: read_only
    maxnreg: 96
  evidence:
    kind: measured
    baseline_us: 3.53
    best_us: 3.35
    speedup: 1.055
    interval: [1.054, 1.056]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
- match:
    arguments:
      Y_ptr: bfloat16[1286..131072, 5120] strides [5120, 1] in any storage
      Y_row_stride: 5120
      X_ptr: bfloat16[64..131072, 5120] strides [5120, 1] in any storage
      X_row_stride: 5120
      W_ptr: bfloat16[5120] strides [1] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[5120] strides [1] in any storage
      B_row_stride: any int
      Mean_ptr: float32[64..131072] strides [1] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      n_cols: 5120
      eps: any float
      BLOCK_SIZE: 8192
    options:
      num_warps: 16
    grid: [64..131072, 1..8, 1..8]
  knobs:
    specialize: 'on'
    persistent: 2
  evidence:
    kind: measured
    baseline_us: 148.48
    best_us: 118.81
    speedup: 1.25
    interval: [1.248, 1.253]
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
    launches: 2
- match:
    arguments:
      Y_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      Y_row_stride: any int
      X_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      W_row_stride: any int
      B_ptr: bfloat16[2048..8192] strides [any] in any storage
      B_row_stride: any int
      Mean_ptr: float32[64..131072] strides [any] in any storage
      Mean_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      n_cols: any int
      eps: any float
      BLOCK_SIZE: 4096
    options:
      num_warps: 8
    grid: [64..131072, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 3.12
    best_us: 3.12
    speedup: 1.0
    tolerance:
      Y_ptr: 0.0156
      Mean_ptr: 0.000122
      RSTD_ptr: 0.000122
