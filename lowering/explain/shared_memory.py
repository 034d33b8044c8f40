"""Each transfer between registers and a buffer in shared memory: its width and its bank conflicts."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import replace

from lowtune.lowering.analysis.buffers import MEMDESC, find_buffers
from lowtune.lowering.analysis.dataflow import COPIES_TO_SHARED
from lowtune.lowering.explain import banks
from lowtune.lowering.explain.banks import WIDEST
from lowtune.lowering.explain.findings import SharedTransfer, place_of
from lowtune.lowering.explain.lowered import Lowered
from lowtune.lowering.internals import SharedOffsets
from lowtune.lowering.ir import Op
from lowtune.lowering.ir_types import bit_width, tensor_types

KINDS = {"ttg.local_load": "load", "ttg.local_store": "store", "ttg.local_alloc": "store"}
KINDS |= dict.fromkeys(COPIES_TO_SHARED, "copy")


def shared_transfers(lowered: Lowered) -> dict[Op, SharedTransfer]:
    if lowered.late.options["num_ctas"] > 1:
        # Triton 3.6 aborts when asked for the layout of a cluster's buffer. `scratch` covers those.
        return {}
    labels = {op: " or ".join(sorted(each.arguments)) for each in find_buffers(lowered.late) for op in each.users}
    return {
        op: _described(lowered, op, labels.get(op) or "a computed tile")
        for op in lowered.late.ttir.find(*KINDS)
        if tensor_types(op.types) and MEMDESC.search(op.text)
    }


def _described(lowered: Lowered, op: Op, label: str) -> SharedTransfer:
    module, target, kind = lowered.late.ttir, lowered.late.target, KINDS[op.name]
    memdesc = list(MEMDESC.finditer(op.text))[-1]
    tile = replace(tensor_types(op.types)[0], element=memdesc["element"])
    whole = [int(length) for length in (memdesc["whole"] or memdesc["shape"]).split("x") if length]
    offsets = lowered.algebra.shared_offsets(tile, memdesc["layout"], whole[-len(tile.shape) :])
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
    layout = module.aliases[memdesc["layout"]]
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
