"""Merges the first two axes of fused tiles round a matmul: [programs, rows, ...] becomes [programs * rows, ...].

A reshape before and after the matmul would do, but it costs a change of layout in each iteration of a loop. So the
operations and carried values that lead to the matmul, or from it to a store, are made again in the merged shape.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, IfOp, Op, Value
from lowtune.lowering.ir.signatures import drop_hints, retype, set_result_types, type_of, unshift_axis
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.ir.types import Shape, TensorType

_ELEMENTWISE = ("arith.", "math.", "tt.fp_to_fp", "tt.clampf", "tt.precise_", "tt.extern_elementwise")
_ALONG_AN_AXIS = ("tt.reduce", "tt.expand_dims")
# Of operations. A longer one ends in a reshape, which keeps the recursion within Python's limit.
LONGEST_CHAIN = 200


def merged(shape: Shape) -> Shape:
    return shape[0] * shape[1], *shape[2:]


def stack_rows(module: Module, dots: Sequence[Op], stores: Sequence[Op]) -> None:
    """Each dot's left side and sum are reshapes of fused tiles, and its result is reshaped back."""
    stacker = _Stacker(module)
    for dot in dots:
        for position in (0, 2):
            if (reshape := dot.operands[position].owner).name == "tt.reshape":
                dot.set_operand(position, stacker.stacked(reshape.operands[0]))
    rows = {type_of(dot.result).shape[0] for dot in dots}
    for store in stores:
        if len(shape := type_of(value := store.operands[1]).shape) > 1 and merged(shape)[0] in rows:
            store.set_operand(1, TileBuilder(module, store).reshaped(stacker.stacked(value), shape))


class _Stacker:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._twins: dict[Value, Value] = {}
        self._depth = 0

    def stacked(self, value: Value) -> Value:
        if value not in self._twins:
            self._depth += 1
            self._twins[value] = self._twin(value)
            self._depth -= 1
        return self._twins[value]

    def _twin(self, value: Value) -> Value:
        op, shape = value.owner, type_of(value).shape
        if isinstance(op, ForOp | IfOp):
            self._merge_result(op, value.index - value.is_argument)
            return value
        if op.name == "tt.reshape" and type_of(op.operands[0]).shape == merged(shape):
            return op.operands[0]
        if op.name in ("tt.broadcast", "tt.splat"):
            return self._repeated(value)
        is_by_row = op.name.startswith(_ELEMENTWISE) or (op.name in _ALONG_AN_AXIS and op.axis > 1)
        is_by_row &= self._depth < LONGEST_CHAIN
        if not (is_by_row and op.operands and all(type_of(each).shape[:2] == shape[:2] for each in op.operands)):
            return self._after(op).reshaped(value, merged(shape))
        # A carried value may be replaced while the others are made.
        for position in range(len(op.operands)):
            self.stacked(op.operands[position])
        if value not in self._twins:
            twin = self._after(op).copy(op, {each: self.stacked(each) for each in op.operands})
            drop_hints(twin)
            unshift_axis(twin)
            retype(twin, _merged_type)
            self._twins |= zip(op.results, twin.results, strict=True)
        return self._twins[value]

    def _repeated(self, value: Value) -> Value:
        """What all rows have alike stays one row, so that any layout can compute it."""
        build, shape, source = self._after(value.owner), type_of(value).shape, _unstretched(value)
        own = type_of(source).shape
        if own[:2] == shape[:2]:
            source = self.stacked(source)
        elif own:
            is_common = source.owner.name == "tt.expand_dims" and source.owner.axis == 0
            inner = _unstretched(source.owner.operands[0]) if is_common else source
            if is_common and (filled := _filling(inner, build)):
                source = filled
            elif is_common and type_of(inner).shape[0] == 1:
                source = inner
            elif len(type_of(scalars := _unexpanded(source)).shape) == 1 and own[0] == shape[0] == math.prod(own):
                source = self._by_row(scalars, shape, build)
            else:
                column = (*shape[:2], *own[2:])
                source = build.reshaped(build.stretched(source, column), merged(column))
        return build.stretched(source, merged(shape))

    def _by_row(self, scalars: Value, shape: Shape, build: TileBuilder) -> Value:
        """Each program's, in its rows. After a reshape, Triton 3.6 can mix up the layouts of what they come from."""
        is_mask = type_of(scalars).element == "i1"
        places = build.apply("arith.divui", build.range(merged(shape)[0]), shape[1])
        rows = build.gathered(build.converted(scalars, "i32", is_signed=False) if is_mask else scalars, places)
        rows = build.compare("ne", rows, 0) if is_mask else rows
        for axis in range(1, len(shape) - 1):
            rows = build.expanded(rows, axis)
        return rows

    def _merge_result(self, op: ForOp | IfOp, index: int) -> None:
        """In place. Those that use it get it back in the old shape."""
        values = [op.results[index], *([op.carried[index]] if isinstance(op, ForOp) else [])]
        kinds, users = [*map(type_of, op.results)], [list(dict.fromkeys(each.users)) for each in values]
        shape = kinds[index].shape
        set_result_types(op, [*kinds[:index], _merged_type(kinds[index]), *kinds[index + 1 :]])
        places = [self._after(op), TileBuilder(self._module, op.regions[0].ops[0], like=op)]
        for value, own, build in zip(values, users, places, strict=False):
            self._twins[value], old = value, build.reshaped(value, shape)
            for user in own:
                user.replace_operand(value, old)
        if isinstance(op, ForOp):
            op.set_operand(3 + index, self.stacked(op.initial[index]))
        for end in (region.ops[-1] for region in op.regions):
            end.set_operand(index, self.stacked(end.operands[index]))

    def _after(self, op: Op) -> TileBuilder:
        assert op.container is not None
        return TileBuilder(self._module, op.container.ops[op.container.ops.index(op) + 1], like=op)


def _unstretched(value: Value) -> Value:
    while value.owner.name in ("tt.broadcast", "tt.splat"):
        value = value.owner.operands[0]
    return value


def _unexpanded(value: Value) -> Value:
    while value.owner.name == "tt.expand_dims":
        value = value.owner.operands[0]
    return value


def _filling(value: Value, build: TileBuilder) -> Value | None:
    """The scalar that it is, or that fills a constant tile."""
    if not type_of(value).shape:
        return value
    return build.scalar_of(value.owner) if value.owner.real is not None else None


def _merged_type(kind: TensorType) -> TensorType:
    return replace(kind, shape=merged(kind.shape)) if kind.shape else kind
