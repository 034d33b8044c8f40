"""A program to point lowtune at: operations of liger-kernel 0.8.7, forward and backward, in bf16.

lowtune tune --launches 100 --trials 8 benchmarks/liger_operations.py [NAME ...]
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch

# Its own search would take minutes. Liger reads this when it is imported.
os.environ.setdefault("LIGER_FUSED_MOE_AUTOTUNE", "0")
from liger_kernel import ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, HIDDEN, VOCABULARY = 1024, 2048, 8192


def values(*shape: int, scale: float = 1, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return (scale * torch.randn(shape, device=DEVICE, dtype=dtype)).requires_grad_()


def hidden() -> torch.Tensor:
    return values(TOKENS, HIDDEN)


def logits() -> torch.Tensor:
    return values(TOKENS, VOCABULARY)


def labels(*shape: int) -> torch.Tensor:
    return torch.randint(VOCABULARY, shape, device=DEVICE)


def heads(count: int) -> torch.Tensor:
    return values(2, 512, count, 64).transpose(1, 2)


def llama4_rope() -> Any:
    angles = torch.rand(512, 32, device=DEVICE)
    turns = torch.polar(torch.ones_like(angles), angles)
    return ops.LigerLlama4RopeFunction.apply(values(2, 512, 16, 64), values(2, 512, 4, 64), turns)


def mixture_of_experts() -> Any:
    weights, experts = torch.rand(256, 4, device=DEVICE).topk(2)
    projections = values(4, 512, 256, scale=0.05), values(4, 256, 256, scale=0.05)
    return ops.LigerFusedMoEFunction.apply(values(256, 256), *projections, experts.int(), weights.bfloat16())


def grpo_loss() -> Any:
    old, reference = (-torch.rand(4, 128, device=DEVICE) - 9 for _ in range(2))
    advantages, mask = torch.randn(4, device=DEVICE), torch.ones(4, 128, device=DEVICE, dtype=torch.int32)
    arguments = old, reference, labels(4, 128), advantages, mask, 0.9, 0.04, 0.2, 0.4, False
    return ops.GrpoLossFunction.apply(values(4, 129, VOCABULARY), *arguments)[0]


OPERATIONS: dict[str, Callable[[], Any]] = {
    "attn_res": lambda: ops.LigerAttnResFunction.apply(values(4, 2, 256, 1024), values(1024), values(1024), 1e-6),
    "dyt": lambda: ops.LigerDyTFunction.apply(hidden(), values(1), values(HIDDEN), values(HIDDEN)),
    "embedding": lambda: ops.LigerEmbeddingFunction.apply(values(VOCABULARY, 512), labels(TOKENS)),
    "fused_add_rms_norm": lambda: ops.LigerFusedAddRMSNormFunction.apply(hidden(), hidden(), values(HIDDEN), 1e-6),
    "fused_linear_cross_entropy": lambda: ops.LigerFusedLinearCrossEntropyFunction.apply(
        hidden(), values(VOCABULARY, HIDDEN, scale=0.02), labels(TOKENS)
    )[0],
    "geglu": lambda: ops.LigerGELUMulFunction.apply(logits(), logits()),
    "grpo_loss": grpo_loss,
    "jsd": lambda: ops.LigerJSDFunction.apply(logits().log_softmax(1), logits().log_softmax(1).detach()),
    "kl_div": lambda: ops.LigerKLDivLossFunction.apply(logits().log_softmax(1), logits().softmax(1).detach()),
    "llama4_rope": llama4_rope,
    "mixture_of_experts": mixture_of_experts,
    "modulated_rms_norm": lambda: ops.LigerModulatedRMSNormFunction.apply(
        hidden(), values(HIDDEN), hidden(), hidden(), 1e-6
    ),
    "multi_token_attention": lambda: ops.LigerMultiTokenAttentionFunction.apply(
        values(2, 4, 256, 256), values(4, 4, 3, 3), values(4), 1, 1
    ),
    "neighborhood_attention": lambda: ops.LigerFusedNeighborhoodAttentionFunction.apply(
        *(values(2, 4, 256, 64) for _ in range(3))
    ),
    "poly_norm": lambda: ops.LigerPolyNormFunction.apply(hidden(), values(3), values(1)[0]),
    "qwen2vl_mrope": lambda: ops.LigerQwen2VLMRopeFunction.apply(
        heads(16), heads(4), values(3, 2, 512, 64).detach(), values(3, 2, 512, 64).detach(), [8, 12, 12]
    ),
    "relu_squared": lambda: ops.LigerReLUSquaredFunction.apply(hidden()),
    "softmax": lambda: ops.LigerSoftmaxFunction.apply(hidden()),
    "sparsemax": lambda: ops.LigerSparsemaxFunction.apply(hidden(), -1),
    "tvd": lambda: ops.LigerTVDLossFunction.apply(logits().softmax(1), logits().softmax(1).detach()),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    for name in sys.argv[1:] or OPERATIONS:
        result = OPERATIONS[name]()
        outputs = [*result] if isinstance(result, tuple) else [result]
        torch.autograd.backward(outputs, [torch.randn_like(output) for output in outputs])
        print(name, flush=True)
