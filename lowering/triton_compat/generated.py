"""Kernels that a generator such as Inductor specialises once, where Triton's JIT would go by each launch's values."""

import copy
import re
import threading
import types
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

# The attribute of the Python function that holds its terms. It is stored in captures.
TERMS = "lowtune_terms"


class Terms(TypedDict):
    """What the generator has settled about a kernel. It holds plain data only."""

    # These are part of the kernel's identity: types and divisibility, and the values of arguments that it folded.
    signature: dict[str, str]
    attributes: dict[tuple[int, ...], Any]
    constants: dict[str, Any]
    flavour: str
    # False for a kernel of the user's, which the generator only launches.
    is_generated: bool
    # The values that it guarantees to be right, for each constexpr that is free.
    free: dict[str, list[int]]
    # The arguments that are sizes, and by block the one that it divides.
    sizes: list[str]
    extents: dict[str, str]
    # The elements of a tile for each element of the free blocks.
    depth: int
    operators: NotRequired[list[str]]


def terms_of(kernel: Any) -> Terms | None:
    return getattr(kernel.fn, TERMS, None)


def free_constexprs(kernel: Any) -> Mapping[str, list[int]]:
    return terms["free"] if (terms := terms_of(kernel)) else {}


def with_terms(kernel: Any, name: str, terms: Terms) -> Any:
    """A copy of a JIT function under another name, which shares no cache with it."""

    def renamed(text: str) -> str:
        return re.sub(rf"^(\s*def\s+){kernel.fn.__name__}\b", rf"\g<1>{name}", text, count=1, flags=re.MULTILINE)

    old, twin = kernel.fn, copy.copy(kernel)
    function = types.FunctionType(old.__code__, old.__globals__, name, old.__defaults__, old.__closure__)
    # The module's name is a hash of its whole file, and would enter Triton's cache key.
    function.__qualname__, function.__module__, function.__annotations__ = name, "generated", old.__annotations__
    setattr(function, TERMS, terms)
    for stale in ("run", "_lowtune_run", "repr"):
        vars(twin).pop(stale, None)
    twin.fn, twin._repr, twin.launch_metadata, twin.pre_run_hooks = function, None, None, []
    twin.__name__ = twin.__qualname__ = twin._fn_name = name
    twin.__module__, twin.raw_src = function.__module__, [*map(renamed, kernel.raw_src)]
    twin._hash_lock, twin.used_global_vals = threading.RLock(), {}
    twin.device_caches = defaultdict(twin.create_binder)
    twin._unsafe_update_src(renamed(kernel.src))
    return twin


def option_names(backend: str, arch: int | str, warp_size: int) -> set[str]:
    """Those that the backend knows. `triton.compile` passes over any other, and a launch refuses it."""
    return {*vars(make_backend(GPUTarget(backend, arch, warp_size)).parse_options({}))}
