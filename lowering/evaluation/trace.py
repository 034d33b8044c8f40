"""What each operation without control flow gives, and a record of the accesses and the arithmetic among them."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

from lowtune.lowering.analysis.accesses import Access
from lowtune.lowering.analysis.dataflow import ATOMICS, DOTS, ELEMENTWISE, LOADS, STORES
from lowtune.lowering.evaluation.domains import Conditions, conditions_of, conjuncts
from lowtune.lowering.evaluation.formulas import Formula, Index, alone, apply, number, substitute, unknown
from lowtune.lowering.evaluation.launch_values import Memory, storage_at
from lowtune.lowering.evaluation.tiles import (
    Tile,
    all_masks,
    axes,
    chosen,
    holds,
    integer_result,
    positions,
    rearranged,
)
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.types import Shape, bit_width, pointee

_ON_INDICES = ("tt.make_range", "tt.addptr", "tt.ptr_to_int", "tt.int_to_ptr")
# These hide no access to global memory, and no arithmetic on floats.
_IDLE = ("tt.print", "tt.assert", "tt.cat", "tt.gather", "tt.histogram", "ub.poison", "llvm.intr.assume")
# Signs, comparisons, choices and conversions are left out: they often cost no instruction of their own.
_COUNTED = re.compile(
    r"arith\.(add|sub|mul|div|rem|(max|min)(num|imum))f|math\.(?!abs)\w+|tt\.(clampf|precise_\w+|extern_elementwise)"
)
_TYPES = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64", "i8": "int8"}
# From the narrowest on. The wider operand decides.
_SCALED_TYPES = {"e2m1": "fp4", "e2m3": "fp6", "e3m2": "fp6", "e4m3": "fp8", "e5m2": "fp8"}
_SCALED_TYPES |= {"fp16": "fp16", "bf16": "bf16"}


@dataclass(frozen=True)
class Scope:
    """Where an operation runs: at those values of the programs' and the loops' indices that meet the conditions."""

    programs: tuple[Index, ...]
    loops: tuple[Index, ...] = ()
    conditions: Conditions = ()

    def given(self, conditions: Conditions) -> "Scope":
        return replace(self, conditions=tuple(dict.fromkeys(self.conditions + conditions)))

    def indices(self, shape: Shape) -> frozenset[Index]:
        return frozenset(index for index in (*self.programs, *self.loops, *axes(shape)) if index.size > 1)

    def anything(self, shape: Shape, masks: Conditions = ()) -> Tile:
        return Tile(unknown(self.indices(shape)), shape, masks)


@dataclass(frozen=True)
class Touch:
    is_write: bool
    address: Formula
    element_bytes: int
    conditions: Conditions
    loops: tuple[Index, ...]


@dataclass(frozen=True)
class Arithmetic:
    """`operations` at each value of the indices that meets the conditions."""

    unit: str
    operations: int
    indices: frozenset[Index]
    conditions: Conditions


@dataclass
class Trace:
    memory: Memory
    touches: list[Touch] = field(default_factory=list)
    arithmetic: list[Arithmetic] = field(default_factory=list)
    has_gaps: bool = False

    def blank(self) -> Self:
        """For a trial, which `keep` may put on the record."""
        return type(self)(self.memory)

    def keep(self, trial: Self) -> None:
        self.touches += trial.touches
        self.arithmetic += trial.arithmetic
        self.has_gaps |= trial.has_gaps

    def run(self, op: Op, tiles: list[Tile], scope: Scope) -> list[Tile]:
        shape = op.shape
        if (moved := rearranged(op, tiles)) is not None:
            # In whatever order a reshape leaves the elements, as many are padding.
            return [scope.anything(shape, moved[0].masks)] if op.has("allow_reorder") else moved
        if op.name in LOADS + STORES + ATOMICS:
            return [self._descriptor_access(op, tiles, scope) if tiles[0].described else self._access(op, tiles, scope)]
        if op.name in DOTS:
            depth, products = dot_terms(op, tiles, shape)
            conditions = scope.given(products.masks).conditions
            self.arithmetic.append(Arithmetic(dot_unit(op), 2, scope.indices(shape) | {depth}, conditions))
            return [scope.anything(shape, products.masks_without(depth))]
        if op.name in ("tt.reduce", "tt.scan"):
            reduced = self._reduction(op, tiles, scope)
            return [scope.anything(reduced.shape, reduced.masks) for _ in op.results]
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            program = scope.programs[op.axis]
            return [Tile(alone(program) if op.name == "tt.get_program_id" else number(program.size))]
        if op.name == "tt.make_tensor_descriptor":
            base, *sizes = (tile.formula for tile in tiles)
            return [Tile(base, described=tuple(zip(sizes, sizes[len(sizes) // 2 :], strict=False)))]
        is_foreign = op.name in ("tt.extern_elementwise", "tt.elementwise_inline_asm")
        if op.name.startswith(ELEMENTWISE + _ON_INDICES) or (is_foreign and "!tt.ptr" not in op.types):
            self.has_gaps |= op.name == "tt.elementwise_inline_asm"
            return [_condensed(self._elementwise(op, tiles, scope)) for _ in op.results]
        self.has_gaps |= op.name not in _IDLE and "barrier" not in op.name
        return [scope.anything(shape) for _ in op.results]

    def _elementwise(self, op: Op, tiles: list[Tile], scope: Scope) -> Tile:
        shape, formulas = op.shape, [tile.formula for tile in tiles]
        if op.name == "arith.select":
            return chosen(formulas[0], tiles[1], tiles[2])
        formula = integer_result(op, formulas)
        if op.name == "tt.int_to_ptr" and storage_at(formulas[0].constant) is not None:
            formula = formulas[0]
        if formula is None:
            is_impure = op.word("pure") == "false" or "dense<[" in op.text
            formula = unknown(scope.indices(shape) if is_impure else {i for each in formulas for i in each.indices})
            formula = (
                holds(formula) if op.name.startswith("arith.cmp") or re.search(r"\bi1$|xi1>$", op.types) else formula
            )
        result = Tile(formula, shape, all_masks(tiles))
        self._count(op, result, scope)
        return result

    def _count(self, op: Op, tile: Tile, scope: Scope) -> None:
        """What does not vary along a loop or an axis need be computed only once."""
        if unit := vector_unit(op):
            varying = tile.formula.indices | scope.indices(()) - set(scope.loops)
            idle = dict.fromkeys(scope.indices(tile.shape) - varying, number(0))
            conditions = conjuncts(substitute(scope.given(tile.masks).conditions, idle))
            self.arithmetic.append(Arithmetic(unit, 1 + (op.name == "math.fma"), varying, conditions))

    def _reduction(self, op: Op, tiles: list[Tile], scope: Scope) -> Tile:
        source = replace(tiles[0], masks=all_masks(tiles))
        self._count(op, source, scope)
        if op.name == "tt.scan":
            return source
        axis = op.axis
        shape = source.shape[:axis] + source.shape[axis + 1 :]
        kept = replace(source, masks=source.masks_without(axes(source.shape)[axis]))
        return kept.at([*positions(shape)[:axis], number(0), *positions(shape)[axis:]], shape)

    def _access(self, op: Op, tiles: list[Tile], scope: Scope) -> Tile:
        address, shape, element = tiles[0].formula, tiles[0].shape, pointee(op.types) or "i64"
        mask = Access(op, frozenset(), reads=True, writes=True).mask
        flag = tiles[op.operands.index(mask)].formula if mask else number(1)
        masks, size = conditions_of(flag), bit_width(element) // 8
        self._touch(op, address, size, scope.given(masks))
        if op.name == "tt.load" and element.startswith("i") and (loaded := self.memory.loaded(address, size)):
            # Without `other`, a masked lane gets an undefined value, so any will do.
            return Tile(apply("select", flag, loaded, tiles[2].formula) if tiles[2:] else loaded, shape, masks)
        return scope.anything(shape, masks)

    def _descriptor_access(self, op: Op, tiles: list[Tile], scope: Scope) -> Tile:
        described, moved = tiles[0].described, op.tiles[-1]
        block = moved.shape if tiles[1].shape else tuple(map(int, re.findall(r"(\d+)x", op.types)[: len(described)]))
        # A gather's or a scatter's rows come as a tile, along the same axis as those of the block.
        steps = [number(0), *positions(block)[1:]] if tiles[1].shape else positions(block)
        address, inside, size = tiles[0].formula, [], bit_width(moved.element) // 8
        for (length, stride), start, step in zip(described, tiles[1:], steps, strict=False):
            address += (start.formula + step) * stride * size
            inside += [start.formula + step, length - start.formula - step - 1]
        self._touch(op, address, size, scope.given(conjuncts(inside)))
        # Triton drops leading axes of length 1 from the result.
        dropped = [number(0)] * (len(block) - len(moved.shape))
        return scope.anything(block, conjuncts(inside)).at([*dropped, *positions(moved.shape)], moved.shape)

    def _touch(self, op: Op, address: Formula, size: int, scope: Scope) -> None:
        # A compare-and-swap may write nothing.
        writes = op.name not in LOADS and op.name not in ("tt.atomic_cas", "tt.atomic_load", "tt.atomic_poll")
        for is_write in [False] * (op.name not in STORES) + [True] * writes:
            self.touches.append(Touch(is_write, address, size, scope.conditions, scope.loops))


def _condensed(tile: Tile) -> Tile:
    """Nothing can be told from unknown bits or choices, and a sort or a hash makes thousands of them."""
    functions = {node.function for node in tile.formula.nodes if not node.is_known}
    is_opaque = len(tile.formula.terms) == 1 and not tile.formula.constant and functions & {"xor", "or", "select"}
    return replace(tile, formula=unknown(tile.formula.indices)) if is_opaque and tile.formula.bounds != (0, 1) else tile


def vector_unit(op: Op) -> str | None:
    """For an element-wise operation, or a reduction or scan by such."""
    if op.regions:
        return next(filter(None, map(vector_unit, op.walk())), None)
    element = re.search(r"(bf16|f16|f32|f64)>?$", op.types)
    return f"vector {_TYPES[element[1]]}" if element and _COUNTED.fullmatch(op.name) else None


def dot_unit(op: Op) -> str:
    if op.name == "tt.dot_scaled":
        formats = re.findall(r"\b[lr]hs = (\w+)", op.text)
        return f"matrix {_SCALED_TYPES[max(formats, key=list(_SCALED_TYPES).index)]}"
    element = op.tiles[0].element
    if element == "f32":
        precision = re.search(r"inputPrecision = (tf32|bf16)", op.text)
        return f"matrix {precision[1]}" if precision else "vector fp32"
    return f"matrix {'fp8' if element.startswith('f8') else _TYPES.get(element, element)}"


def dot_terms(op: Op, tiles: list[Tile], shape: Shape) -> tuple[Index, Tile]:
    """The index that a dot sums over, and a tile with the masks of its products."""
    has_scale = op.name == "tt.dot_scaled" and " scale " in op.text.partition(",")[0]
    left, right = tiles[0], tiles[1 + has_scale]
    # Two 4-bit numbers share an element, along either axis.
    is_packed = "lhs = e2m1" in op.text and left.shape[-2] == shape[-2]
    depth = Index("depth", left.shape[-1] * (1 + is_packed))
    *batch, row, column = positions(shape)

    def placed(tile: Tile, wanted: list[Formula], sizes: Shape) -> Tile:
        packing = (number(size // stored) for size, stored in zip(sizes, tile.shape, strict=True))
        return tile.at([apply("div", each, by) for each, by in zip(wanted, packing, strict=True)], shape)

    left = placed(left, [*batch, row, alone(depth)], (*shape[:-1], depth.size))
    right = placed(right, [*batch, alone(depth), column], (*shape[:-2], depth.size, shape[-1]))
    return depth, Tile(left.formula, shape, all_masks([left, right]))
