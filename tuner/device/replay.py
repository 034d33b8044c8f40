"""The program that a profiler runs: one launch of a capture for each of some settings."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import torch
import triton

from lowtune.capture.store import Capture
from lowtune.device.buffers import Buffers
from lowtune.launch.call import Variant
from lowtune.launch.settings import Candidate, Settings
from lowtune.lowering.targets import Target, find_target
from lowtune.lowering.triton_compat.environment import adopt_environment
from lowtune.profiles.timing import last_level_cache_bytes

# Holds the arguments of `main`. On a command line, their quotes and spaces would have to survive the profiler.
TASK = "LOWTUNE_REPLAY"


def replay(capture: Capture, target: Target, field: Sequence[Candidate], device: str = "cuda") -> None:
    adopt_environment(capture.manifest.environment)
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
    storages = Buffers(capture.manifest.storages, 1, device).storages()
    launch = capture.launch_on(storages)
    evictor = torch.zeros(2 * last_level_cache_bytes() // 4, device=device)
    # For ncu. A name would not single a launch out: torch has a reduce_kernel, too.
    marked: Any = torch.cuda.profiler.profile if target.vendor == "nvidia" else contextlib.nullcontext
    for candidate in field:
        for storage, content in zip(storages, capture.read_storages(), strict=True):
            storage.copy_(content)
        # The author's hooks run here, and may launch kernels of their own.
        call = launch.resolve(*candidate)
        variant = Variant(call, target)
        variant.load(call)
        # Reading evicts the cache without leaving dirty lines for the launch to write back.
        evictor.sum()
        torch.cuda.synchronize()
        with marked():
            variant.run(call)
            torch.cuda.synchronize()


def _end_with(owner: int) -> None:
    """A profiler stands between us, and may have put this process in a group of its own."""
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(owner).wait()
    os.kill(os.getpid(), signal.SIGKILL)


def main(folder: str, arch: str, units: int, field: list[tuple[Settings, list[str]]], owner: int) -> None:
    threading.Thread(target=_end_with, args=[owner], daemon=True).start()
    try:
        target = replace(find_target(arch), units=units)
        replay(Capture(Path(folder)), target, [Candidate(each, frozenset(names)) for each, names in field])
    except Exception as error:
        # One line, which can be told from the profiler's own output.
        sys.exit(f"error in the replay: {type(error).__name__}: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main(**json.loads(os.environ[TASK]))
