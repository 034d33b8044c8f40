"""What a bug report needs to know of a machine. It imports neither torch nor Triton, which may be the fault."""

import contextlib
import os
import platform
from importlib import metadata
from pathlib import Path

TRITONS = ("triton", "triton-rocm", "pytorch-triton", "pytorch-triton-rocm")
PACKAGES = ("lowtune", "torch", *TRITONS, "rocm-sdk-core", "amdsmi", "nvidia-ml-py")
MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
# Only their names are given, since their values are paths.
PATH_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "ROCPROFILER_REGISTER_LIBRARY", "LD_PRELOAD", "LOWTUNE_KNOBS")


def machine_facts() -> dict[str, str]:
    facts = {"system": platform.platform(), "cores": str(len(os.sched_getaffinity(0)))}
    facts["python"] = platform.python_version()
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            facts[name] = metadata.version(name)
    for driver in ("amdgpu", "nvidia"):
        with contextlib.suppress(OSError):
            facts[f"{driver} driver"] = Path("/sys/module", driver, "version").read_text(encoding="utf-8").strip()
    facts |= {name: repr(os.environ[name]) for name in (*MASKS, "HSA_OVERRIDE_GFX_VERSION") if name in os.environ}
    return facts | {name: "set" for name in PATH_VARIABLES if name in os.environ}
