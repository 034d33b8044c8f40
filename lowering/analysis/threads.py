"""Whether the result depends on which thread of a program holds which element.

Triton orders no two threads' accesses to global memory. A kernel that needs such an order is right only under the
layouts that its author ran it with, most often with one warp.
"""

import math
import re
from collections.abc import Iterator

from lowtune.lowering.analysis.accesses import OPAQUE, Access, find_accesses, may_overlap
from lowtune.lowering.analysis.collisions import Collision, Collisions
from lowtune.lowering.analysis.dataflow import ATOMICS, ancestors, elementwise_sources, inner_loops, sources
from lowtune.lowering.analysis.hazards import float_atomic_kind, may_signal
from lowtune.lowering.analysis.ordering import earlier_accesses
from lowtune.lowering.analysis.signs import misjudged_divisions
from lowtune.lowering.ir.layouts import expanded
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import AtomicOp, Op, Value
from lowtune.lowering.site import Site
from lowtune.lowering.triton_compat.generated import free_constexprs

# PTX and AMDGCN that name a thread, or that exchange values between threads.
_THREAD_AWARE = re.compile(
    r"%(n?tid|laneid|n?warpid|lanemask)|\b(shfl|vote|match|redux|activemask|elect|bar|barrier|mma|wgmma)\.|matrix\."
    r"|\.shared|ds_|dpp|permlane|mbcnt|lane_b32"
)
_THROUGH_POINTERS = ("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load", "tt.atomic_store")


def thread_hazard(site: Site, ttgir: Module | None = None, is_reshaped: bool = False) -> str | None:
    """Why threads may depend on each other. Some reasons show only in a binary's layouts, which `ttgir` gives.

    `is_reshaped` is for a binary whose tiles, and even scalars, have more axes than the site's.
    """
    if any(_THREAD_AWARE.search(op.text) for op in site.module.find("tt.elementwise_inline_asm")):
        return "inline assembly tells threads apart"
    if any(map(_keeps_first_or_last, site.module.find("tt.reduce"))):
        return "a reduction picks among equals by their order, which follows the threads"
    if misjudged_divisions(site):
        return "it divides integers that may be negative, which Triton gets wrong where a thread holds several"
    collisions = Collisions(site)
    for first, second in _unordered_pairs(site, is_reshaped):
        is_shared = (first.writes or second.writes) and may_overlap(site, first, second)
        if is_shared and _may_race(first, second, site, collisions, ttgir, is_reshaped):
            written = (first if first.writes else second).label
            verb = "overwrite" if first.writes and second.writes else "read"
            return f"one thread may {verb} what another writes to {written}, with no barrier between"
        if _may_announce(second, first, site, is_reshaped):
            return f"an atomic on {second.label} may announce another thread's access to {first.label}, with no barrier"
    return None


def _keeps_first_or_last(reduction: Op) -> bool:
    """Whether its combiner chooses between two values that it never compares, as an argmax with no tie-break does."""
    body = reduction.regions[0]
    half = len(body.arguments) // 2
    pairs = [{*pair} for pair in zip(body.arguments[:half], body.arguments[half:], strict=True)]
    compared = [{*op.operands} for op in reduction.walk() if op.name.startswith("arith.cmp")]
    chosen = [{*op.operands[1:]} for op in reduction.walk() if op.name == "arith.select"]
    is_returned = any(value in body.arguments for value in body.ops[-1].operands)
    return is_returned or any(pair in chosen and pair not in compared for pair in pairs)


def _unordered_pairs(site: Site, is_reshaped: bool) -> Iterator[tuple[Access, Access]]:
    # In a kernel of flat tiles, each is dealt out over all warps. Otherwise a warp may have a whole tile to itself.
    is_flat = not is_reshaped and all(len(tile.shape) == 1 for op in site.module.kernel.walk() for tile in op.tiles)

    def is_explicit(op: Op) -> bool:
        return op.name in ("gpu.barrier", "ttg.barrier")

    def is_barrier(op: Op) -> bool:
        is_exchange = is_flat and op.name == "tt.reduce"
        return is_explicit(op) or (is_exchange and op.tiles[0].shape[0] > site.target.warp_size)

    # Triton may move a load up past a reduction, though never a store.
    for_loads, for_writes = earlier_accesses(site, is_explicit), earlier_accesses(site, is_barrier)
    for access in find_accesses(site):
        earlier = (for_writes if access.writes else for_loads)[access]
        yield from ((each, access) for each in earlier)
        if access.op.name in OPAQUE:
            yield access, access


def _may_race(
    first: Access, second: Access, site: Site, collisions: Collisions, ttgir: Module | None, is_reshaped: bool
) -> bool:
    names = {first.op.name, second.op.name}
    if all("descriptor" in name for name in names) or _commute(first.op, second.op):
        return False
    if not names <= {*_THROUGH_POINTERS}:
        return True
    if first is second and not any(_is_made_in(first.op.operands[0], loop) for loop in inner_loops(site.module.kernel)):
        # Elements of one store that share an address have no order under any layout.
        return False
    if first is second and free_constexprs(site.kernel.kernel):
        # Nor have its iterations, if the generator allows any blocks: a larger one makes them one store.
        return False
    collision = collisions.between(first, second)
    if collision is not Collision.SAME_POSITION or first is second:
        return collision is Collision.ANYWHERE
    load = next((each for each in (first, second) if not each.writes), None)
    # Several threads load each element of a small tile, and only one of them stores it.
    is_small = math.prod(first.shape) < (site.options["num_warps"] if ttgir else 1) * site.target.warp_size
    layouts_differ = ttgir is not None and not _share_a_layout(first, site.at(ttgir), is_reshaped)
    if load is first and load.op.result in ancestors(second.op.operands[1:2], _at_same_position):
        # Triton loads a small tile again for each layout that uses it.
        return is_small and (layouts_differ or not _is_only_stored(load, site))
    return bool(load and is_small) or layouts_differ


def _is_made_in(value: Value, loop: Op) -> bool:
    return any(each.owner is loop or each.owner.is_inside(loop) for each in ancestors([value]) if _may_change(each))


def _may_change(value: Value) -> bool:
    return value.is_argument or bool(value.owner.regions) or value.owner.name in ("tt.load", *ATOMICS, *OPAQUE)


def _commute(first: Op, second: Op) -> bool:
    kinds = {float_atomic_kind(op) or op.kind if isinstance(op, AtomicOp) else None for op in (first, second)}
    is_same = first is second and first.name in ATOMICS
    return is_same or (len(kinds) == 1 and kinds.isdisjoint({None, "exch"}))


def _at_same_position(value: Value) -> list[Value]:
    if value.owner.name == "tt.dot":
        return value.owner.operands[2:]
    return sources(value) if value.owner.name in ("scf.if", "scf.for") else elementwise_sources(value)


def _is_only_stored(load: Access, site: Site) -> bool:
    """Whether the loaded value goes nowhere but into stores, an element at a time. Spare copies then do no harm."""
    reached = set(load.op.results)
    for op in site.module.kernel.walk():
        if op.name != "tt.store" and not reached.isdisjoint(op.operands):
            if not (op.results and elementwise_sources(op.result)):
                return False
            reached.update(op.results)
    return True


def _share_a_layout(access: Access, staged: Site, is_reshaped: bool) -> bool:
    """Whether all tiles of its shape that go to its storage give each position to the same thread."""
    others = (each for each in find_accesses(staged) if may_overlap(staged, access, each))
    tiles = (tile for each in others for tile in each.op.tiles[:1] if is_reshaped or tile.shape == access.shape)
    return len({(tile.shape, expanded(staged.module, tile.layout or "")) for tile in tiles}) <= 1


def _may_announce(atomic: Access, access: Access, site: Site, is_reshaped: bool) -> bool:
    """One thread runs a flag's atomic, and its fence covers only that thread's own accesses."""
    if (
        atomic.op.name not in ATOMICS
        or access.op is atomic.op
        or not ((access.shape or is_reshaped) and may_signal(atomic))
    ):
        return False
    if access.op.name in ATOMICS and access.shape == atomic.shape != ():
        return False
    return any(each.writes and may_overlap(site, access, each) for each in find_accesses(site))
