"""Finds the ROCm that torch was built with. Tools from another one load a second copy of its libraries."""

import importlib.util
import os
import re
from pathlib import Path

import torch

SYSTEM = Path("/opt")


def own_rocms() -> list[Path]:
    """The folders of the ROCm wheels in this environment, or else of the machine's ROCm of torch's release."""
    if wheel := importlib.util.find_spec("_rocm_sdk_core"):
        return [Path(folder) for folder in wheel.submodule_search_locations or ()]
    named = [Path(folder) for name in ("ROCM_PATH", "ROCM_HOME") if (folder := os.environ.get(name))]
    wanted = torch_release()
    return [root for root in (*named, *sorted(SYSTEM.glob("rocm*"))) if wanted and release_of(root) == wanted]


def torch_release() -> str | None:
    """Such as "7.1". Recent builds state it apart from HIP's version."""
    return _release(getattr(torch.version, "rocm", None) or torch.version.hip or "")


def release_of(root: Path) -> str | None:
    try:
        return _release((root / ".info" / "version").read_text(encoding="ascii", errors="replace"))
    except OSError:
        return None


def _release(version: str) -> str | None:
    return found[0] if (found := re.match(r"\d+\.\d+", version)) else None
