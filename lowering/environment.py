"""The environment variables that shape Triton's binaries. A program may set them itself."""

import os
from collections.abc import Mapping

from lowtune.lowering.internals import cache_keyed_variables

# These reach Triton's cache key through the options, and so are missing from its own list.
_THROUGH_OPTIONS = ("TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION", "TRITON_FORCE_DISABLE_FP_FUSION", "TRITON_DEBUG")


def compiler_environment() -> dict[str, str]:
    names = sorted({*cache_keyed_variables(), *_THROUGH_OPTIONS, "PTXAS_OPTIONS"})
    return {name: os.environ[name] for name in names if name in os.environ}


def adopt_environment(variables: Mapping[str, str]) -> None:
    """Makes this process compile as the captured program did."""
    for name in compiler_environment():
        del os.environ[name]
    os.environ.update(variables)
