format: 1
kernel: _layer_norm_backward_kernel
source_hash: b7a8c7abcb055e1d
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      X_ptr: bfloat16[8192, 5120] strides [5120, 1]
      stride_x: 5120
      W_ptr: bfloat16[5120] strides [1]
      Mean_ptr: float32[8192] strides [1]
      stride_mean: 1
      RSTD_ptr: float32[8192] strides [1]
      stride_rstd: 1
      DX_ptr: bfloat16[8192, 5120] strides [5120, 1]
      stride_dx: 5120
      DW_ptr: float32[132, 5120] strides [5120, 1]
      stride_dw: 5120
      DB_ptr: float32[132, 5120] strides [5120, 1]
      stride_db: 5120
      DY_ptr: bfloat16[8192, 5120] strides [5120, 1]
      stride_dy: 5120
      n_rows: 8192
      n_cols: 5120
      rows_per_program: 63
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [132, 1, 1]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 124.14
    best_us: 94.11
    speedup: 1.319
    interval: [1.318, 1.32]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[256..16384, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      Mean_ptr: float32[256..16384] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[256..16384] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[256..16384, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[16..1056, 2560..10240] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[16..1056, 2560..10240] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[256..16384, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 16
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 36.37
    best_us: 27.16
    speedup: 1.339
    interval: [1.338, 1.341]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[64..1024, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      Mean_ptr: float32[64..1024] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..1024] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..1024, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[66..1056, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dw: any int
      DB_ptr: float32[66..1056, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_db: any int
      DY_ptr: bfloat16[64..1024, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 1
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [66..1056, 1..8, 1..8]
  knobs:
    reduction_merge: 'on'
    vector_width: 64
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 5.78
    best_us: 5.57
    speedup: 1.037
    interval: [1.037, 1.038]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[64..1024, 5120] strides [5120, 1] in any storage
      stride_x: 5120
      W_ptr: bfloat16[5120] strides [1] in any storage
      Mean_ptr: float32[64..1024] strides [1] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..1024] strides [1] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..1024, 5120] strides [5120, 1] in any storage
      stride_dx: 5120
      DW_ptr: float32[66..1056, 5120] strides [5120, 1] in any storage
      stride_dw: 5120
      DB_ptr: float32[66..1056, 5120] strides [5120, 1] in any storage
      stride_db: 5120
      DY_ptr: bfloat16[64..1024, 5120] strides [5120, 1] in any storage
      stride_dy: 5120
      n_rows: any int
      n_cols: 5120
      rows_per_program: 1
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [66..1056, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    vector_width: 64
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 5.78
    best_us: 5.33
    speedup: 1.084
    interval: [1.083, 1.085]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[2048..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      Mean_ptr: float32[2048..131072] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[2048..131072] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[2048..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[16..1056, 2560..10240] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[16..1056, 2560..10240] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[2048..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 125
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 239.81
    best_us: 179.04
    speedup: 1.339
    interval: [1.337, 1.342]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[256..16384, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      Mean_ptr: float32[256..16384] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[256..16384] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[256..16384, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[16..1056, 2048..8192] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[16..1056, 2048..8192] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[256..16384, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 16
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
    reduction_merge: 'on'
  evidence:
    kind: measured
    baseline_us: 31.59
    best_us: 21.37
    speedup: 1.478
    interval: [1.476, 1.48]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[2048..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      Mean_ptr: float32[2048..131072] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[2048..131072] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[2048..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[16..1056, 2048..8192] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[16..1056, 2048..8192] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[2048..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 125
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [16..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 204.04
    best_us: 144.08
    speedup: 1.416
    interval: [1.414, 1.417]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[64..1024, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      Mean_ptr: float32[64..1024] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..1024] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..1024, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[66..1056, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dw: any int
      DB_ptr: float32[66..1056, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_db: any int
      DY_ptr: bfloat16[64..1024, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 1
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [66..1056, 1..8, 1..8]
  knobs:
    reduction_merge: 'on'
    store_cache: no_allocate
    maxnreg: 96
  evidence:
    kind: measured
    baseline_us: 4.91
    best_us: 4.73
    speedup: 1.039
    interval: [1.038, 1.04]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[64..1024, 4096] strides [4096, 1] in any storage
      stride_x: 4096
      W_ptr: bfloat16[4096] strides [1] in any storage
      Mean_ptr: float32[64..1024] strides [1] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..1024] strides [1] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..1024, 4096] strides [4096, 1] in any storage
      stride_dx: 4096
      DW_ptr: float32[66..1056, 4096] strides [4096, 1] in any storage
      stride_dw: 4096
      DB_ptr: float32[66..1056, 4096] strides [4096, 1] in any storage
      stride_db: 4096
      DY_ptr: bfloat16[64..1024, 4096] strides [4096, 1] in any storage
      stride_dy: 4096
      n_rows: any int
      n_cols: 4096
      rows_per_program: 1
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [66..1056, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    store_cache: no_allocate
    maxnreg: 96
  evidence:
    kind: measured
    baseline_us: 4.91
    best_us: 4.61
    speedup: 1.064
    interval: [1.064, 1.065]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
