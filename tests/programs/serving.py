"""A server in small: warm-up on zeros, a CUDA graph that is replayed, and a second thread that launches meanwhile."""

import threading

import torch
import triton
import triton.language as tl


@triton.jit
def step(X, rounds):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(X + at)
    for _ in range(rounds):
        x = tl.sqrt(x * x)
    tl.store(X + at, x + 1)


heavy, light, unseen = (torch.zeros(size * 1024, device="cuda") for size in (4096, 1, 2))
for _ in range(20):
    step[(1,)](light, 0)
binary = step[(4096,)](heavy, 2000)
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
torch.cuda.synchronize()


def launch_aside():
    with torch.cuda.stream(side):
        step[(2,)](unseen, 0)


with torch.cuda.graph(graph):
    step[(4096,)](heavy, 2000)
    thread = threading.Thread(target=launch_aside)
    thread.start()
    thread.join()
for _ in range(9):
    graph.replay()
binary[(4096, 1, 1)](heavy, 2000)
torch.cuda.synchronize()
assert [round(float(each.mean())) for each in (heavy, light, unseen)] == [11, 20, 1]
print("all ran")
