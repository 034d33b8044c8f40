"""Gives up a candidate whose tiles cannot fit the GPU. Most of a large tile's time comes after its TTGIR."""

import contextlib
import enum
import math
from typing import Any

from lowtune.lowering.errors import TooLarge
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.types import bit_width, tensor_types
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.passes import Overlay, parse_module, with_globals


class Fit(enum.IntEnum):
    """What a kernel's tiles must fit in."""

    ANYTHING = 0
    SHARED_MEMORY = 1
    REGISTERS_TOO = 2


class _Allocated(Exception):
    """Ends a trial run of `make_llir`."""


def llir_if_it_fits(make_llir: Any, target: Target, fit: Fit, module: Any, *rest: Any) -> Any:
    text = str(module)
    # Groups of warps have counts of their own.
    if fit is Fit.REGISTERS_TOO and "scf.for" in text and "ttg.warp_specialize" not in text:
        threads = module.get_int_attr("ttg.num-warps") * module.get_int_attr("ttg.num-ctas") * target.warp_size
        if (needed := _carried_bits(Module(text)) // 32 // threads) >= (most := target.registers_per_thread):
            raise TooLarge(f"a loop keeps {needed} registers of tiles in each thread, which has {most} in all")
    if "ttg.local_alloc" in text:
        needed = _shared_bytes(make_llir, target, parse_module(text, module.context), rest)
        if needed > (most := target.shared_per_program):
            raise TooLarge(f"needs {needed} bytes of shared memory, and a program may have {most}")
    return make_llir(module, *rest)


def _carried_bits(module: Module) -> int:
    """Of floats, such as sums. LLVM may recompute an integer tile where it is needed."""
    loops = (tensor_types(loop.template) for loop in module.find("scf.for"))
    floats = ([each for each in tiles if each.element.startswith(("f", "bf"))] for tiles in loops)
    return max((sum(math.prod(each.shape) * bit_width(each.element) for each in tiles) for tiles in floats), default=0)


def _shared_bytes(make_llir: Any, target: Target, twin: Any, rest: tuple[Any, ...]) -> int:
    """Runs Triton's passes as far as its allocator, on a copy of the module."""
    function = getattr(make_llir, "__func__", make_llir)
    vendor = function.__globals__[target.vendor]
    name = "add_allocate_shared_memory" + "_nv" * (target.vendor == "nvidia")

    def allocate(manager: Any, *options: Any) -> None:
        getattr(vendor.passes.ttgpuir, name)(manager, *options)
        manager.run(twin, "allocate")
        raise _Allocated

    stopping = Overlay(vendor.passes, ttgpuir=Overlay(vendor.passes.ttgpuir, **{name: allocate}))
    owner = [make_llir.__self__] if function is not make_llir else []
    with contextlib.suppress(_Allocated):
        with_globals(function, **{target.vendor: Overlay(vendor, passes=stopping)})(*owner, twin, *rest)
    return int(twin.get_int_attr("ttg.shared"))
