"""A program to point lowtune at: training steps of one model under torch.compile, in bf16 with random weights.

python benchmarks/compiled_step.py MODEL [FILE]

With a file, compiled_models.py is in charge: the program profiles some steps for each line of its input, and then saves
the loss, the gradients and the times there. Needs a GPU, transformers and timm.
"""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn

STEPS = 5
Built = tuple[nn.Module, Callable[[], Tensor]]


def language(name: str) -> Built:
    import transformers

    if name == "qwen3":
        widths = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
        config = transformers.Qwen3Config(vocab_size=32768, num_hidden_layers=3, use_cache=False, **widths)
    else:
        config = transformers.GPT2Config(n_layer=3, attn_pdrop=0, use_cache=False)
    model, tokens = transformers.AutoModelForCausalLM.from_config(config), torch.randint(32768, (8, 1024))
    compiled = torch.compile(model)
    return model, lambda: compiled(input_ids=tokens, labels=tokens).loss


def vision(name: str, **options: object) -> Built:
    import timm

    model = timm.create_model(name, **options).to(memory_format=torch.channels_last)
    images, labels = torch.randn(64, 3, 224, 224).to(memory_format=torch.channels_last), torch.randint(1000, [64])
    compiled = torch.compile(model)
    return model, lambda: nn.functional.cross_entropy(compiled(images), labels)


def flex() -> Built:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    inputs = nn.ParameterList(torch.randn(4, 16, 4096, 64, dtype=torch.bfloat16) for _ in "qkv")
    mask = create_block_mask(lambda batch, head, query, key: (query >= key) & (query - key < 1024), 1, 1, 4096, 4096)

    @torch.compile
    def attend(*tensors: Tensor) -> Tensor:
        capped = flex_attention(*tensors, lambda score, *_: 30 * torch.tanh(score / 30), mask)
        return capped.float().square().mean()

    return inputs, lambda: attend(*inputs)


MODELS: dict[str, Callable[[], Built]] = {
    "qwen3": lambda: language("qwen3"),
    "gpt2": lambda: language("gpt2"),
    "resnet18": lambda: vision("resnet18", zero_init_last=False),
    "convnext": lambda: vision("convnext_tiny", depths=(1, 1, 2, 1), ls_init_value=1.0),
    "flex": flex,
}


def autotune_in_turns(lock: FileLock) -> None:
    """Programs may then compile side by side, and none disturbs another's choice of configs."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    bench = CachingAutotuner.bench

    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock.acquire(poll_interval=0.005):
            return bench(*args, **kwargs)

    CachingAutotuner.bench = locked


def profiled(step: Callable[[], Tensor]) -> Counter[str]:
    """Microseconds in a step, by kernel."""
    step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
    return Counter({each.key: each.device_time_total / STEPS for each in profile.key_averages()})


def main(name: str, file: str | None = None) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, loss_of = MODELS[name]()

    def step() -> Tensor:
        model.zero_grad()
        torch.manual_seed(1)
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of()
        loss.backward()
        return loss.detach()

    if file is None:
        for _ in range(STEPS):
            step()
        return
    autotune_in_turns(FileLock(Path(file).with_name("gpu.lock")))
    loss, rounds = float(step()), []
    gradients = torch.cat([each.grad.flatten().float() for each in model.parameters() if each.grad is not None]).cpu()
    while True:
        torch.cuda.empty_cache()
        print("waiting", flush=True)
        if not sys.stdin.readline():
            break
        rounds.append(dict(profiled(step)))
    torch.save({"loss": loss, "gradients": gradients, "rounds": rounds}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
