"""Notices the user's Triton kernels inside torch.compile, which launches them itself."""

import functools
import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any

# It takes a second to import, so it is patched only once the program imports it.
MODULE = "torch._higher_order_ops.triton_kernel_wrap"
REASON = "it is inside torch.compile, which compiles and launches it itself"


@functools.cache
def watch_torch_compile(listener: Callable[[str], None]) -> None:
    """The listener gets the name of each kernel that is traced from now on."""

    def patch(module: Any) -> None:
        add_kernel = module.KernelSideTable.add_kernel

        @functools.wraps(add_kernel)
        def noticing(table: Any, kernel: Any) -> Any:
            listener(getattr(kernel, "base_fn", kernel).__name__)
            return add_kernel(table, kernel)

        module.KernelSideTable.add_kernel = noticing

    if MODULE in sys.modules:
        patch(sys.modules[MODULE])
    else:
        sys.meta_path.insert(0, _Finder(patch))


class _Finder:
    def __init__(self, patch: Callable[[Any], None]) -> None:
        self._patch = patch

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        if name != MODULE:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            self._patch(module)

        spec.loader.exec_module = exec_module
        return spec
