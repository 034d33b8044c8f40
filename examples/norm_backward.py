"""RMS norm's backward pass in bf16. Each program takes a run of rows. Arguments: ROWS WIDTH."""

import sys

import torch
import triton
import triton.language as tl

PROGRAMS = 132


@triton.jit
def norm_backward(X, Gain, InverseRms, GradOut, GradX, GradGainParts, rows, width, run, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    gain = tl.load(Gain + column, inside, 0.0).to(tl.float32)
    grad_gain = tl.zeros((BLOCK,), tl.float32)
    first = tl.program_id(0) * run
    for row in range(first, tl.minimum(first + run, rows)):
        at = row * width + column
        inverse_rms = tl.load(InverseRms + row)
        normed = tl.load(X + at, inside, 0.0).to(tl.float32) * inverse_rms
        grad_out = tl.load(GradOut + at, inside, 0.0).to(tl.float32)
        grad_gain += grad_out * normed
        grad_normed = grad_out * gain
        along_input = tl.sum(grad_normed * normed) / width
        tl.store(GradX + at, (grad_normed - normed * along_input) * inverse_rms, inside)
    tl.store(GradGainParts + tl.program_id(0) * width + column, grad_gain, inside)


def gradients(x: torch.Tensor, gain: torch.Tensor, grad_out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    rows, width = x.shape
    inverse_rms = x.float().square().mean(1).rsqrt()
    grad_x, parts = torch.empty_like(x), inverse_rms.new_empty(PROGRAMS, width)
    run, block = triton.cdiv(rows, PROGRAMS), triton.next_power_of_2(width)
    norm_backward[(PROGRAMS,)](x, gain, inverse_rms, grad_out, grad_x, parts, rows, width, run, block, num_warps=8)
    return grad_x, parts.sum(0)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows, width = map(int, sys.argv[1:] or (8192, 4096))
    x, grad_out = (torch.randn(rows, width, device=device, dtype=torch.bfloat16) for _ in range(2))
    gain = torch.randn(width, device=device, dtype=torch.bfloat16)
    found = gradients(x, gain, grad_out)
    if device == "cuda":
        inputs = x.float().requires_grad_(), gain.float().requires_grad_()
        out = torch.nn.functional.rms_norm(inputs[0], (width,), inputs[1], eps=0.0)
        for ours, expected in zip(found, torch.autograd.grad(out, inputs, grad_out.float()), strict=True):
            torch.testing.assert_close(ours.float(), expected, rtol=1e-2, atol=1e-2)
        print("norm_backward agrees with torch")
