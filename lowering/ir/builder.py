"""Makes new operations."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import SLOT, ForOp, Op, Region, Value, new_op
from lowtune.lowering.ir.types import TensorType, pointee


class Builder:
    """Puts each new operation just before `anchor`, with the source location of `like`, or else of the anchor.

    Its integers have `bits` bits. Where one is an operand, a Python integer will do.
    """

    def __init__(self, module: Module, anchor: Op, bits: int = 32, like: Op | None = None) -> None:
        self._module, self._anchor, self._bits = module, anchor, bits
        self._location = (like or anchor).location

    def with_bits(self, bits: int) -> Self:
        other = copy.copy(self)
        other._bits = bits
        return other

    def constant(self, number: int) -> Value:
        return self._value(f"arith.constant {number} : i{self._bits}")

    def filled(self, tile: TensorType, number: int) -> Value:
        literal = (
            str(bool(number)).lower() if tile.element == "i1" else number if tile.element[0] == "i" else number / 1
        )
        return self._value(f"arith.constant dense<{literal}> : {tile}")

    def arith(self, operation: str, left: Value, right: Value | int) -> Value:
        """`operation` is one of MLIR's on two integers, such as `addi` or `maxsi`."""
        right = self.constant(right) if isinstance(right, int) else right
        return self._value(f"arith.{operation} $, $ : i{self._bits}", left, right)

    def resized(self, value: Value, bits: int) -> Value:
        """A signed integer of `bits` bits, in this builder's width."""
        cast = "extsi" if bits < self._bits else "trunci"
        return value if bits == self._bits else self._value(f"arith.{cast} $ : i{bits} to i{self._bits}", value)

    def program_id(self, axis: int) -> Value:
        return self._value(f"tt.get_program_id {'xyz'[axis]} : i32")

    def num_programs(self, axis: int) -> Value:
        return self._value(f"tt.get_num_programs {'xyz'[axis]} : i32")

    def parameter(self, kind: str, **attributes: int) -> Value:
        """A new last parameter of the kernel. Its attributes get the prefix `tt.`."""
        kernel = self._module.kernel
        value = Value(self._module.fresh_name(), kernel, len(kernel.parameters), is_argument=True)
        kernel.body.arguments.insert(value.index, value)
        listed = ", ".join(f"tt.{key} = {number} : i32" for key, number in attributes.items())
        hints = listed and f" {{{listed}}}"
        head, end, tail = kernel.template.rpartition(") attributes {")
        kernel.rewrite(f"{head}{', ' * bool(value.index)}{SLOT}: {kind}{hints}{end}{tail}", [*kernel.slots, value])
        return value

    def reshape(self, value: Value, before: TensorType, after: TensorType) -> Value:
        return self._value(f"tt.reshape $ : {before} -> {after}", value)

    def transpose(self, value: Value, tile: TensorType, order: Sequence[int]) -> Value:
        after = replace(tile, shape=tuple(tile.shape[axis] for axis in order))
        return self._value(
            f"tt.trans $ {{order = array<i32: {', '.join(map(str, order))}>}} : {tile} -> {after}", value
        )

    def convert_layout(self, value: Value, tile: TensorType, layout: str | None) -> Value:
        return self._value(f"ttg.convert_layout $ : {tile} -> {replace(tile, layout=layout)}", value)

    def load(self, pointers: Value, tile: TensorType, mask: Value | None, is_volatile: bool) -> Op:
        """`tile` is the type of the pointers. What the mask leaves out is 0."""
        zeros = self.filled(replace(tile, element=str(pointee(tile.element))), 0)
        operands = [pointers, mask, zeros] if mask else [pointers]
        return self._op(f"tt.load {_slots(operands)}{' {isVolatile = true}' * is_volatile} : {tile}", operands)

    def descriptor_load(self, descriptor: Value, kind: str, starts: Sequence[Value], block: TensorType) -> Value:
        return self._value(f"tt.descriptor_load $[{_slots(starts)}] : {kind} -> {block}", descriptor, *starts)

    def descriptor_store(
        self, descriptor: Value, kind: str, starts: Sequence[Value], value: Value, block: TensorType
    ) -> None:
        self._op(f"tt.descriptor_store $[{_slots(starts)}], $ : {kind}, {block}", [descriptor, *starts, value], 0)

    def local_store(self, value: Value, tile: TensorType, buffer: Value, kind: str) -> None:
        self._op(f"ttg.local_store $, $ : {tile} -> {kind}", [value, buffer], 0)

    def fence_async_shared(self) -> None:
        self._op("ttng.fence_async_shared {bCluster = false}", [], 0)

    def commit_group(self, tokens: Sequence[Value]) -> Value:
        return self._value("ttg.async_commit_group" + f" tokens {_slots(tokens)}" * bool(tokens), *tokens)

    def loop(self, lower: Value, upper: Value, step: Value) -> ForOp:
        """It carries nothing, and its body holds only its terminator."""
        loop = self._op("scf.for", [], 0)
        assert isinstance(loop, ForOp)
        body = self._region(loop, 1, "}" + self._location)
        loop.rewrite(_template(f"scf.for $ = $ to $ step $ : i{self._bits} {{"), [loop.counter, lower, upper, step])
        self._op("scf.yield", [], 0, body)
        return loop

    def return_unless(self, condition: Value) -> Op:
        """An early return, before an anchor that is in no loop or branch. Gives it, for what is to run before it."""
        staying, leaving = (f"^{self._module.fresh_name()[1:]}" for _ in range(2))
        self._op(f"cf.cond_br $, {staying}, {leaving}", [condition], 0)
        self._placed(new_op("label", self._anchor.facts), None, 0).rewrite(f"{leaving}:")
        end = self._op("tt.return", [], 0)
        self._placed(new_op("label", self._anchor.facts), None, 0).rewrite(f"{staying}:")
        return end

    def joint_reduction(self, reductions: Sequence[Op]) -> Op:
        """One `tt.reduce` with the operands, combiners and results of all of these, which have one axis and shape."""
        operands = [operand for each in reductions for operand in each.operands]
        signatures = (each.types.split(" -> ") for each in reductions)
        tiles, reduced = (", ".join(side.strip("()") for side in sides) for sides in zip(*signatures, strict=True))
        elements = [tile.element for each in reductions for tile in each.tiles[: len(each.operands)]]
        joint = self._op("tt.reduce", [], len(operands))
        body = self._region(joint, 2 * len(operands), f"}}) : ({tiles}) -> ({reduced}){self._location}")
        joint.rewrite(
            _template(f'"tt.reduce"({_slots(operands)})') + reductions[0].template.partition(")")[2], operands
        )
        label = self._placed(new_op("label", joint.facts), body, 0)
        label.rewrite(_template(f"^bb0({', '.join(f'$: {kind}' for kind in 2 * elements)}):"), body.arguments)
        combined: list[Value] = []
        for each in reductions:
            own, places = each.regions[0], range(len(combined), len(combined) + len(each.operands))
            arguments = [body.arguments[side + place] for side in (0, len(operands)) for place in places]
            copies = dict(zip(own.arguments, arguments, strict=True))
            for step in own.ops[1:-1]:
                self._copy(step, copies, body)
            combined += [copies.get(value, value) for value in own.ops[-1].operands]
        self._op(f"tt.reduce.return {_slots(combined)} : {', '.join(elements)}", combined, 0, body)
        return joint

    def copy(self, op: Op, copies: dict[Value, Value] | None = None) -> Op:
        """A copy with its regions. It uses the values that `copies` gives for the original's, and adds its own."""
        return self._copy(op, {} if copies is None else copies, None)

    def _copy(self, op: Op, copies: dict[Value, Value], into: Region | None) -> Op:
        copy = self._placed(new_op(op.name, op.facts), into, len(op.results))
        copies.update(zip(op.results, copy.results, strict=True))
        for region in op.regions:
            new = self._region(copy, len(region.arguments), region.closer)
            copies.update(zip(region.arguments, new.arguments, strict=True))
            for inner in region.ops:
                self._copy(inner, copies, new)
        copy.rewrite(op.template, [copies.get(value, value) for value in op.slots])
        return copy

    def _value(self, text: str, *operands: Value) -> Value:
        return self._op(text, operands).result

    def _op(self, text: str, operands: Sequence[Value], results: int = 1, into: Region | None = None) -> Op:
        """`text` has a `$` for each operand."""
        op = self._placed(new_op(text.split()[0], self._anchor.facts), into, results)
        op.rewrite(_template(text) + self._location, list(operands))
        return op

    def _placed(self, op: Op, into: Region | None, results: int) -> Op:
        """At the end of `into`, or else before the anchor."""
        if results:
            name = self._module.fresh_name()
            op.head = f"{name}:{results} = " if results > 1 else f"{name} = "
            op.results = [Value(f"{name}#{n}" if results > 1 else name, op, n) for n in range(results)]
        if into is None:
            op.move_before(self._anchor)
        else:
            op.container = into
            into.ops.append(op)
        return op

    def _region(self, op: Op, arguments: int, closer: str) -> Region:
        values = [Value(self._module.fresh_name(), op, n, is_argument=True) for n in range(arguments)]
        op.regions.append(Region(op, [], values, closer))
        return op.regions[-1]


def _slots(values: Sequence[Value]) -> str:
    return ", ".join("$" * len(values))


def _template(text: str) -> str:
    return text.replace("$", SLOT)
