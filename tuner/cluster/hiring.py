"""Adds a cluster's free cores and GPUs to a crew."""

import contextlib
import time
from collections.abc import Callable, Iterator

from lowtune.cluster.connection import joined
from lowtune.cluster.link import CLOSE_SECONDS, POLL_SECONDS, Cluster
from lowtune.cluster.remote import RemoteWorker
from lowtune.launch.gpu import Gpu
from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.workers.crew import COMPILER, DEVICE, MAX_COMPILERS, START_SECONDS, Crew

# Once work can begin, the other workers get this long to show a fault. They may still join later.
STRAGGLER_SECONDS = 20


@contextlib.contextmanager
def hired(crew: Crew, address: str, compilers: int | None, warn: Callable[[str], None]) -> Iterator[Gpu | None]:
    """Gives the cluster's model of GPU. If it has none, the crew keeps its own device worker."""
    with joined(address) as ray:
        cluster, total, free = Cluster(ray, crew.cache), ray.cluster_resources(), ray.available_resources()
        cores, gpus = (max(int(free.get(name, 0)), int(total.get(name, 0) >= 1)) for name in ("CPU", "GPU"))
        if not (cores or gpus):
            raise InputError(f"the Ray cluster at {address} offers no CPU and no GPU")
        compiling = [RemoteWorker(cluster, COMPILER) for _ in range(min(cores, compilers or MAX_COMPILERS))]
        devices = [RemoteWorker(cluster, DEVICE) for _ in range(gpus)]
        workers = [*compiling, *devices]
        try:
            _wait_for(devices or compiling, workers, "GPU" if devices else "CPU")
            crew.compilers += compiling
            crew.devices = [*devices] or crew.devices
            yield cluster.gpus[0][0] if devices else None
            for refusal in dict.fromkeys(filter(None, (worker.link.refusal for worker in workers))):
                warn(f"a worker was left out: {refusal}")
        finally:
            cluster.is_closing = True
            until = time.monotonic() + 2 * CLOSE_SECONDS
            for worker in workers:
                worker.link.join(max(0, until - time.monotonic()))


def _wait_for(needed: list[RemoteWorker], workers: list[RemoteWorker], resource: str) -> None:
    until = time.monotonic() + START_SECONDS
    while time.monotonic() < until and not all(worker.is_available for worker in workers):
        for refusal in filter(None, (worker.link.refusal for worker in workers)):
            raise InputError(refusal)
        if any(worker.is_available for worker in needed):
            until = min(until, time.monotonic() + STRAGGLER_SECONDS)
        time.sleep(POLL_SECONDS / 5)
    if not any(worker.is_available for worker in needed):
        raise LowtuneError(f"no {resource} of the cluster came free in {START_SECONDS} s; see `ray status`")
