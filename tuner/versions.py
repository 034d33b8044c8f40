"""The releases of torch and Triton that lowtune works with.

Neither is a declared dependency. torch pins its Triton, under a package name that differs between builds, so pip would
meet any requirement by replacing them or by laying one Triton over another. Each entry point checks them here instead.
"""

import importlib
import re
import sys

from lowtune.lowering.errors import InputError

OLDEST_TRITON, NEWEST_TRITON = (3, 6), (3, 9)
# The releases whose GPU builds bring those. torch may be newer, as long as its Triton is not.
OLDEST_TORCH, NEWEST_TORCH = (2, 10), (2, 16)


def require_triton() -> None:
    """Raises `InputError`, with the cure, unless a supported Triton can be imported."""
    try:
        version = getattr(importlib.import_module("triton"), "__version__", None)
    except (ImportError, OSError) as error:
        if getattr(error, "name", None) != "triton":
            raise _unsupported(f"a Triton that fails to import ({error})") from None
        version = None
    # A mere folder called triton imports too.
    if version is None:
        raise _unsupported("no Triton")
    if not OLDEST_TRITON <= _release(version) <= NEWEST_TRITON:
        raise _unsupported(f"Triton {version}")


def require_torch_and_triton() -> None:
    """As `require_triton`. It does not import torch, which takes seconds."""
    require_triton()
    if (version := _torch_version()) is None:
        raise _unsupported("no torch")
    if _release(version) < OLDEST_TORCH:
        raise _unsupported(f"torch {version}")


def _torch_version() -> str | None:
    if version := getattr(sys.modules.get("torch"), "__version__", None):
        return str(version)
    from importlib import metadata

    try:
        return metadata.version("torch")
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> tuple[int, ...]:
    """A vendor's or a nightly build counts as its release: `2.10.0a0+git1`, `3.6.0+rocm7.2`."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _unsupported(found: str) -> InputError:
    old_torch, new_torch, old, new = (
        f"{major}.{minor}" for major, minor in (OLDEST_TORCH, NEWEST_TORCH, OLDEST_TRITON, NEWEST_TRITON)
    )
    return InputError(
        f"lowtune needs torch {old_torch} or later and Triton {old} to {new}, but {sys.executable} has {found}. "
        f"The CUDA and ROCm builds of torch {old_torch} to {new_torch} bring such a Triton; "
        f"beside a CPU build, run `pip install 'triton=={old}.*'`"
    )
