"""The transfers through shared memory that have no layout to read: conversions, reductions and the like."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from lowtune.lowering.explain import banks
from lowtune.lowering.explain.findings import SharedTransfer, place_of
from lowtune.lowering.explain.llvm_addresses import LaneAccess, Trail, shared_accesses, vectorized
from lowtune.lowering.explain.lowered import Lowered
from lowtune.lowering.ir import Op
from lowtune.lowering.ir_types import tensor_types
from lowtune.lowering.targets import Target

# A transfer repeats one pattern, so this many instructions in a row stand for the rest.
SAMPLE = 128
_PURPOSES = {"ttg.convert_layout": "a conversion", "tt.reduce": "a reduction", "tt.scan": "a scan"}
_PURPOSES |= {"tt.gather": "a gather", "tt.histogram": "a histogram"}
_OF_BUFFERS = ("ttg.local_load", "ttg.local_store", "ttg.local_alloc")


def scratch_transfers(lowered: Lowered) -> Iterator[SharedTransfer]:
    module, target = lowered.late.ttir, lowered.late.target
    by_trail = accesses_by_trail(lowered)
    purposes = {op: _PURPOSES[op.name] for op in module.find(*_PURPOSES) if "allocation.offset" in "".join(op.lines())}
    if lowered.late.options["num_ctas"] > 1:
        purposes |= {op: "a cluster's tile" for op in module.find(*_OF_BUFFERS) if tensor_types(op.types)}
    for op, purpose in purposes.items():
        for (kind, bits), accesses in by_trail[trail_of(lowered, op)].items():
            shape = tensor_types(op.types)[0].shape
            yield SharedTransfer(
                place_of(module, op), kind, purpose, shape, "scratch", bits, [], worst_ways(accesses, target)
            )


def accesses_by_trail(lowered: Lowered) -> dict[Trail, dict[tuple[str, int], list[LaneAccess]]]:
    found: dict[Trail, dict[tuple[str, int], list[LaneAccess]]] = defaultdict(lambda: defaultdict(list))
    accesses = shared_accesses(lowered.llir, lowered.late.target.warp_size)
    for trail, neighbours in itertools.groupby(accesses, lambda access: access.trail):
        for access in vectorized(list(itertools.islice(neighbours, SAMPLE))):
            found[trail][access.kind, access.bits].append(access)
    return found


def trail_of(lowered: Lowered, op: Op) -> Trail:
    return tuple((position.line, position.column) for position in lowered.late.ttir.source_positions(op))


def worst_ways(accesses: list[LaneAccess], target: Target) -> int | None:
    """In the first phase of any of the instructions. None if an address depends on data."""
    counts = []
    for access in accesses:
        if access.addresses is None:
            return None
        lanes = banks.span(banks.phase_generators(target, access.bits, access.kind)) & access.addresses.keys()
        counts.append(banks.ways((access.addresses[lane] for lane in lanes), access.bits // 8, target))
    return max(counts)
