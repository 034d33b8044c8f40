"""The GPU that this process would launch on."""

from dataclasses import dataclass

import torch
import triton

from lowtune.lowering.internals import arch_of


@dataclass(frozen=True)
class Gpu:
    model: str
    arch: str


def current_gpu() -> Gpu | None:
    if not torch.cuda.is_available():
        return None
    return Gpu(torch.cuda.get_device_name(), arch_of(triton.runtime.driver.active.get_current_target()))
