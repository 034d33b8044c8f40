"""The workers for `tune`: on the default GPU, on those of `--devices`, or on the cluster of `--ray`."""

import contextlib
from collections.abc import Iterator

from lowtune.cli.output import warn
from lowtune.cli.request import Request
from lowtune.lowering.errors import InputError
from lowtune.workers.crew import Crew


@contextlib.contextmanager
def staffed(request: Request, ray: str | None) -> Iterator[tuple[Crew, Request]]:
    """The crew, and the request as it stands for the crew's GPUs."""
    config = request.config
    if ray is not None:
        from lowtune.cluster.hiring import hired

        if isinstance(config.devices, list):
            raise InputError("--devices numbers this machine's GPUs, and --ray takes the cluster's; choose one")
        with Crew(1) as crew, hired(crew, ray, config.workers, warn) as gpu:
            yield crew, request.on(gpu) if gpu else request
    elif config.devices is not None:
        from lowtune.workers.gpus import chosen_gpus, common_model

        masks = chosen_gpus(config.devices)
        with Crew(config.workers, [*masks.values()]) as crew:
            crew.start(with_device=True)
            yield crew, request.on(common_model(dict(zip(masks, crew.devices, strict=True))))
    else:
        with Crew(config.workers) as crew:
            yield crew, request
