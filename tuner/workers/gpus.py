"""Which of this machine's GPUs get a device worker."""

import os
from collections.abc import Sequence
from typing import Literal

import torch

from lowtune.launch.gpu import Gpu, current_gpu
from lowtune.lowering.errors import InputError
from lowtune.workers.crew import START_SECONDS
from lowtune.workers.process import Failure, Worker


def chosen_gpus(asked: Literal["all"] | Sequence[int]) -> dict[int, dict[str, str]]:
    """By the user's numbers, the variables that leave a process only that GPU."""
    count = torch.cuda.device_count()
    if not count:
        raise InputError("--devices needs a GPU, and torch finds none; leave it out to rank candidates by an estimate")
    numbers = range(count) if asked == "all" else asked
    # HIP reads CUDA's variable where its own is unset. Both count within what ROCR_VISIBLE_DEVICES leaves.
    variables = ["HIP_VISIBLE_DEVICES"] * bool(torch.version.hip) + ["CUDA_VISIBLE_DEVICES"]
    variable = next((name for name in variables if os.environ.get(name)), None)
    for number in numbers:
        if number >= count:
            within = f", which count within {variable}={os.environ[variable]}" if variable else ""
            raise InputError(f"there is no GPU {number}; choose from {', '.join(map(str, range(count)))}{within}")
    names = os.environ[variable].split(",") if variable else [*map(str, range(count))]
    return {number: dict.fromkeys(variables, names[number].strip()) for number in numbers}


def common_model(workers: dict[int, Worker]) -> Gpu:
    """The workers are asked, so that the coordinator takes no memory on their cards."""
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
