format: 1
kernel: _layer_norm_backward_kernel
source_hash: b7a8c7abcb055e1d
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      X_ptr: bfloat16[1024..65536, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_x: any int
      W_ptr: bfloat16[2560..10240] strides [any] in any storage
      Mean_ptr: float32[1024..65536] strides [any] in any storage
      stride_mean: any int
      RSTD_ptr: float32[1024..65536] strides [any] in any storage
      stride_rstd: any int
      DX_ptr: bfloat16[1024..65536, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dx: any int
      DW_ptr: float32[16..1056, 2560..10240] strides [any, any] in any storage
      stride_dw: any int
      DB_ptr: float32[16..1056, 2560..10240] strides [any, any] in any storage
      stride_db: any int
      DY_ptr: bfloat16[1024..65536, 2560..10240 by 16] strides [any by 16, 1] in any storage
      stride_dy: any int
      n_rows: any int
      n_cols: any int
      rows_per_program: 63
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
    baseline_us: 120.88
    best_us: 94.9
    speedup: 1.274
    interval: [1.273, 1.274]
    tolerance:
      DX_ptr: 0.0156
      DW_ptr: 0.000122
      DB_ptr: 0.000122
    sizes:
    - X_ptr: [8192, 5120]
      stride_x: [5120]
      W_ptr: [5120]
      Mean_ptr: [8192]
      RSTD_ptr: [8192]
      DX_ptr: [8192, 5120]
      stride_dx: [5120]
      DW_ptr: [132, 5120]
      stride_dw: [5120]
      DB_ptr: [132, 5120]
      stride_db: [5120]
      DY_ptr: [8192, 5120]
      stride_dy: [5120]
      n_rows: [8192]
      n_cols: [5120]
