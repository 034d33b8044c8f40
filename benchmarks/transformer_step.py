"""Training steps of a small transformer on liger-kernel 0.8.7, in bf16. Needs a GPU.

lowtune tune benchmarks/transformer_step.py
lowtune run --presets lowtune-out benchmarks/transformer_step.py

Step times drift by more than a few kernels gain. Given a folder of presets, this also times both ways in alternation.
"""

import itertools
import statistics
import sys
from collections.abc import Callable

import torch
from liger_kernel import ops
from torch import Tensor, nn

import lowtune

VOCABULARY, HIDDEN, HEAD, INNER, LAYERS, BATCH = 32768, 1024, 128, 3072, 6, 16
LENGTH, STEPS, WARM_UP, ROUNDS = 1024, 40, 5, 9


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        # The residual stream shares the incoming gradient, so it may not be overwritten.
        return ops.LigerRMSNormFunction.apply(x, self.weight, 1e-6, 0.0, "llama", False)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(Norm(width) for width in (HIDDEN, HIDDEN, HEAD, HEAD))
        self.query, self.key, self.value, self.out = (nn.Linear(HIDDEN, HIDDEN, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(HIDDEN, INNER, bias=False) for _ in range(2))
        self.down = nn.Linear(INNER, HIDDEN, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.norms[0](x)
        q, k, v = (project(normed).unflatten(-1, (-1, HEAD)) for project in (self.query, self.key, self.value))
        q, k = ops.LigerRopeFunction.apply(self.norms[2](q).transpose(1, 2), self.norms[3](k).transpose(1, 2), cos, sin)
        attended = nn.functional.scaled_dot_product_attention(q, k, v.transpose(1, 2), is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(ops.LigerSiLUMulFunction.apply(self.gate(normed), self.up(normed)))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.blocks = nn.Embedding(VOCABULARY, HIDDEN), nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = Norm(HIDDEN), nn.Linear(HIDDEN, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1] - 1, device="cuda")[None, :, None]
        angles = (positions * 10000 ** -torch.linspace(0, 1, HEAD // 2, device="cuda")).repeat(1, 1, 2)
        x, cos, sin = self.embedding(tokens[:, :-1]), angles.cos().bfloat16(), angles.sin().bfloat16()
        for block in self.blocks:
            x = block(x, cos, sin)
        logits = self.head(self.norm(x)).flatten(0, 1)
        return ops.LigerCrossEntropyFunction.apply(logits, tokens[:, 1:].flatten(), None)[0]


def stepper() -> Callable[[], Tensor]:
    """Trains one more step at each call, and gives its loss."""
    torch.manual_seed(0)
    model = Transformer().to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    positions = torch.arange(LENGTH + 1, device="cuda")

    def step() -> Tensor:
        # Counting upwards from a random token is something to learn.
        loss = model((torch.randint(4096, (BATCH, 1), device="cuda") + positions) % 4096)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def milliseconds(step: Callable[[], object], count: int) -> float:
    """The median, after a warm-up."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(count)]
    for mark in marks:
        step()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(marks[WARM_UP:]))


if __name__ == "__main__":
    train, losses = stepper(), []
    time = milliseconds(lambda: losses.append(train()), STEPS)
    shown = ", ".join(f"{float(losses[step]):.4f}" for step in (0, 4, 9, 19, STEPS - 1))
    print(f"{time:.2f} ms a step; losses at steps 1, 5, 10, 20, {STEPS}: {shown}")
    for presets in sys.argv[1:]:
        stock, tuned = [], []
        for _ in range(ROUNDS):
            stock.append(milliseconds(train, 2 * WARM_UP))
            with lowtune.apply(presets, strict=True):
                tuned.append(milliseconds(train, 2 * WARM_UP))
        print(f"In alternation: {statistics.median(stock):.2f} ms stock, {statistics.median(tuned):.2f} ms tuned")
