"""Training steps under torch.compile, with no Triton in the source. Needs a GPU.

lowtune tune examples/compiled_step.py
lowtune compare --presets lowtune-out examples/compiled_step.py
"""

import torch
from torch import nn

if __name__ == "__main__":
    layers = nn.Conv2d(3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.GELU(), nn.MaxPool2d(3, 2), nn.Conv2d(64, 8, 1)
    model = torch.compile(nn.Sequential(*layers).to("cuda", torch.bfloat16))
    for _ in range(10):
        loss = model(torch.randn(64, 3, 112, 112, device="cuda", dtype=torch.bfloat16)).square().mean()
        loss.backward()
    print(f"loss: {loss:.4f}")
