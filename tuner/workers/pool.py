"""All the workers of one command, and the private compile cache that they share."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from lowtune.files import scratch_folder
from lowtune.lowering.triton_compat.environment import PRIVATE_CACHE
from lowtune.workers.cache import Cache
from lowtune.workers.process import Failure, Reply, Worker, is_loss

# One GPU cannot check and time faster than this many workers compile.
MAX_COMPILERS = 32
# For a worker to import torch and find its GPU.
START_SECONDS = 120
DEVICE_LIFETIME_CALLS = 1000
Ask = TypeVar("Ask")
COMPILER, DEVICE = "lowtune.workers.compiling", "lowtune.device.requests"


def worker_environment(scratch: Path, cache: Cache) -> dict[str, str]:
    return {
        "TRITON_CACHE_DIR": str(cache.folder),
        PRIVATE_CACHE: str(cache.folder),
        # A killed compiler leaves its temporary files behind.
        "TMPDIR": str(scratch),
        "TRITON_ALWAYS_COMPILE": "0",
        "TRITON_STORE_BINARY_ONLY": "0",
        # The interpreter has no lowering to steer.
        "TRITON_INTERPRET": "0",
        "OMP_NUM_THREADS": "1",
        # AMD's runtime would write the GPU's memory to the user's folder for each candidate that faults.
        "HSA_DISABLE_COREDUMP_ON_EXCEPTION": "1",
    }


def _easiest_first(workers: Iterable[Worker]) -> list[Worker]:
    """Idle ones, stopped ones, those with the stalest answers, and last those that would have to be killed."""
    available = (each for each in workers if each.is_available)
    return sorted(available, key=lambda each: (each.is_working, each.is_busy, not each.is_running, each.asked_at))


class WorkerPool:
    def __init__(self, compilers: int | None = None, masks: Sequence[Mapping[str, str]] = ()) -> None:
        """There is a device worker for each mask, or else one for the default GPU."""
        self._cleanup = contextlib.ExitStack()
        scratch = self._cleanup.enter_context(scratch_folder())
        self.cache = Cache(scratch / "cache")
        self._environment = environment = worker_environment(scratch, self.cache)
        count = compilers or min(MAX_COMPILERS, len(os.sched_getaffinity(0)))
        # The first is always on this machine.
        self.compilers = [Worker(environment, COMPILER) for _ in range(count)]
        self.devices = [Worker({**environment, **mask}, DEVICE) for mask in masks or [{}]]
        # The pools that it was split into, itself among them, and that are still in use.
        self.parts = [self]

    @property
    def device(self) -> Worker:
        return next((worker for worker in self.devices if worker.is_available), self.devices[0])

    def start(self, *, with_device: bool) -> None:
        """Call it between launches: a device worker that has served its time is replaced."""
        for worker in self.devices:
            worker.retire_after(DEVICE_LIFETIME_CALLS)
        for worker in (*self.compilers, *(self.devices if with_device else [])):
            worker.start()

    def split(self, count: int) -> list["WorkerPool"]:
        """Up to `count` pools that work side by side, each with GPUs of its own. This one still stops all workers."""
        devices = sorted(self.devices, key=lambda worker: not worker.is_available)
        if (count := min(count, sum(worker.is_available for worker in devices))) < 2:
            return [self]
        parts = [copy.copy(self) for _ in range(count)]
        for number, part in enumerate(parts):
            part.devices, part.compilers, part.parts = devices[number::count], self.compilers[number::count], parts
            if not part.compilers or part.compilers[0].mask is None:
                part.compilers.insert(0, Worker(self._environment, COMPILER))
        self.compilers = [worker for part in parts for worker in part.compilers]
        self.cache.searches = count
        return [*parts]

    @property
    def is_stranded(self) -> bool:
        """Whether it has lost all its GPUs."""
        return not any(worker.is_available for worker in self.devices)

    def hand_over(self) -> None:
        """Gives its workers to the part that has the fewest GPUs, if any is left."""
        if others := [part for part in self.parts if part is not self]:
            self.parts.remove(self)
            heir = min(others, key=lambda part: sum(worker.is_available for worker in part.devices))
            heir.devices += self.devices
            heir.compilers += self.compilers

    @property
    def spare_compilers(self) -> list[Worker]:
        """The compile workers that could work ahead now. The first is kept for calls that somebody waits for."""
        return _easiest_first(each for each in self.compilers[1:] if not each.is_working)

    def begin(self, function: Callable[[Any], Any], jobs: Iterable[Any], seconds: float) -> None:
        """Starts as many as there are spare workers for. `map` picks them up, unless their workers are needed first."""
        self._hand_out(function, [*jobs], self.spare_compilers, seconds)

    def map(self, function: Callable[[Ask], Reply], jobs: Iterable[Ask], seconds: float) -> list[Reply | Failure]:
        """Each job's value or `Failure`, from the compile workers."""
        outcomes, waiting = [], [*jobs]
        while waiting:
            workers = _easiest_first(self.compilers)
            batch, waiting = waiting[: len(workers)], waiting[len(workers) :]
            answers = [worker.result() for worker in self._hand_out(function, batch, workers, seconds)]
            for outcome, job in zip(answers, batch, strict=True):
                outcomes.append(self.compilers[0].call(function, job, seconds=seconds) if is_loss(outcome) else outcome)
        return outcomes

    def _hand_out(
        self, function: Callable[[Any], Any], jobs: list[Any], workers: list[Worker], seconds: float
    ) -> list[Worker]:
        """The worker that has each job, as far as `workers` go. One that has it already keeps it."""
        holders: dict[int, Worker] = {}
        for number, job in enumerate(jobs):
            others = (each for each in self.compilers if each.is_busy and each not in holders.values())
            if holder := next((each for each in others if each.request == (function, job)), None):
                holders[number] = holder
        unheld = [number for number in range(len(jobs)) if number not in holders]
        for number, worker in zip(unheld, [each for each in workers if each not in holders.values()], strict=False):
            worker.submit(function, jobs[number], seconds=seconds)
            holders[number] = worker
        return [holders[number] for number in sorted(holders)]

    def recall(self) -> None:
        """Ends whatever the compile workers still do that nobody waits for."""
        for worker in self.compilers:
            worker.drop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self.compilers, *self.devices):
            worker.stop()
        self._cleanup.close()
