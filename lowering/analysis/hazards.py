"""Reasons why loads must not move earlier, and why programs must not run in another order."""

import re

from lowtune.lowering.analysis.accesses import OPAQUE, Access, find_accesses, may_overlap
from lowtune.lowering.analysis.collisions import Collisions
from lowtune.lowering.analysis.dataflow import (
    ATOMICS,
    DOTS,
    ancestors,
    depends_on_data,
    innermost_loops,
    is_loaded,
    sources_until_loads,
)
from lowtune.lowering.analysis.ordering import earlier_accesses
from lowtune.lowering.ir.ops import AtomicOp, ForOp, Op
from lowtune.lowering.ir.types import pointee
from lowtune.lowering.site import Site

# Triton pipelines a loop with one of these even if nobody asks.
PIPELINED_BY_DEFAULT = (*DOTS, "tt.descriptor_load", "tt.descriptor_gather")
# Negative floats order as their bits do in reverse.
_FLOAT_ATOMIC_KINDS = {"fadd": "add", "max": "max", "umin": "max", "min": "min", "umax": "min"}


def pipelining_hazard(site: Site, loop: ForOp) -> str | None:
    """Why a load in the loop might miss an earlier store if it were issued iterations ahead."""
    accesses = find_accesses(site)
    # Triton fuses a flattened nest into one loop, and pipelines across its outer iterations too.
    nests = [outer for outer in loop.outer_loops if outer.is_flattened]
    inside = [access for access in accesses if access.op.is_inside(nests[0] if nests else loop)]
    # Where programs signal each other, a store anywhere in the kernel can come between iterations.
    signals = programs_wait(site) or any(access.op.name in ATOMICS and access.op.results for access in inside)
    for load in (access for access in inside if access.is_plain_read):
        for store in (access for access in (accesses if signals else inside) if access.writes):
            if not may_overlap(site, load, store):
                continue
            if depends_on_data([load.op.operands[0], store.op.operands[0]]):
                return f"an iteration may read what an earlier one wrote to {store.label}, at a data-dependent address"
            in_order = store in inside and inside.index(load) < inside.index(store)
            is_in_place = in_order and (collisions := Collisions(site)).are_in_place(load, store)
            if signals or nests or not is_in_place or collisions.crosses_iterations(store, load, loop):
                return f"an iteration may read what an earlier store wrote to {store.label}"
    return None


def pipeline_depth(site: Site, loop: ForOp) -> int:
    """The stages that Triton will try to give an innermost loop."""
    asked = loop.integer("tt.num_stages")
    by_default = site.options["num_stages"] if any(op.name in PIPELINED_BY_DEFAULT for op in loop.walk()) else 1
    return by_default if asked is None else asked


def unproven_pipelines(site: Site) -> dict[int | None, int]:
    """The depth of each loop, by source line, that Triton may pipeline although it has a hazard."""
    depths: dict[int | None, int] = {}
    for loop in innermost_loops(site.module.kernel):
        depth, line = pipeline_depth(site, loop), site.module.source_line(loop)
        if depth > 1 and pipelining_hazard(site, loop):
            depths[line] = max(depth, depths.get(line, 0))
    return depths


def reordering_hazard(site: Site) -> str | None:
    """Why the result, or finishing at all, might depend on the order in which programs start."""
    if programs_wait(site):
        return "programs wait for each other, so another order can deadlock"
    if any("ctaid" in op.text or "clusterid" in op.text for op in site.module.find("tt.elementwise_inline_asm")):
        return "inline assembly reads the hardware's program id"
    accesses = find_accesses(site)
    for store in (access for access in accesses if access.writes):
        for load in (access for access in accesses if access.is_plain_read):
            if may_overlap(site, load, store) and not Collisions(site).are_in_place(load, store):
                return f"a program may read what another one writes to {store.label}"
    return None


def fence_hazard(site: Site) -> str | None:
    """Why something might rely on the order of the kernel's atomics among its other accesses."""
    accesses = find_accesses(site)
    elements = {name: pointee(value.type) or "" for value, name in site.argument_names.items()}
    earlier = earlier_accesses(site)
    for atomic in (access for access in accesses if access.op.name in ATOMICS):
        if any(result.users for result in atomic.op.results):
            return f"the result of an atomic on {atomic.label} is used"
        # An integer may be a flag or a counter that another kernel waits for.
        is_float = atomic.arguments and all(re.match(r"b?f\d", elements[name]) for name in atomic.arguments)
        if not (is_float and _accumulates_floats(atomic.op)):
            return f"an atomic on {atomic.label} may be a signal, since it is no plain sum or extreme of floats"
        sharing = [other.op for other in accesses if may_overlap(site, atomic, other)]
        if any(op.name not in ATOMICS for op in sharing):
            return f"the kernel also loads or stores the storage of {atomic.label}"
        if len({float_atomic_kind(op) for op in sharing} - {None}) > 1:
            return f"atomics of different kinds go to the storage of {atomic.label}, so their order matters"
        for write in (each for each in earlier[atomic] if each.writes and each.op not in sharing):
            if write.op.name not in ATOMICS:
                return f"an atomic on {atomic.label} may publish an earlier store to {write.label}"
            if not _sums_loaded_floats(atomic):
                return f"an atomic on {atomic.label} may count earlier ones, since it adds no loaded floats"
    if is_ordered(site) or site.module.find("tt.call") or has_impure_code(site) or site.options.get("launch_pdl"):
        return "the kernel may synchronise with other programs"
    if site.module.find(*ATOMICS) and (named := site.source.memory_orders - {"relaxed"}):
        return f"the author asks for sem='{min(named)}'"
    return reordering_hazard(site)


def may_signal(atomic: Access) -> bool:
    """Whether it may tell another program or kernel that this one's earlier accesses are done."""
    return not (_accumulates_floats(atomic.op) and _sums_loaded_floats(atomic))


def _sums_loaded_floats(atomic: Access) -> bool:
    loads = (value.owner for value in ancestors(atomic.op.operands[1:2], sources_until_loads) if is_loaded(value))
    return any(re.search(r"(?:\b|x)b?f\d", load.types) for load in loads)


def float_atomic_kind(atomic: Op) -> str | None:
    """`add`, `max` or `min`, for an atomic on floats."""
    return _FLOAT_ATOMIC_KINDS.get(atomic.kind) if isinstance(atomic, AtomicOp) else None


def _accumulates_floats(atomic: Op) -> bool:
    """Triton takes the extremes of floats on their bits. Any other order or scope is the author's own choice."""
    if not (isinstance(atomic, AtomicOp) and atomic.order in ("acq_rel", "relaxed") and atomic.scope != "sys"):
        return False
    return atomic.kind == "fadd" or (
        atomic.kind in _FLOAT_ATOMIC_KINDS and atomic.operands[1].owner.name == "tt.bitcast"
    )


def layout_hazard(site: Site, access: Access) -> str | None:
    """Why the access must keep its layout although all loads and stores follow one rule.

    Threads are not ordered within a program. Two accesses to one address are in order only while
    their layouts give it to the same thread.
    """
    for other in find_accesses(site):
        if other is access or not (access.writes or other.writes) or not may_overlap(site, access, other):
            continue
        if other.op.name not in ("tt.load", "tt.store"):
            return f"an atomic, a descriptor or a callee also touches the storage of {access.label}"
        tiles = {(tile.shape, tile.element) for each in (access, other) for tile in each.op.tiles[:1]}
        if len(tiles) > 1:
            return f"the kernel writes the storage of {access.label}, and goes through it in tiles of different shapes"
    return None


def aliasing_hazard(site: Site, name: str) -> str | None:
    """Why one argument's accesses cannot change their layout alone."""
    accesses = find_accesses(site)
    for own in (access for access in accesses if name in access.arguments):
        for other in (access for access in accesses if access.arguments != {name}):
            if (own.writes or other.writes) and may_overlap(site, own, other):
                return f"{name} shares written storage with {other.label}, so their layouts must change together"
    return None


def epilogue_hazard(site: Site, store: Access) -> str | None:
    """Why another thread might meet this store's addresses if the store alone changed its layout."""
    feeding = {value.owner for value in ancestors([store.op.operands[1]])}
    loops = [loop for loop in site.module.find("scf.for", "scf.while") if store.op.is_inside(loop)]
    for other in _sharers(site, store):
        if {store.op.name, other.op.name} <= {*ATOMICS}:
            continue
        # An update in place is ordered by its data.
        if other.writes or other.op not in feeding or any(other.op.is_inside(loop) for loop in loops):
            return f"the kernel touches the storage of {store.label} elsewhere too"
    return None


def _sharers(site: Site, access: Access) -> list[Access]:
    """The other accesses that may overlap it. Two stores of which no program runs both have no order to keep."""

    def is_alternative(other: Access) -> bool:
        if not access.op.name == other.op.name == "tt.store":
            return False
        earlier = earlier_accesses(site)
        return other not in earlier[access] and access not in earlier[other]

    overlapping = (other for other in find_accesses(site) if other is not access and may_overlap(site, access, other))
    return [other for other in overlapping if not is_alternative(other)]


def is_ordered(site: Site) -> bool:
    """Whether the author may have put a load after a signal, which can come from another kernel too."""
    root = site.module.root
    return any(op.is_volatile or op.name.endswith(".barrier") for op in root.walk()) or listens(root)


def listens(root: Op) -> bool:
    """Whether an atomic's result is used."""
    return any(result.users for op in root.find(*ATOMICS) for result in op.results)


def has_impure_code(site: Site) -> bool:
    return any(op.word("pure") == "false" for op in site.module.find(*OPAQUE))


def shares_written_storage(site: Site, access: Access) -> bool:
    """Whether another access may overlap it, where one of the two writes."""
    others = (other for other in find_accesses(site) if other is not access and (other.writes or access.writes))
    return any(may_overlap(site, access, other) for other in others)


def descriptor_hazard(site: Site, access: Access) -> str | None:
    """Why the access must not go through a descriptor, whose copies are not ordered with the threads' own accesses."""
    if any(access.writes or other.writes for other in _sharers(site, access)):
        return f"the kernel {'touches its storage elsewhere' if access.writes else 'writes its storage'} too"
    has_effects = has_impure_code(site) or site.module.find("tt.call")
    signals = listens(site.module.kernel) or (access.writes and site.module.find(*ATOMICS))
    if has_effects or signals or programs_wait(site) or site.options.get("launch_pdl"):
        return "the kernel may synchronise with other programs"
    loops = [loop for loop in site.module.find("scf.for", "scf.while") if access.op.is_inside(loop)]
    if access.writes and loops:
        return "it is stored in a loop, and a descriptor's stores may overtake each other"
    hazards = (pipelining_hazard(site, loop) for loop in access.op.outer_loops)
    return next((f"Triton would pipeline its loop, where {hazard}" for hazard in hazards if hazard), None)


def programs_wait(site: Site) -> bool:
    """Whether a `while` loop polls memory: the way programs wait for a flag or a lock."""
    loops = site.module.find("scf.while")
    accesses = find_accesses(site)
    opaque = [access.op for access in accesses if access.op.name in OPAQUE]
    body = [op for loop in loops for op in loop.walk()]
    polls = any(op.name in ATOMICS or op.is_volatile or op in opaque for op in body)
    conditions = [loop.regions[0].ops[-1].operands[0] for loop in loops]
    rereads = depends_on_data(conditions) and any(
        load.reads and store.writes and load.op.is_inside(loop) and may_overlap(site, load, store)
        for loop in loops
        for load in accesses
        for store in accesses
    )
    return polls or rereads or bool(site.module.find("tt.atomic_poll") or site.options.get("launch_cooperative_grid"))
