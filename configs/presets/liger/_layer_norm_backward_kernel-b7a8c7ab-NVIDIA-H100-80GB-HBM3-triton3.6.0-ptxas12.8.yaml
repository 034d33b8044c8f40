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
      X_ptr: bfloat16[64..318, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      Mean_ptr: float32[64..131072] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[66..1056, 2560..10240] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[66..1056, 2560..10240] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 1..1000
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [66..1056, 1..8, 1..8]
  knobs:
    reduction_merge: 'on'
    maxnreg: 128
  evidence:
    kind: measured
    baseline_us: 5.82
    best_us: 5.64
    speedup: 1.031
    interval: [1.03, 1.033]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[319..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      Mean_ptr: float32[64..131072] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[66..1056, 2560..10240] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[66..1056, 2560..10240] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[64..131072, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 1..1000
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [66..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 36.22
    best_us: 27.64
    speedup: 1.31
    interval: [1.308, 1.314]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
    launches: 2
- match:
    arguments:
      X_ptr: bfloat16[64..352, 5120] strides [5120, 1] in any storage
      stride_x: 5120
      W_ptr: bfloat16[5120] strides [1] in any storage
      Mean_ptr: float32[64..131072] strides [1] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..131072, 5120] strides [5120, 1] in any storage
      stride_dx: 5120
      DW_ptr: float32[66..1056, 5120] strides [5120, 1] in any storage
      stride_dw: 5120
      DB_ptr: float32[66..1056, 5120] strides [5120, 1] in any storage
      stride_db: 5120
      DY_ptr: bfloat16[64..131072, 5120] strides [5120, 1] in any storage
      stride_dy: 5120
      n_rows: any int
      n_cols: 5120
      rows_per_program: 1..1000
      BLOCK_SIZE: 8192
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 16
    grid: [66..1056, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    maxnreg: 128
  evidence:
    kind: measured
    baseline_us: 5.82
    best_us: 5.51
    speedup: 1.055
    interval: [1.052, 1.056]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[64..182, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      Mean_ptr: float32[64..131072] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[66..1056, 2048..8192] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[66..1056, 2048..8192] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 1..1000
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [66..1056, 1..8, 1..8]
  knobs:
    reduction_merge: 'on'
  evidence:
    kind: measured
    baseline_us: 4.93
    best_us: 4.82
    speedup: 1.022
    interval: [1.021, 1.023]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[183..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2048..8192] strides [any] in any storage
      Mean_ptr: float32[64..131072] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..131072] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[66..1056, 2048..8192] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[66..1056, 2048..8192] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[64..131072, 2048..8192 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 1..1000
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [66..1056, 1..8, 1..8]
  knobs:
    loop_stages: 4
  evidence:
    kind: measured
    baseline_us: 204.45
    best_us: 144.13
    speedup: 1.419
    interval: [1.414, 1.424]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
    launches: 2
- match:
    arguments:
      X_ptr: bfloat16[64..208, 4096] strides [4096, 1] in any storage
      stride_x: 4096
      W_ptr: bfloat16[4096] strides [1] in any storage
      Mean_ptr: float32[64..131072] strides [1] in any storage
      stride_mean: any int
      RSTD_ptr: float32[64..131072] strides [1] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[64..131072, 4096] strides [4096, 1] in any storage
      stride_dx: 4096
      DW_ptr: float32[66..1056, 4096] strides [4096, 1] in any storage
      stride_dw: 4096
      DB_ptr: float32[66..1056, 4096] strides [4096, 1] in any storage
      stride_db: 4096
      DY_ptr: bfloat16[64..131072, 4096] strides [4096, 1] in any storage
      stride_dy: 4096
      n_rows: any int
      n_cols: 4096
      rows_per_program: 1..1000
      BLOCK_SIZE: 4096
      COMPUTE_DW: true
      COMPUTE_DB: true
    options:
      num_warps: 8
    grid: [66..1056, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
  evidence:
    kind: measured
    baseline_us: 4.93
    best_us: 4.72
    speedup: 1.044
    interval: [1.044, 1.046]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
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
