"""The GPU that this process would launch on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch

from lowtune.lowering.errors import InputError
from lowtune.lowering.targets import TARGETS, Target, find_target
from lowtune.lowering.triton_compat.environment import arch_of
from lowtune.lowering.triton_compat.launching import active_driver

# What ROCm calls any GPU that is missing from its table of names.
NAMELESS = ("", "AMD Radeon Graphics")


@dataclass(frozen=True)
class Gpu:
    model: str
    arch: str
    # Its SMs or CUs, which the model implies.
    units: int | None = field(default=None, compare=False)

    @property
    def target(self) -> Target:
        whole = find_target(self.arch)
        return replace(whole, units=self.units or whole.units)


def current_gpu() -> Gpu | None:
    if not torch.cuda.is_available():
        return None
    arch = arch_of(active_driver().get_current_target())
    units = torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count
    return Gpu(_amd_model(arch) if torch.version.hip else torch.cuda.get_device_name(), arch, units)


def _amd_model(arch: str) -> str:
    """Presets go by the model, and a partition has the name of its whole GPU."""
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    name, units = str(device.name).strip(), device.multi_processor_count
    if name in NAMELESS:
        return f"AMD {arch} ({units} CUs, {device.total_memory / 2**30:.0f} GiB)"
    return name if arch in TARGETS and units == TARGETS[arch].units else f"{name} ({units} CUs)"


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
