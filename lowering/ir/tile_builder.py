"""Makes TTIR operations on scalars or tiles, whose types follow from their operands'."""

from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.ops import SLOT, ForOp, IfOp, Op, Value, new_op
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.ir.types import Shape, TensorType

MOST = "lowtune.most"


class TileBuilder(Builder):
    def number(self, kind: TensorType, number: float) -> Value:
        """A constant of that type."""
        literal = str(int(number)) if kind.element[0] == "i" else f"{number:.9e}"
        scalar = self._value(f"arith.constant {literal} : {kind.element}")
        return self.stretched(scalar, kind.shape)

    def range(self, length: int, start: int = 0) -> Value:
        return self._value(
            f"tt.make_range {{end = {start + length} : i32, start = {start} : i32}} : tensor<{length}xi32>"
        )

    def apply(self, name: str, first: Value, *others: Value | float) -> Value:
        """An operation whose operands and result have one type, such as `arith.addi`."""
        kind = type_of(first)
        operands = [first, *(each if isinstance(each, Value) else self.number(kind, each) for each in others)]
        return self._value(f"{name} {', '.join('$' * len(operands))} : {kind}", *operands)

    def call(self, symbol: str, *operands: Value) -> Value:
        """A pure function of the vendor's library, or an LLVM intrinsic, whose result has its operands' type."""
        kinds, slots = [str(type_of(each)) for each in operands], ", ".join("$" * len(operands))
        attributes = f'{{libname = "", libpath = "", pure = true, symbol = "{symbol}"}}'
        return self._value(
            f"tt.extern_elementwise {slots} {attributes} : ({', '.join(kinds)}) -> {kinds[0]}", *operands
        )

    def ptx(self, instruction: str, operand: Value) -> Value:
        """One that takes a float32 to a float32."""
        kind, attributes = type_of(operand), '{constraints = "=f,f", packed_element = 1 : i32, pure = true}'
        op = self._op("tt.elementwise_inline_asm", [])
        text = f'{op.name} "{instruction} $0, $1;" {attributes} {SLOT} : {kind} -> {kind}{self._location}'
        op.rewrite(text, [operand])
        return op.result

    def compare(self, predicate: str, left: Value, right: Value | float) -> Value:
        kind = type_of(left)
        right = right if isinstance(right, Value) else self.number(kind, right)
        return self._value(f"arith.cmp{'i' if kind.element[0] == 'i' else 'f'} {predicate}, $, $ : {kind}", left, right)

    def negated(self, mask: Value) -> Value:
        return self.apply("arith.xori", mask, 1)

    def inverted(self, value: Value) -> Value:
        """Its bits. That reverses the order of signed integers, and cannot overflow."""
        return self.apply("arith.xori", value, -1)

    def select(self, condition: Value, chosen: Value, other: Value | float) -> Value:
        kind, mask = type_of(chosen), type_of(condition)
        other = other if isinstance(other, Value) else self.number(kind, other)
        return self._value(f"arith.select $, $, $ : {f'{mask}, ' * bool(mask.shape)}{kind}", condition, chosen, other)

    def or_least(self, condition: Value, value: Value) -> Value:
        """Elsewhere the least signed integer, which no maximum picks."""
        return self.select(condition, value, -(2 ** (int(type_of(value).element[1:]) - 1)))

    def converted(self, value: Value, element: str, is_signed: bool = True) -> Value:
        """Integers, in another width."""
        if (kind := type_of(value)).element == element:
            return value
        cast = "trunci" if int(kind.element[1:]) > int(element[1:]) else "extsi" if is_signed else "extui"
        return self._value(f"arith.{cast} $ : {kind} to {replace(kind, element=element)}", value)

    def bitcast(self, value: Value, element: str) -> Value:
        kind = type_of(value)
        return self._value(f"tt.bitcast $ : {kind} -> {replace(kind, element=element)}", value)

    def offset(self, pointers: Value, elements: Value) -> Value:
        return self._value(f"tt.addptr $, $ : {type_of(pointers)}, {type_of(elements)}", pointers, elements)

    def loaded(self, pointers: Value) -> Value:
        return self._value(f"tt.load $ : {type_of(pointers)}", pointers)

    def store(self, pointers: Value, value: Value) -> None:
        self._op(f"tt.store $, $ : {type_of(pointers)}", [pointers, value], 0)

    def carrying_loop(self, iterations: int, initial: Sequence[Value]) -> ForOp:
        """Its body holds only its terminator, which passes the carried values on as they are."""
        bounds, kinds = [*map(self.constant, (0, iterations, 1))], ", ".join(str(type_of(each)) for each in initial)
        loop = self._op("scf.for", [], len(initial))
        assert isinstance(loop, ForOp)
        body = self._region(loop, 1 + len(initial), "}" + self._location)
        pairs = ", ".join(["$ = $"] * len(initial))
        text = f"scf.for $ = $ to $ step $ iter_args({pairs}) -> ({kinds}) : i{self._bits} {{"
        carried = [value for pair in zip(loop.carried, initial, strict=True) for value in pair]
        loop.rewrite(text.replace("$", SLOT), [loop.counter, *bounds, *carried])
        self._op(f"scf.yield {', '.join('$' * len(initial))} : {kinds}", loop.carried, 0, body)
        return loop

    def branch(self, condition: Value, values: Sequence[Value] = ()) -> IfOp:
        """Its arms hold only their terminators, which both give these values."""
        op, kinds = self._op("scf.if", [], len(values)), ", ".join(str(type_of(each)) for each in values)
        assert isinstance(op, IfOp)
        arms = [self._region(op, 0, closer) for closer in ("} else {", "}" + self._location)]
        op.rewrite(f"scf.if {SLOT}{f' -> ({kinds})' * bool(values)} {{", [condition])
        for arm in arms:
            self._op("scf.yield" + f" {', '.join('$' * len(values))} : {kinds}" * bool(values), values, 0, arm)
        return op

    def gathered(self, row: Value, places: Value) -> Value:
        """Both have one axis."""
        kind, index = type_of(row), type_of(places)
        types = f"({kind}, {index}) -> {replace(kind, shape=index.shape)}"
        return self._value(f"tt.gather $[$] {{axis = 0 : i32}} : {types}", row, places)

    def expanded(self, tile: Value, axis: int) -> Value:
        """With a new axis of length 1."""
        kind = type_of(tile)
        after = replace(kind, shape=(*kind.shape[:axis], 1, *kind.shape[axis:]))
        return self._value(f"tt.expand_dims $ {{axis = {axis} : i32}} : {kind} -> {after}", tile)

    def stretched(self, value: Value, shape: Shape) -> Value:
        """A scalar, or a tile with as many axes, repeated to fill the shape."""
        if (kind := type_of(value)).shape == shape:
            return value
        name = "tt.broadcast" if kind.shape else "tt.splat"
        return self._value(f"{name} $ : {kind} -> {replace(kind, shape=shape)}", value)

    def reshaped(self, tile: Value, shape: Shape) -> Value:
        kind = type_of(tile)
        return tile if kind.shape == shape else self.reshape(tile, kind, replace(kind, shape=shape))

    def scalar_of(self, constant: Op) -> Value:
        """The number that fills a constant tile."""
        literal, element = constant.template.partition("dense<")[2].partition(">")[0], type_of(constant.result).element
        return self._value(f"arith.constant {literal}" + f" : {element}" * (element != "i1"))

    def most(self, value: Value, divisor: int | None = None) -> Value:
        """A signed integer's largest value among the fused programs that reach it. `program_fusion` lowers it."""
        return self._value(f"{MOST} ${_divisibility(divisor)} : {type_of(value)}", value)

    def maximum(self, row: Value, divisor: int | None = None) -> Value:
        """Of a tile of signed integers with one axis. The result is promised to be a multiple of `divisor`."""
        kind, reduction = type_of(row), self._op("tt.reduce", [])
        body = self._region(reduction, 2, f"}}){_divisibility(divisor)} : ({kind}) -> {kind.element}{self._location}")
        reduction.rewrite(f'"tt.reduce"({SLOT}) <{{axis = 0 : i32}}> ({{', [row])
        label = self._placed(new_op("label", reduction.facts), body, 0)
        label.rewrite(f"^bb0({SLOT}: {kind.element}, {SLOT}: {kind.element}):", body.arguments)
        larger = self._op(f"arith.maxsi $, $ : {kind.element}", body.arguments, 1, body)
        self._op(f"tt.reduce.return $ : {kind.element}", larger.results, 0, body)
        return reduction.result


def _divisibility(divisor: int | None) -> str:
    return f" {{tt.divisibility = dense<{divisor}> : tensor<1xi32>}}" if divisor else ""
