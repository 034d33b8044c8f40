"""With no GPU, answers a program's `torch.cuda` queries for the target, so that it gets as far as its launches.

`is_available` and `device_count` are left alone, so the program still chooses the CPU for its tensors. Nothing here
allocates or times: `device="cuda"`, events and graphs fail as they do without lowtune.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from lowtune.capture.undoing import wrapped
from lowtune.launch.presence import has_gpu
from lowtune.lowering.targets import KIB, MAX_THREADS, Target

MIB, GIB = KIB**2, KIB**3
# What a CUDA kernel gets unless it opts in to more.
DEFAULT_SHARED = 48 * KIB


@dataclass(frozen=True)
class _Model:
    name: str
    capability: tuple[int, int]
    # As advertised. A driver reports a little less.
    memory_gib: int
    # On a GPU of several dies, AMD's driver reports the cache of one.
    l2_mib: int


# For each architecture, the GPU that has its target's number of SMs or CUs.
_MODELS = {
    "sm80": _Model("NVIDIA A100-SXM4-80GB", (8, 0), 80, 40),
    "sm86": _Model("NVIDIA A40", (8, 6), 48, 6),
    "sm89": _Model("NVIDIA L40S", (8, 9), 48, 96),
    "sm90": _Model("NVIDIA H100 80GB HBM3", (9, 0), 80, 50),
    "sm100": _Model("NVIDIA B200", (10, 0), 180, 126),
    "sm120": _Model("NVIDIA GeForce RTX 5090", (12, 0), 32, 96),
    "gfx90a": _Model("AMD Instinct MI210", (9, 0), 64, 8),
    "gfx942": _Model("AMD Instinct MI300X", (9, 4), 192, 4),
    "gfx950": _Model("AMD Instinct MI355X", (9, 5), 288, 4),
}


def device_properties(target: Target) -> SimpleNamespace:
    """Under torch's names. Those of one physical GPU, such as its UUID and clocks, are missing."""
    model, is_amd = _MODELS[target.arch], target.vendor == "amd"
    return SimpleNamespace(
        name=model.name,
        gcnArchName=target.arch if is_amd else model.name,
        major=model.capability[0],
        minor=model.capability[1],
        total_memory=model.memory_gib * GIB,
        L2_cache_size=model.l2_mib * MIB,
        multi_processor_count=target.units,
        warp_size=target.warp_size,
        max_threads_per_block=MAX_THREADS,
        max_threads_per_multi_processor=target.warps_per_unit * target.warp_size,
        regs_per_multiprocessor=target.registers_per_unit,
        shared_memory_per_block=target.shared_per_program if is_amd else DEFAULT_SHARED,
        shared_memory_per_block_optin=target.shared_per_program,
        shared_memory_per_multiprocessor=target.shared_per_unit,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


class _IdleStream:
    """The default stream, on which nothing ever runs."""

    cuda_stream = device_index = 0

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass


@contextlib.contextmanager
def answer_queries(target: Target) -> Iterator[None]:
    """Any device stands for the target, the CPU included: a program asks about the one that its tensors are on."""
    properties, stream = device_properties(target), _IdleStream()
    # `get_device_name` and `get_device_capability` go through `get_device_properties`.
    answers = {
        "get_device_properties": properties,
        "mem_get_info": (properties.total_memory, properties.total_memory),
        "is_bf16_supported": True,
        "is_tf32_supported": target.arch != "gfx90a",
        "is_current_stream_capturing": False,
        "current_device": 0,
        "current_stream": stream,
        "default_stream": stream,
        **dict.fromkeys(("init", "set_device", "set_stream", "synchronize", "reset_peak_memory_stats")),
    }
    with contextlib.ExitStack() as changes:
        for name, answer in answers.items():
            changes.enter_context(wrapped(torch.cuda, name, _while_absent(_constant(answer))))
        changes.enter_context(wrapped(torch.cuda.device, "__init__", _while_absent(_select_no_device)))
        yield


def _constant(answer: object) -> Callable[..., object]:
    return lambda *args, **kwargs: answer


def _select_no_device(context: torch.cuda.device, device: object) -> None:
    """torch's context does nothing for a negative index."""
    context.idx = context.prev_idx = -1


def _while_absent(substitute: Callable[..., object]) -> Callable[..., object]:
    def query(original: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        # A worker that is shown its GPU after its imports selects that GPU before any launch, so each call asks anew.
        return (original if has_gpu() else substitute)(*args, **kwargs)

    return query
