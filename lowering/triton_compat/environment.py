"""What shapes Triton's binaries from outside: its targets, its tools, and variables that a program may set itself."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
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
# Unless the user has set it, Inductor points it at torch's own ptxas, in each process where it compiles.
PTXAS = "TRITON_PTXAS_PATH"


def compiler_environment(is_inductors: bool = False) -> dict[str, str]:
    """`is_inductors` asks for those of Inductor's compilations. torch's ptxas is given by its version, and no path."""
    names = sorted({*get_cache_invalidating_env_vars(), *_THROUGH_OPTIONS, "PTXAS_OPTIONS"})
    found = {name: os.environ[name] for name in names if name in os.environ}
    if (own := _torchs_ptxas()) and os.environ.get(PTXAS, own if is_inductors else None) == own:
        found[PTXAS] = f"torch's {triton.knobs.NvidiaTool.from_path(own).version}"
    return found


def can_compile_as(variables: Mapping[str, str]) -> bool:
    """Whether Inductor has switched ptxas in this process depends on its caches, so either choice can be borrowed."""
    theirs = compiler_environment(is_inductors=True)
    return variables in (theirs, {name: value for name, value in theirs.items() if name != PTXAS})


@functools.cache
def _torchs_ptxas() -> str | None:
    # Compile workers do not import torch.
    spec = importlib.util.find_spec("torch")
    path = Path(spec.origin).absolute().parent / "bin" / "ptxas" if spec and spec.origin else None
    return str(path) if path and os.access(path, os.X_OK) else None


def adopt_environment(variables: Mapping[str, str]) -> None:
    """Makes this process compile as the captured program did."""
    for name in compiler_environment():
        del os.environ[name]
    os.environ.update({name: value for name, value in variables.items() if name != PTXAS})
    if PTXAS in variables and (own := _torchs_ptxas()):
        os.environ[PTXAS] = own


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
    """Inductor's choice of ptxas does not count here: it is among an entry's variables."""
    if not arch.startswith("sm"):
        return {"triton": triton.__version__, "ptxas": None}
    # Triton has two, each with a variable of its own, and its releases divide the architectures differently.
    from triton.backends.nvidia.compiler import get_ptxas

    with borrowed_environment({name: value for name, value in compiler_environment().items() if name != PTXAS}):
        return {"triton": triton.__version__, "ptxas": get_ptxas(int(arch[2:])).version}


def disassemblers() -> tuple[str, str]:
    """The paths of cuobjdump and nvdisasm."""
    return triton.knobs.nvidia.cuobjdump.path, triton.knobs.nvidia.nvdisasm.path


def amd_default(switch: str) -> bool:
    return bool(getattr(triton.knobs.amd, switch))


def amd_lowering_reads(option: str) -> bool:
    """Triton goes on accepting an option after it has stopped acting on it."""
    backend = backends["amd"].compiler
    return any(option in stage.__code__.co_names for stage in (backend.make_ttgir, backend.make_llir))
