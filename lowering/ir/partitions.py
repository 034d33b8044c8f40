"""The TTGIR around Triton's Hopper pass for specialised warps: tasks, ties, and stand-ins for descriptors.

The pass halves a descriptor's block only where an operation makes the descriptor, and it takes a tile's rows to be the
first coordinate. A stand-in is such an operation, with two axes. It keeps the real descriptor and the outer
coordinates alive in whichever warps use it.

load %d[%head, %row, %column]    ->    %p = unrealized_conversion_cast %d, %head
                                       %s = ttng.reinterpret_tensor_descriptor %p
                                       load %s[%row, %column]
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import SLOT, ForOp, Op, Value
from lowtune.lowering.ir.types import TensorType

_DESCRIPTOR = re.compile(r"!tt\.tensordesc<(tensor<)?(?P<outer>(1x)*)(?P<tile>\d+x\d+)x[a-z]\w+, (?P<layout>#\w+)>+")
_ANY_DESCRIPTOR = re.compile(r"!tt\.tensordesc<[^>]*>+")
_CAST, _TIE = "builtin.unrealized_conversion_cast", "tt.tie"


def set_tasks(op: Op, tasks: Sequence[int]) -> None:
    """Task 0 is the producer's warps, and the others are the consumers'."""
    head, colon, types = op.template.rpartition(" : ")
    operands, brace, others = head.partition(" {")
    attribute = f"async_task_id = array<i32: {', '.join(map(str, tasks))}>"
    op.rewrite(f"{operands} {{{attribute}{', ' if brace else '}'}{others}{colon}{types}")


def tile_layout(module: Module, access: Op) -> str | None:
    """In shared memory, for its last two axes. None unless its descriptor has those, and only lengths of 1 before."""
    found = _DESCRIPTOR.search(access.template)
    return re.sub(r", rank = \d+", "", module.aliases[found["layout"]]) if found else None


def set_stored_tile(store: Op, value: Value, tile: TensorType) -> None:
    """A descriptor's store takes this value in place of one with more axes of length 1."""
    template = f"{store.template.rpartition(', tensor<')[0]}, {tile}{store.location}"
    store.rewrite(template, [*store.slots[:-1], value])


def add_stand_in(module: Module, access: Op) -> None:
    found = _DESCRIPTOR.search(access.template)
    assert found is not None
    count = found["outer"].count("x")
    flat = found[0].replace(f"<{found['outer']}", "<").replace(found["layout"], str(tile_layout(module, access)))
    stand_in = _StandIns(module, access).cast(access.slots[: 1 + count], found[0], flat)
    template = access.template.replace(found[0], flat).replace("[" + f"{SLOT}, " * count, "[", 1)
    access.rewrite(template, [stand_in, *access.slots[1 + count :]])


def remove_stand_ins(module: Module) -> bool:
    """Each descriptor from the host gets the block that its stand-ins now have. False if those differ."""
    blocks: dict[Value, set[str]] = {}
    for cast in module.find(_CAST):
        (descriptor, *outer), real = cast.operands, _DESCRIPTOR.search(cast.template)
        for stand_in in list(cast.result.users):
            flat = _DESCRIPTOR.search(stand_in.template)
            assert real and flat
            kind = real[0].replace(real["outer"] + real["tile"], real["outer"] + flat["tile"], 1)
            for access in list(stand_in.result.users):
                template = access.template.replace(flat[0], kind).replace("[", "[" + f"{SLOT}, " * len(outer), 1)
                access.rewrite(template, [descriptor, *outer, *access.slots[1:]])
                is_captured = descriptor.owner is not module.kernel
                parameter = descriptor.owner.operands[descriptor.index] if is_captured else descriptor
                blocks.setdefault(parameter, set()).add(kind)
            stand_in.erase()
        cast.erase()
    for parameter, kinds in blocks.items():
        _retype(module, parameter, min(kinds))
    return all(len(kinds) == 1 for kinds in blocks.values())


def tie(module: Module, dot: Op, loop: ForOp) -> bool:
    """Subtracts from the dot's accumulator a result of the loop that has an element for each row. False if none has."""
    tile = dot.tiles[-1]
    for result, latest in zip(loop.results, loop.yielded, strict=True):
        kind = latest.owner.tiles[-1] if latest.owner.name.startswith("arith.") and latest.owner.shape else tile
        parent = re.fullmatch(r"#ttg\.slice<\{dim = 1, parent = (#\w+)\}>", kind.layout or "")
        if parent and (kind.shape, kind.element) == (tile.shape[:1], tile.element) and tile.element[0] == "f":
            dot.set_operand(2, _StandIns(module, dot).tied(dot.operands[2], tile, result, kind, parent[1]))
            return True
    return False


def ties(root: Op) -> list[Op]:
    """Each has the true accumulator as its first operand."""
    return [op for op in root.find("arith.subf") if op.has(_TIE)]


def partitions(module: Module) -> list[Op]:
    """The regions that added warps run."""
    return [op for op in module.kernel.walk() if op.name.startswith("partition")]


def _retype(module: Module, parameter: Value, kind: str) -> None:
    """In the kernel's signature, and wherever specialised warps capture it."""

    def declare(op: Op, position: int) -> None:
        parts, captured = op.template.split(SLOT), op.operands
        parts[1 + position] = _ANY_DESCRIPTOR.sub(kind, parts[1 + position], 1)
        op.rewrite(SLOT.join(parts))
        op._use(captured)

    declare(module.kernel, parameter.index)
    for partition in partitions(module):
        for position in (at for at, each in enumerate(partition.operands) if each is parameter):
            declare(partition, position)
            # The last one ends with the types of all captures.
            region, before = partition.regions[0], SLOT.join(partition.template.split(SLOT)[: 1 + position])
            for found in [*_ANY_DESCRIPTOR.finditer(region.closer)][before.count("!tt.tensordesc") :][:1]:
                region.closer = region.closer[: found.start()] + kind + region.closer[found.end() :]


class _StandIns(Builder):
    def tied(self, value: Value, tile: TensorType, rows: Value, kind: TensorType, layout: str) -> Value:
        column, spread = replace(tile, shape=(*kind.shape, 1), layout=layout), replace(tile, layout=layout)
        rows = self._value(f"tt.expand_dims $ {{axis = 1 : i32}} : {kind} -> {column}", rows)
        rows = self.convert_layout(self._value(f"tt.broadcast $ : {column} -> {spread}", rows), spread, tile.layout)
        # The operands of a sum would be swapped, to put a constant last.
        return self._value(f"arith.subf $, $ {{{_TIE}}} : {tile}", value, rows)

    def cast(self, operands: Sequence[Value], real: str, flat: str) -> Value:
        slots, kinds = ", ".join("$" * len(operands)), real + ", i32" * (len(operands) - 1)
        pointer = self._value(f"{_CAST} {slots} : {kinds} to !tt.ptr<i8>", *operands)
        return self._value(f"ttng.reinterpret_tensor_descriptor $ : !tt.ptr<i8> to {flat}", pointer)
