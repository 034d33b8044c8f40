"""The program that is tuned and profiled, and whose kernel is timed."""

import contextlib
import sys
from typing import Any

import torch
import triton
import triton.language as tl

ELEMENTS, BLOCK = 2**22, 1024


@triton.jit  # type: ignore[untyped-decorator]
def halve(source: tl.tensor, sink: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sink + at, tl.load(source + at, at < size) * 0.5, at < size)


def make_arguments() -> tuple[torch.Tensor, torch.Tensor]:
    source = torch.rand(ELEMENTS, device="cuda" if torch.cuda.is_available() else "cpu")
    return source, torch.empty_like(source)


def launch(source: torch.Tensor, sink: torch.Tensor) -> None:
    halve[ELEMENTS // BLOCK,](source, sink, ELEMENTS, BLOCK)


if __name__ == "__main__":
    arguments = make_arguments()
    # ncu counts only what is marked.
    marked: Any = torch.cuda.profiler.profile if sys.argv[1:] == ["marked"] else contextlib.nullcontext
    with marked():
        launch(*arguments)
        if arguments[0].is_cuda:
            torch.cuda.synchronize()
