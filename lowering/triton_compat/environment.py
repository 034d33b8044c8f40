"""What shapes Triton's binaries from outside: its targets, its tools, and variables that a program may set itself."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.runtime import cache

from lowtune.lowering.targets import Target

# Set to the cache's folder, where that is removed after the run.
PRIVATE_CACHE = "LOWTUNE_PRIVATE_CACHE"
# These reach Triton's cache key through the options, and so are missing from its own list.
_THROUGH_OPTIONS = ("TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION", "TRITON_FORCE_DISABLE_FP_FUSION", "TRITON_DEBUG")


def compiler_environment() -> dict[str, str]:
    names = sorted({*get_cache_invalidating_env_vars(), *_THROUGH_OPTIONS, "PTXAS_OPTIONS"})
    return {name: os.environ[name] for name in names if name in os.environ}


def adopt_environment(variables: Mapping[str, str]) -> None:
    """Makes this process compile as the captured program did."""
    for name in compiler_environment():
        del os.environ[name]
    os.environ.update(variables)


@contextlib.contextmanager
def borrowed_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """As `adopt_environment`, for a process that is the caller's. Mostly it has these variables already."""
    if (before := compiler_environment()) == variables:
        yield
        return
    adopt_environment(variables)
    try:
        yield
    finally:
        adopt_environment(before)


def hash_compiler() -> None:
    """Triton does this once, for its cache's keys, in half a second. A cache that serves one run needs no such key."""
    if os.environ.get("TRITON_CACHE_DIR") == os.environ.get(PRIVATE_CACHE, ""):
        cache.triton_key = lambda: triton.__version__
    cache.triton_key()


def gpu_target(target: Target) -> Any:
    if target.vendor == "nvidia":
        return GPUTarget("cuda", int(target.arch[2:]), target.warp_size)
    return GPUTarget("hip", target.arch, target.warp_size)


def arch_of(gpu: Any) -> str:
    return f"sm{gpu.arch}" if gpu.backend == "cuda" else str(gpu.arch)


def compiler_versions(arch: str) -> dict[str, Any]:
    ptxas = triton.knobs.nvidia.ptxas.version if arch.startswith("sm") else None
    return {"triton": triton.__version__, "ptxas": ptxas}


def disassemblers() -> tuple[str, str]:
    """The paths of cuobjdump and nvdisasm."""
    return triton.knobs.nvidia.cuobjdump.path, triton.knobs.nvidia.nvdisasm.path


def amd_default(switch: str) -> bool:
    return bool(getattr(triton.knobs.amd, switch))


def amd_lowering_reads(option: str) -> bool:
    """Triton goes on accepting an option after it has stopped acting on it."""
    backend = backends["amd"].compiler
    return any(option in stage.__code__.co_names for stage in (backend.make_ttgir, backend.make_llir))
