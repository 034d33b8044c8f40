"""Triton's cache of binaries."""

import triton


def cache_folder() -> str:
    return str(triton.knobs.cache.dir)
