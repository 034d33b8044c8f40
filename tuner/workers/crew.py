"""All the workers of one command, and the private compile cache that they share."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any, Self

from lowtune.scratch import scratch_folder
from lowtune.workers.cache import Cache
from lowtune.workers.process import Worker

# One GPU cannot check and time faster than this many workers compile.
MAX_COMPILERS = 32


class Crew:
    def __init__(self, compilers: int | None = None) -> None:
        self._cleanup = contextlib.ExitStack()
        scratch = self._cleanup.enter_context(scratch_folder())
        self.cache = Cache(scratch / "cache")
        environment = {
            "TRITON_CACHE_DIR": str(self.cache.folder),
            # A killed compiler leaves its temporary files behind.
            "TMPDIR": str(scratch),
            "TRITON_ALWAYS_COMPILE": "0",
            "TRITON_STORE_BINARY_ONLY": "0",
            "OMP_NUM_THREADS": "1",
            # AMD's runtime would write the GPU's memory to the user's folder for each candidate that faults.
            "HSA_DISABLE_COREDUMP_ON_EXCEPTION": "1",
        }
        count = compilers or min(MAX_COMPILERS, len(os.sched_getaffinity(0)))
        self.compilers = [Worker(environment, "lowtune.workers.compiling") for _ in range(count)]
        self.device = Worker(environment, "lowtune.device.service")

    def start(self, *, with_device: bool) -> None:
        for worker in (*self.compilers, *([self.device] if with_device else [])):
            worker.start()

    def map(self, function: Callable[[Any], Any], jobs: Iterable[Any], seconds: float) -> list[Any]:
        """Each job's value or `Failure`, from the compile workers."""
        outcomes, pending = [], iter(jobs)
        while batch := [*zip(self.compilers, pending, strict=False)]:
            for worker, job in batch:
                worker.submit(function, job, seconds=seconds)
            outcomes += [worker.result() for worker, _ in batch]
        return outcomes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self.compilers, self.device):
            worker.stop()
        self._cleanup.close()
