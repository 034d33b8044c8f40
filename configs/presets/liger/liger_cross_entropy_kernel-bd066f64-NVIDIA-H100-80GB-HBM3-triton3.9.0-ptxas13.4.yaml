format: 1
kernel: liger_cross_entropy_kernel
source_hash: bd066f645290b84a
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.9.0
ptxas: '13.4'
entries:
- match:
    arguments:
      X_ptr: bfloat16[1024..16384, 64128..256512 by 16] strides [any by 16, 1] in any storage
      X_stride: any int
      Y_ptr: int64[any] strides [any] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[1024..16384] strides [any] in any storage
      z_loss_ptr: null
      loss_stride: any int
      token_accuracy_ptr: null
      token_accuracy_stride: any int
      predicted_tokens_ptr: null
      predicted_tokens_stride: any int
      n_cols: any int
      n_non_ignore: any int
      sum_non_ignore_weight: any int
      weight_sum: any float
      ignore_index: any int
      lse_square_scale: 0.0
      label_smoothing: 0.0
      reduction: mean
      softcap: null
      RETURN_Z_LOSS: false
      RETURN_TOKEN_ACCURACY: false
      RETURN_PREDICTED_TOKENS: false
      BLOCK_SIZE: 32768
      HAS_WEIGHT: false
      HAS_SOFTCAPPING: false
      HAS_GRADIENTS: true
    options:
      num_warps: 32
    grid: [1024..16384, 1..8, 1..8]
  knobs:
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 522.84
    best_us: 497.26
    speedup: 1.051
    interval: [1.05, 1.052]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
    sizes:
    - X_ptr: [2048, 128256]
      X_stride: [128256]
      Y_ptr: [2048]
      loss_ptr: [2048]
      n_cols: [128256]
      ignore_index: [-100]
- match:
    arguments:
      X_ptr: bfloat16[1024..16384, 128256] strides [128256, 1] in any storage
      X_stride: 128256
      Y_ptr: int64[any] strides [any] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[1024..16384] strides [1] in any storage
      z_loss_ptr: null
      loss_stride: any int
      token_accuracy_ptr: null
      token_accuracy_stride: any int
      predicted_tokens_ptr: null
      predicted_tokens_stride: any int
      n_cols: 128256
      n_non_ignore: any int
      sum_non_ignore_weight: any int
      weight_sum: any float
      ignore_index: any int
      lse_square_scale: 0.0
      label_smoothing: 0.0
      reduction: mean
      softcap: null
      RETURN_Z_LOSS: false
      RETURN_TOKEN_ACCURACY: false
      RETURN_PREDICTED_TOKENS: false
      BLOCK_SIZE: 32768
      HAS_WEIGHT: false
      HAS_SOFTCAPPING: false
      HAS_GRADIENTS: true
    options:
      num_warps: 32
    grid: [1024..16384, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 522.84
    best_us: 431.35
    speedup: 1.212
    interval: [1.212, 1.213]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
    sizes:
    - X_ptr: [2048, 128256]
      Y_ptr: [2048]
      loss_ptr: [2048]
      ignore_index: [-100]
