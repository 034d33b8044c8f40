"""Launches of vllm 0.36.0's own Triton kernels, with the configs that it ships for an H100."""

import torch
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAGE, QUANTISED = 16, 128


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16).to(dtype)


def counting(end: int, step: int = 1) -> Tensor:
    return torch.arange(0, end, step, device=DEVICE, dtype=torch.int32)


def paged_attention(batch: int, new: int, length: int) -> None:
    """With the heads of Llama 3 8B. Each of the batch's sequences ends in `new` queries."""
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    queries, cache = normal(batch * new, 32, 128), normal(batch * length // PAGE, 2, PAGE, 8, 128)
    partial = {"output": (128,), "max": (), "expsum": ()}
    unified_attention(
        q=queries,
        k=cache[:, 0],
        v=cache[:, 1],
        out=torch.empty_like(queries),
        cu_seqlens_q=counting(len(queries) + 1, new),
        max_seqlen_q=new,
        seqused_k=counting(batch).fill_(length),
        max_seqlen_k=length,
        softmax_scale=128**-0.5,
        causal=True,
        window_size=(-1, -1),
        block_table=torch.randperm(len(cache), device=DEVICE, dtype=torch.int32).view(batch, -1),
        softcap=0,
        **dict.fromkeys(("q_descale", "k_descale", "v_descale")),
        seq_threshold_3D=16,
        num_par_softmax_segments=16,
        **{f"softmax_segm_{name}": normal(16, 32, 16, *more, dtype=torch.float32) for name, more in partial.items()},
    )


def experts(tokens: int, is_second: bool) -> None:
    """One of the two matmuls in a layer of Qwen3-30B-A3B, split over two GPUs."""
    from vllm.model_executor.layers.fused_moe.fused_moe import get_moe_configs, invoke_fused_moe_triton_kernel

    count, chosen, hidden, inner = 128, 8, 2048, 384
    config = min(get_moe_configs(count, inner, None).items(), key=lambda pair: abs(pair[0] - tokens))[1]
    scores, picks = torch.rand(tokens, count, generator=torch.Generator().manual_seed(0)).topk(chosen)
    tile, slots = config["BLOCK_SIZE_M"], picks.numel()
    # Each expert's slots fill whole tiles, and a padding slot lies past the end.
    groups = picks.flatten().argsort().split(picks.flatten().bincount(minlength=count).tolist())
    groups = [pad(each, (0, -len(each) % tile), value=slots) for each in groups]
    owners = torch.arange(count).repeat_interleave(torch.tensor([len(each) // tile for each in groups]))
    spare = (slots + count * (tile - 1)) // tile - len(owners)
    routing = pad(torch.cat(groups), (0, spare * tile), value=slots), pad(owners, (0, spare), value=-1)
    rows, depth, width = (slots, inner, hidden) if is_second else (tokens, hidden, 2 * inner)
    invoke_fused_moe_triton_kernel(
        *(normal(rows, depth), normal(count, width, depth), normal(tokens, chosen, width), None, None),
        scores.to(DEVICE),
        *(each.to(DEVICE, torch.int32) for each in (*routing, torch.tensor([len(owners) * tile]))),
        mul_routed_weight=is_second,
        top_k=1 if is_second else chosen,
        config=config,
        compute_type=tl.bfloat16,
        per_channel_quant=False,
        **dict.fromkeys(("use_fp8_w8a8", "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16"), False),
    )


def block_fp8(tokens: int) -> None:
    """A projection of DeepSeek-V3."""
    from vllm.model_executor.layers.quantization.utils.fp8_utils import w8a8_triton_block_scaled_mm

    operands = (normal(rows, 7168, dtype=torch.float8_e4m3fn) for rows in (tokens, 4096))
    scales = (torch.rand(rows, 7168 // QUANTISED, device=DEVICE) for rows in (tokens, 4096 // QUANTISED))
    w8a8_triton_block_scaled_mm(*operands, *scales, [QUANTISED] * 2, torch.bfloat16)


def mamba() -> None:
    """The five kernels of a Mamba-2 prefill, on two sequences."""
    from vllm.model_executor.layers.mamba.ops import triton_helpers
    from vllm.model_executor.layers.mamba.ops.ssd_combined import mamba_chunk_scan_combined_varlen

    # vLLM keeps each autotuner's first pick. The baseline's would shut out a preset with another tile.
    triton_helpers._autotuned_configs.clear()
    length, chunk, heads = 2048, 128, 64
    x, chunks = normal(2 * length, heads, 64), counting(2 * length // chunk)
    mamba_chunk_scan_combined_varlen(
        x=x,
        dt=normal(len(x), heads) - 4,
        A=-1 - torch.rand(heads, device=DEVICE),
        **{name: normal(len(x), 4, 128) / 4 for name in "BC"},
        **{name: torch.rand(heads, device=DEVICE) for name in ("D", "dt_bias")},
        chunk_size=chunk,
        cu_seqlens=counting(len(x) + 1, length),
        cu_chunk_seqlens=counting(len(x) + 1, chunk),
        last_chunk_indices=chunks.view(2, -1)[:, -1].clone(),
        seq_idx=chunks // (length // chunk),
        out=torch.empty_like(x),
        dt_softplus=True,
    )
