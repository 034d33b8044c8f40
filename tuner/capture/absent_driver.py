"""Stands in for Triton's driver where there is no GPU."""

from typing import Any

import torch

from lowtune.lowering.internals import gpu_target
from lowtune.lowering.targets import Target


class AbsentDriver:
    """Answers the questions that programs ask Triton's driver before they launch."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.utils = self

    def get_current_target(self) -> Any:
        return gpu_target(self._target)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_device_interface(self) -> None:
        raise RuntimeError("the program times a kernel, and there is no GPU")

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "multiprocessor_count": self._target.units,
            "max_num_regs": self._target.registers_per_unit,
            "max_shared_mem": self._target.shared_per_program,
            "warpSize": self._target.warp_size,
        }
