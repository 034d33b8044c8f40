format: 1
kernel: _rms_norm_backward_kernel
source_hash: c32e98bd7b8819a1
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      dY_ptr: bfloat16[8192, 4096] strides [4096, 1]
      dY_row_stride: 4096
      dX_ptr: bfloat16[8192, 4096] strides [4096, 1]
      dX_row_stride: 4096
      X_ptr: bfloat16[8192, 4096] strides [4096, 1]
      X_row_stride: 4096
      X_dtype: bf16
      W_ptr: bfloat16[4096] strides [1]
      W_row_stride: 1
      RSTD_ptr: float32[8192] strides [1]
      RSTD_row_stride: 1
      dW_ptr: float32[132, 4096] strides [4096, 1]
      dW_row_stride: 4096
      n_rows: 8192
      n_cols: 4096
      offset: any float
      rows_per_program: 63
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [132, 1, 1]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 101.11
    best_us: 73.38
    speedup: 1.378
    interval: [1.376, 1.38]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[64..131072, 4096..16384 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[64..131072, 4096..16384 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[64..131072, 4096..16384 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[4096..16384] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 4096..16384] strides [any, any] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
    options:
      num_warps: 16
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    store_cache: evict_first
  evidence:
    kind: measured
    baseline_us: 45.06
    best_us: 44.97
    speedup: 1.002
    interval: [1.0, 1.003]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 3
- match:
    arguments:
      dY_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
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
    baseline_us: 4.14
    best_us: 4.14
    speedup: 1.0
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[64..131072, 1536..6144 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[64..131072, 1536..6144 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[64..131072, 1536..6144 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[1536..6144] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 1536..6144] strides [any, any] in any storage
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
  knobs:
    load_cache: evict_first
  evidence:
    kind: measured
    baseline_us: 172.05
    best_us: 170.55
    speedup: 1.009
    interval: [1.008, 1.01]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 3
- match:
    arguments:
      dY_ptr: bfloat16[561..131072, 3072] strides [3072, 1] in any storage
      dY_row_stride: 3072
      dX_ptr: bfloat16[64..131072, 3072] strides [3072, 1] in any storage
      dX_row_stride: 3072
      X_ptr: bfloat16[64..131072, 3072] strides [3072, 1] in any storage
      X_row_stride: 3072
      X_dtype: bf16
      W_ptr: bfloat16[3072] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 3072] strides [3072, 1] in any storage
      dW_row_stride: 3072
      n_rows: any int
      n_cols: 3072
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
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 25.54
    best_us: 16.88
    speedup: 1.514
    interval: [1.511, 1.516]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
- match:
    arguments:
      dY_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 2560..10240 by 16] strides [any by 16, 1] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
    options:
      num_warps: 16
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 4.77
    best_us: 4.77
    speedup: 1.0
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[797..131072, 5120] strides [5120, 1] in any storage
      dY_row_stride: 5120
      dX_ptr: bfloat16[64..131072, 5120] strides [5120, 1] in any storage
      dX_row_stride: 5120
      X_ptr: bfloat16[64..131072, 5120] strides [5120, 1] in any storage
      X_row_stride: 5120
      X_dtype: bf16
      W_ptr: bfloat16[5120] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 5120] strides [5120, 1] in any storage
      dW_row_stride: 5120
      n_rows: any int
      n_cols: 5120
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
    options:
      num_warps: 16
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    loop_stages: 3
  evidence:
    kind: measured
    baseline_us: 34.58
    best_us: 27.46
    speedup: 1.259
    interval: [1.258, 1.26]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
- match:
    arguments:
      dY_ptr: bfloat16[64..131072, 1024..4096 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[64..131072, 1024..4096 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[64..131072, 1024..4096 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[1024..4096] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 1024..4096] strides [any, any] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 2048
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    load_cache: evict_first
  evidence:
    kind: measured
    baseline_us: 138.55
    best_us: 139.25
    speedup: 0.995
    interval: [0.994, 0.996]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 3
- match:
    arguments:
      dY_ptr: bfloat16[64..152, 2048] strides [2048, 1] in any storage
      dY_row_stride: 2048
      dX_ptr: bfloat16[64..131072, 2048] strides [2048, 1] in any storage
      dX_row_stride: 2048
      X_ptr: bfloat16[64..131072, 2048] strides [2048, 1] in any storage
      X_row_stride: 2048
      X_dtype: bf16
      W_ptr: bfloat16[2048] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 2048] strides [2048, 1] in any storage
      dW_row_stride: 2048
      n_rows: any int
      n_cols: 2048
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 2048
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    specialize: 'on'
  evidence:
    kind: measured
    baseline_us: 3.34
    best_us: 3.07
    speedup: 1.09
    interval: [1.089, 1.091]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[153..131072, 2048] strides [2048, 1] in any storage
      dY_row_stride: 2048
      dX_ptr: bfloat16[64..131072, 2048] strides [2048, 1] in any storage
      dX_row_stride: 2048
      X_ptr: bfloat16[64..131072, 2048] strides [2048, 1] in any storage
      X_row_stride: 2048
      X_dtype: bf16
      W_ptr: bfloat16[2048] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 2048] strides [2048, 1] in any storage
      dW_row_stride: 2048
      n_rows: any int
      n_cols: 2048
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 2048
      COMPUTE_DW: true
    options:
      num_warps: 8
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
    maxnreg: 64
  evidence:
    kind: measured
    baseline_us: 20.57
    best_us: 12.92
    speedup: 1.592
    interval: [1.59, 1.594]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
- match:
    arguments:
      dY_ptr: bfloat16[567..131072, 4096] strides [4096, 1] in any storage
      dY_row_stride: 4096
      dX_ptr: bfloat16[64..131072, 4096] strides [4096, 1] in any storage
      dX_row_stride: 4096
      X_ptr: bfloat16[64..131072, 4096] strides [4096, 1] in any storage
      X_row_stride: 4096
      X_dtype: bf16
      W_ptr: bfloat16[4096] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 4096] strides [4096, 1] in any storage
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
    grid: [66..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 196.09
    best_us: 143.76
    speedup: 1.364
    interval: [1.361, 1.367]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
- match:
    arguments:
      dY_ptr: bfloat16[726..131072, 8192] strides [8192, 1] in any storage
      dY_row_stride: 8192
      dX_ptr: bfloat16[64..131072, 8192] strides [8192, 1] in any storage
      dX_row_stride: 8192
      X_ptr: bfloat16[64..131072, 8192] strides [8192, 1] in any storage
      X_row_stride: 8192
      X_dtype: bf16
      W_ptr: bfloat16[8192] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 8192] strides [8192, 1] in any storage
      dW_row_stride: 8192
      n_rows: any int
      n_cols: 8192
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
    options:
      num_warps: 16
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    loop_stages: 3
    store_cache: evict_first
  evidence:
    kind: measured
    baseline_us: 316.86
    best_us: 283.93
    speedup: 1.116
    interval: [1.114, 1.117]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
- match:
    arguments:
      dY_ptr: bfloat16[1024..16384, 64..256 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[1024..16384, 64..256 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[1024..16384, 64..256 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[64..256] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[1024..16384] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 64..256] strides [any, any] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 128
      COMPUTE_DW: true
    options:
      num_warps: 4
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 12.27
    best_us: 12.27
    speedup: 1.0
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[256..16384, 128] strides [128, 1] in any storage
      dY_row_stride: 128
      dX_ptr: bfloat16[256..16384, 128] strides [128, 1] in any storage
      dX_row_stride: 128
      X_ptr: bfloat16[256..16384, 128] strides [128, 1] in any storage
      X_row_stride: 128
      X_dtype: bf16
      W_ptr: bfloat16[128] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[256..16384] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[16..1056, 128] strides [128, 1] in any storage
      dW_row_stride: 128
      n_rows: any int
      n_cols: 128
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 128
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
    num_warps: 1
  evidence:
    kind: measured
    baseline_us: 12.3
    best_us: 4.8
    speedup: 2.562
    interval: [2.56, 2.564]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
- match:
    arguments:
      dY_ptr: bfloat16[64..131072, 512..2048 by 16] strides [any by 16, 1] in any storage
      dY_row_stride: any int
      dX_ptr: bfloat16[64..131072, 512..2048 by 16] strides [any by 16, 1] in any storage
      dX_row_stride: any int
      X_ptr: bfloat16[64..131072, 512..2048 by 16] strides [any by 16, 1] in any storage
      X_row_stride: any int
      X_dtype: bf16
      W_ptr: bfloat16[512..2048] strides [any] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[66..1056, 512..2048 by 16] strides [any by 16, 1] in any storage
      dW_row_stride: any int
      n_rows: any int
      n_cols: any int
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 1024
      COMPUTE_DW: true
    options:
      num_warps: 4
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [66..1056, 1..8, 1..8]
  knobs:
    register_level: 10
  evidence:
    kind: measured
    baseline_us: 110.18
    best_us: 110.77
    speedup: 0.995
    interval: [0.994, 0.995]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 3
- match:
    arguments:
      dY_ptr: bfloat16[594..87872, 1024] strides [1024, 1] in any storage
      dY_row_stride: 1024
      dX_ptr: bfloat16[594..87872, 1024] strides [1024, 1] in any storage
      dX_row_stride: 1024
      X_ptr: bfloat16[594..87872, 1024] strides [1024, 1] in any storage
      X_row_stride: 1024
      X_dtype: bf16
      W_ptr: bfloat16[1024] strides [1] in any storage
      W_row_stride: any int
      RSTD_ptr: float32[594..87872] strides [1] in any storage
      RSTD_row_stride: any int
      dW_ptr: float32[16..1056, 1024] strides [1024, 1] in any storage
      dW_row_stride: 1024
      n_rows: any int
      n_cols: 1024
      offset: any float
      rows_per_program: any int
      casting_mode: 0
      elementwise_affine: true
      BLOCK_SIZE: 1024
      COMPUTE_DW: true
    options:
      num_warps: 4
    overlap:
    - dY_ptr: 0
      dX_ptr: 0
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 8
  evidence:
    kind: measured
    baseline_us: 33.59
    best_us: 14.65
    speedup: 2.293
    interval: [2.291, 2.295]
    tolerance:
      dX_ptr: 0.0156
      dW_ptr: 0.000122
    launches: 2
