"""Whether this process could use a GPU, found out without starting its runtime.

Once HIP or CUDA has started, a forked child cannot use it, and a change of *_VISIBLE_DEVICES has no effect.
"""

import contextlib
import os
from pathlib import Path

import torch

DEVICES, TOPOLOGY = Path("/dev"), Path("/sys/class/kfd/kfd/topology/nodes")


def has_gpu() -> bool:
    """torch's count starts the runtime on ROCm without amdsmi, and on a MIG instance. With amdsmi it may be 0."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return True
    if torch.version.hip:
        return _has_amd_gpu()
    if torch.version.cuda and os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-"):
        return True
    return torch.cuda.device_count() > 0


def _has_amd_gpu() -> bool:
    """ROCr masks first. HIP counts within what is left, and reads CUDA's variable where its own is unset."""
    count = _amd_gpus()
    hip_mask = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    for mask in (os.environ.get("ROCR_VISIBLE_DEVICES"), hip_mask):
        if mask is not None:
            count = min(count, _named(mask, count))
    return count > 0


def _named(mask: str, count: int) -> int:
    """A list ends at the first entry that names no GPU."""
    names = [name.strip() for name in mask.split(",")]
    are_valid = [name.startswith("GPU-") or (name.isdecimal() and int(name) < count) for name in names]
    return [*are_valid, False].index(False)


def _amd_gpus() -> int:
    """The kernel lists the host's GPUs. A container may open only some."""
    if not _may_open(DEVICES / "kfd"):
        # WSL has one file for all.
        return int(_may_open(DEVICES / "dxg"))
    count = 0
    for node in TOPOLOGY.glob("*/properties"):
        with contextlib.suppress(OSError):
            fields = dict(line.partition(" ")[::2] for line in node.read_text(encoding="ascii").splitlines())
            is_gpu = fields.get("simd_count", "0") != "0"
            count += is_gpu and _may_open(DEVICES / "dri" / f"renderD{fields.get('drm_render_minor')}")
    return count


def _may_open(device: Path) -> bool:
    return os.access(device, os.R_OK | os.W_OK)
