"""Runs the norm example eagerly and from a graph, and prints whether each loaded binary is pipelined."""

import runpy
import sys
from pathlib import Path

import torch
import triton

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "norm_backward.py"))
loaded = []
triton.knobs.runtime.kernel_load_end_hook.add(lambda module, function, name, files, digest: loaded.append(files))
x, grad_out = (torch.randn(int(sys.argv[1]), 4096, device="cuda", dtype=torch.bfloat16) for _ in range(2))
gain = torch.randn(4096, device="cuda", dtype=torch.bfloat16)
eager = example["gradients"](x, gain, grad_out)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    recorded = example["gradients"](x, gain, grad_out)
graph.replay()
assert torch.equal(eager[0], recorded[0])
# AMD pipelines through registers, which leaves no instruction of its own.
stage, mark = ("ttgir", "tt.num_stages") if torch.version.hip else ("ptx", "cp.async")
print("pipelined:", [mark in Path(files[f"norm_backward.{stage}"]).read_text() for files in loaded])
