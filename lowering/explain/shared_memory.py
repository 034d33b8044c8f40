"""Each transfer through shared memory, by a buffer or by an operation's scratch space: its width and its conflicts."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from lowtune.lowering.analysis.accesses import pointer_arguments
from lowtune.lowering.analysis.buffers import Buffer, find_buffers
from lowtune.lowering.analysis.dataflow import (
    ATOMICS,
    COPIES_TO_SHARED,
    STORES,
    address,
    ancestors,
    sources_until_loads,
)
from lowtune.lowering.explain import banks
from lowtune.lowering.explain.banks import WIDEST
from lowtune.lowering.explain.findings import SharedTransfer, place_of
from lowtune.lowering.explain.llvm_addresses import LaneAccess, Trail, shared_accesses, vectorized
from lowtune.lowering.explain.lowered import Lowered
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.types import bit_width
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.layouts import SharedOffsets

KINDS = {"ttg.local_load": "load", "ttg.local_store": "store", "ttg.local_alloc": "store"}
KINDS |= dict.fromkeys(COPIES_TO_SHARED, "copy")
# A transfer repeats one pattern, so this many instructions in a row stand for the rest.
SAMPLE = 128
_PURPOSES = {"ttg.convert_layout": "a conversion", "tt.reduce": "a reduction", "tt.scan": "a scan"}
_PURPOSES |= {"tt.gather": "a gather", "tt.histogram": "a histogram"}
_OF_BUFFERS = ("ttg.local_load", "ttg.local_store", "ttg.local_alloc")


def shared_transfers(lowered: Lowered) -> dict[Op, SharedTransfer]:
    if lowered.late.options["num_ctas"] > 1:
        # Triton 3.6 aborts when asked for the layout of a cluster's buffer. `scratch` covers those.
        return {}
    labels = {op: buffer_label(lowered, each) for each in find_buffers(lowered.late) for op in each.users}
    return {
        op: _described(lowered, op, labels.get(op) or "a computed tile")
        for op in lowered.late.module.find(*KINDS)
        if op.tiles and op.buffers
    }


def buffer_label(lowered: Lowered, buffer: Buffer) -> str:
    """The arguments whose data it holds. Empty for a computed tile that is not on its way to one."""
    if stores := [op for op in buffer.users if op.name in STORES + ATOMICS]:
        return " or ".join(sorted(pointer_arguments(lowered.late, [address(op) for op in stores])))
    stored = [op.operands[0] for op in buffer.users if KINDS.get(op.name) == "store" and op.operands]
    if any("dot" in value.owner.name for value in ancestors(stored, sources_until_loads)):
        return ""
    return " or ".join(sorted(buffer.arguments))


def _described(lowered: Lowered, op: Op, label: str) -> SharedTransfer:
    module, target, kind = lowered.late.module, lowered.late.target, KINDS[op.name]
    memdesc = op.buffers[-1]
    tile = replace(op.tiles[0], element=memdesc.element)
    offsets = lowered.algebra.shared_offsets(tile, memdesc.layout, [*memdesc.whole[-len(tile.shape) :]])
    emitted = lowered.emitted.of(op, kind if kind == "copy" else f"shared {kind}")
    bits = bit_width(tile.element)
    vector = _vector(offsets, WIDEST // bits)
    if kind == "copy":
        # Alignment in global memory counts too.
        vector = vector[: (max(filter(None, emitted.values()), default=WIDEST) // bits).bit_length() - 1]
    width = bits << len(vector)
    # LLVM may give a neighbour's instruction this line too, so the layout must also call for a special one.
    special = [name for name in emitted if "matrix" in name or "_tr_" in name]
    names = special if special and (width < 64 or len(special) == len(emitted)) else emitted.keys() - special
    if any("matrix" in name for name in names):
        # Each 8x8 matrix is one phase: 32 bits from every lane, and rows of 128 bits in memory.
        is_transposed = any(".trans" in name for name in names)
        in_register = (offsets.registers if is_transposed else vector)[: (32 // bits).bit_length() - 1]
        width, phase = WIDEST, [*in_register, *offsets.lanes]
    elif any("_tr_" in name for name in names):
        width, phase = 64, [*offsets.registers[: (64 // bits).bit_length() - 1], *offsets.lanes[:5]]
    else:
        lanes = banks.phase_generators(target, width, kind)
        phase = [*vector, *(_xor(offset for n, offset in enumerate(offsets.lanes) if lane >> n & 1) for lane in lanes)]
    padded = (each + sum(each // interval * pad for interval, pad in offsets.padding) for each in banks.span(phase))
    ways = banks.ways((element * bits // 8 for element in padded), bits // 8, target)
    layout = module.aliases[memdesc.layout]
    return SharedTransfer(place_of(module, op), kind, label, tile.shape, layout, width, sorted(names), ways)


def _vector(offsets: SharedOffsets, most: int) -> list[int]:
    """The register offsets that make up one vector: 1, 2, 4 and so on, while no other index has those bits."""
    vector: list[int] = []
    everything = [*offsets.registers, *offsets.lanes, *offsets.warps]
    most = min([most, *(interval for interval, _ in offsets.padding), *(pad for _, pad in offsets.padding)])
    while (step := 1 << len(vector)) < most and step in offsets.registers:
        if sum(bool(offset & step) for offset in everything) > 1:
            break
        vector.append(step)
    return vector


def _xor(numbers: Iterator[int]) -> int:
    return functools.reduce(operator.xor, numbers, 0)


def scratch_transfers(lowered: Lowered) -> Iterator[SharedTransfer]:
    module, target = lowered.late.module, lowered.late.target
    by_trail = accesses_by_trail(lowered)
    purposes = {op: _PURPOSES[op.name] for op in module.find(*_PURPOSES) if "allocation.offset" in "".join(op.lines())}
    if lowered.late.options["num_ctas"] > 1:
        purposes |= {op: "a cluster's tile" for op in module.find(*_OF_BUFFERS) if op.tiles}
    for op, purpose in purposes.items():
        for (kind, bits), accesses in by_trail[trail_of(lowered, op)].items():
            shape = op.tiles[0].shape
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
    return tuple((position.line, position.column) for position in lowered.late.module.source_positions(op))


def worst_ways(accesses: list[LaneAccess], target: Target) -> int | None:
    """In the first phase of any of the instructions. None if an address depends on data."""
    counts = []
    for access in accesses:
        if access.addresses is None:
            return None
        lanes = banks.span(banks.phase_generators(target, access.bits, access.kind)) & access.addresses.keys()
        counts.append(banks.ways((access.addresses[lane] for lane in lanes), access.bits // 8, target))
    return max(counts)
