"""A whole tuning run. Importing torch takes seconds, so the program and the workers are started before that."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from lowtune.files import scratch_folder
from lowtune.lowering.errors import InputError
from lowtune.session.request import Request, output_folder
from lowtune.workers.pool import START_SECONDS, WorkerPool
from lowtune.workers.process import Failure, Worker

# NVIDIA's, AMD's and WSL's. They are only a hint, since a device worker also starts when it is first needed.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
if TYPE_CHECKING:
    from lowtune.launch.gpu import Gpu
    from lowtune.session.session import Outcome


def tune(request: Request, out: Path, ray: str | None = None) -> "Outcome":
    """Captures, searches, checks and measures; writes presets and a report in `out`. `request` may be a draft."""
    # Captures can be large, and the system's temporary folder is often small or in memory.
    with make_pool(request, ray) as (pool, request), scratch_folder(output_folder(out)) as scratch:
        pool.start(with_device=any(Path(file).exists() for file in DRIVER_FILES))
        with request.started(scratch) as program:
            from lowtune.session import tasks
            from lowtune.session.schedule import tune_in_order

            request = request.placed()
            captures = tasks.awaited_captures(request, program)
        session = tune_in_order(request, captures, pool, out)
    return session.finish()


@contextlib.contextmanager
def make_pool(request: Request, ray: str | None) -> Iterator[tuple[WorkerPool, Request]]:
    """The pool, and the request as it stands for the pool's GPUs."""
    config = request.config
    if ray is not None:
        from lowtune.cluster.pool import ray_pool

        if isinstance(config.devices, list):
            raise InputError("--devices numbers this machine's GPUs, and --ray takes the cluster's; choose one")

        def arch_for(gpu: "Gpu | None") -> str:
            return (request.on(gpu) if gpu else request).target.arch

        with WorkerPool(1) as pool, ray_pool(pool, ray, config.workers, request.observer.warn, arch_for) as gpu:
            yield pool, request.on(gpu) if gpu else request
    elif config.devices is not None:
        from lowtune.launch.gpu import chosen_gpus

        masks = chosen_gpus(config.devices)
        with WorkerPool(config.workers, [*masks.values()]) as pool:
            pool.start(with_device=True)
            yield pool, request.on(_common_model(dict(zip(masks, pool.devices, strict=True))))
    else:
        with WorkerPool(config.workers) as pool:
            yield pool, request


def _common_model(workers: dict[int, Worker]) -> "Gpu":
    """The workers are asked, so that the coordinator takes no memory on their GPUs."""
    from lowtune.launch.gpu import Gpu, current_gpu

    numbers: dict[Gpu, list[str]] = {}
    for number, worker in workers.items():
        found = worker.call(current_gpu, seconds=START_SECONDS)
        if not isinstance(found, Gpu):
            reason = found.message if isinstance(found, Failure) else "torch does not find it"
            raise InputError(f"GPU {number} cannot be used: {reason}; leave it out of --devices")
        numbers.setdefault(found, []).append(str(number))
    if len(numbers) > 1:
        choices = " or ".join(f"--devices {','.join(each)} ({gpu.model})" for gpu, each in numbers.items())
        raise InputError(f"the GPUs differ, and a preset is for one model; choose {choices}")
    return next(iter(numbers))
