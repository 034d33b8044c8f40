format: 1
kernel: liger_cross_entropy_kernel
source_hash: bd066f645290b84a
gpu: NVIDIA H100 80GB HBM3
arch: sm90
triton: 3.6.0
ptxas: '12.8'
entries:
- match:
    arguments:
      X_ptr: bfloat16[8..16384, 16000..1026048 by 16] strides [any by 16, 1] in any storage
      X_stride: any int
      Y_ptr: int64[any] strides [any] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[8..16384] strides [any] in any storage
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
    grid: [8..16384, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 9.3
    best_us: 9.3
    speedup: 1.0
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[8..16384, 64128..256512 by 16] strides [any by 16, 1] in any storage
      X_stride: any int
      Y_ptr: int64[any] strides [any] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[8..16384] strides [any] in any storage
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
    grid: [8..16384, 1..8, 1..8]
  knobs:
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 27.92
    best_us: 27.86
    speedup: 1.002
    interval: [1.001, 1.003]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
    launches: 3
- match:
    arguments:
      X_ptr: bfloat16[8..16384, 128256] strides [128256, 1] in any storage
      X_stride: 128256
      Y_ptr: int64[any] strides [1] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[8..16384] strides [1] in any storage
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
    grid: [8..16384, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 67.67
    best_us: 57.79
    speedup: 1.171
    interval: [1.17, 1.173]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
    launches: 3
- match:
    arguments:
      X_ptr: bfloat16[8..16384, 16000..64000 by 16] strides [any by 16, 1] in any storage
      X_stride: any int
      Y_ptr: int64[any] strides [any] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[8..16384] strides [any] in any storage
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
    grid: [8..16384, 1..8, 1..8]
  evidence:
    kind: measured
    baseline_us: 9.25
    best_us: 9.25
    speedup: 1.0
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[2..16384, 32000] strides [32000, 1] in any storage
      X_stride: 32000
      Y_ptr: int64[any] strides [1] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[2..16384] strides [1] in any storage
      z_loss_ptr: null
      loss_stride: any int
      token_accuracy_ptr: null
      token_accuracy_stride: any int
      predicted_tokens_ptr: null
      predicted_tokens_stride: any int
      n_cols: 32000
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
    grid: [2..16384, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    num_warps: 16
  evidence:
    kind: measured
    baseline_us: 22.9
    best_us: 18.99
    speedup: 1.206
    interval: [1.204, 1.207]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
    launches: 3
- match:
    arguments:
      X_ptr: bfloat16[1..4096, 32768] strides [32768, 1] in any storage
      X_stride: 32768
      Y_ptr: int64[any] strides [1] in any storage
      Y_stride: any int
      weight_ptr: null
      loss_ptr: float32[1..4096] strides [1] in any storage
      z_loss_ptr: null
      loss_stride: any int
      token_accuracy_ptr: null
      token_accuracy_stride: any int
      predicted_tokens_ptr: null
      predicted_tokens_stride: any int
      n_cols: 32768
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
    grid: [1..4096, 1..8, 1..8]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    num_warps: 16
  evidence:
    kind: measured
    baseline_us: 42.54
    best_us: 34.84
    speedup: 1.221
    interval: [1.219, 1.222]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
    launches: 3
- match:
    arguments:
      X_ptr: bfloat16[2048, 32000] strides [32000, 1]
      X_stride: 32000
      Y_ptr: int64[2048] strides [1]
      Y_stride: 1
      weight_ptr: null
      loss_ptr: float32[2048] strides [1]
      z_loss_ptr: null
      loss_stride: 1
      token_accuracy_ptr: null
      token_accuracy_stride: 0
      predicted_tokens_ptr: null
      predicted_tokens_stride: 0
      n_cols: 32000
      n_non_ignore: 2048
      sum_non_ignore_weight: 2048
      weight_sum: any float
      ignore_index: -100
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
    grid: [2048, 1, 1]
  knobs:
    specialize: 'on'
    num_warps: 16
    load_cache: prefetch
  evidence:
    kind: measured
    baseline_us: 147.54
    best_us: 109.84
    speedup: 1.343
    interval: [1.342, 1.345]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[16, 32000] strides [32000, 1]
      X_stride: 32000
      Y_ptr: int64[16] strides [1]
      Y_stride: 1
      weight_ptr: null
      loss_ptr: float32[16] strides [1]
      z_loss_ptr: null
      loss_stride: 1
      token_accuracy_ptr: null
      token_accuracy_stride: 0
      predicted_tokens_ptr: null
      predicted_tokens_stride: 0
      n_cols: 32000
      n_non_ignore: 16
      sum_non_ignore_weight: 16
      weight_sum: any float
      ignore_index: -100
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
    grid: [16, 1, 1]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    num_warps: 16
  evidence:
    kind: measured
    baseline_us: 9.27
    best_us: 6.49
    speedup: 1.429
    interval: [1.428, 1.43]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
- match:
    arguments:
      X_ptr: bfloat16[16, 128256] strides [128256, 1]
      X_stride: 128256
      Y_ptr: int64[16] strides [1]
      Y_stride: 1
      weight_ptr: null
      loss_ptr: float32[16] strides [1]
      z_loss_ptr: null
      loss_stride: 1
      token_accuracy_ptr: null
      token_accuracy_stride: 0
      predicted_tokens_ptr: null
      predicted_tokens_stride: 0
      n_cols: 128256
      n_non_ignore: 16
      sum_non_ignore_weight: 16
      weight_sum: any float
      ignore_index: -100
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
    grid: [16, 1, 1]
  knobs:
    specialize: 'on'
    reduction_merge: 'on'
    store_cache: no_allocate
  evidence:
    kind: measured
    baseline_us: 27.92
    best_us: 21.67
    speedup: 1.288
    interval: [1.287, 1.289]
    tolerance:
      X_ptr: 0.0156
      loss_ptr: 0.000122
