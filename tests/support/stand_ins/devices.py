"""torch's devices, masked as the vendors' pages on GPU isolation describe."""

import os
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget


@dataclass
class Device:
    """What `torch.cuda.get_device_properties` gives."""

    pci_bus_id: int
    uuid: str = ""
    name: str = "AMD Instinct MI300X"
    multi_processor_count: int = 304
    total_memory: int = 206_141_652_992
    L2_cache_size: int = 4 * 2**20
    pci_domain_id: int = 0
    pci_device_id: int = 0


def visible(devices, is_amd):
    """ROCr masks first. HIP counts in what is left, and takes CUDA's variable where its own is unset."""
    masks = [os.environ.get("CUDA_VISIBLE_DEVICES")]
    if is_amd:
        masks = [os.environ.get("ROCR_VISIBLE_DEVICES"), os.environ.get("HIP_VISIBLE_DEVICES", masks[0])]
    for mask in filter(None, masks):
        by_name = {name: each for place, each in enumerate(devices) for name in (str(place), f"GPU-{each.uuid}")}
        devices = [by_name[name] for name in mask.split(",") if name in by_name]
    return devices


def install(monkeypatch, devices, is_amd, current=0):
    target = GPUTarget("hip", "gfx942", 64) if is_amd else GPUTarget("cuda", 90, 32)
    monkeypatch.setattr(torch.version, "hip", "7.0.0" if is_amd else None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(visible(devices, is_amd)))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: visible(devices, is_amd)[index or current])
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=lambda: target))
    monkeypatch.setattr(triton.runtime, "driver", driver)
