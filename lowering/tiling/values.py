"""Reads a kernel's values as terms, with some of its tiles' axes in terms of their global indices.

    %start = arith.muli %pid, 128          %x = load(X + index(program0), below(index(program0), n))
    %at = %start + make_range(0, 128)
    %x = tt.load %X + %at, %at < %n

A value is read only when something needs it. So a partial sum is refused wherever it is used, but for the one way in
which `_total` reads it.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from lowtune.lowering.analysis.accumulators import strides
from lowtune.lowering.analysis.dataflow import ELEMENTWISE
from lowtune.lowering.analysis.polynomials import Polynomial, constant, product_of
from lowtune.lowering.ir.ops import ForOp, IfOp, Op, Value
from lowtune.lowering.ir.signatures import type_of, without_lengths
from lowtune.lowering.site import Site
from lowtune.lowering.tiling.host import code_of, grid_axes
from lowtune.lowering.tiling.terms import (
    BELOW,
    BLOCK,
    INDEX,
    LANE,
    Terms,
    Unproved,
    axes_of,
    joined,
    terms_in,
    without,
)

SUMS = ("arith.addf", "arith.addi")
MAXIMA, MINIMA = (
    ("arith.maxnumf", "arith.maximumf", "arith.maxsi"),
    ("arith.minnumf", "arith.minimumf", "arith.minsi"),
)
_QUOTIENTS = ("arith.divsi", "arith.remsi")
# These are read only on tiles that keep their shape.
_RESHAPES = ("tt.reshape", "tt.join", "tt.split", "tt.cat", "tt.gather", "tt.histogram", "tt.unsplat")
_OTHER_VALUES = (
    *("tt.get_program_id", "tt.get_num_programs", "tt.make_range", "tt.splat", "tt.broadcast", "tt.expand_dims"),
    *("tt.trans", "tt.addptr", "tt.dot", "tt.reduce", "tt.scan"),
)
MOST_PRODUCTS = 256
_CARRIED = "the loop carries more than a plain sum, maximum or minimum from one tile to the next"


@dataclass(frozen=True)
class Total:
    """A loop's sum, maximum or minimum over a global index. A dot has two factors."""

    op: Op
    block: str
    initial: Polynomial
    factors: Sequence[Polynomial]


@dataclass
class Findings:
    """What one reading hands on to the next."""

    # The values that say which tile a program has, with their names as block numbers.
    programs: dict[Value, str] = field(default_factory=dict)
    # By block number, the length of a tile that it is seen to count.
    lengths: dict[str, int] = field(default_factory=dict)
    carried_axes: dict[Value, dict[int, str]] = field(default_factory=dict)


class Values:
    def __init__(self, site: Site, terms: Terms, tiled: Mapping[str, int], findings: Findings) -> None:
        """`tiled` has the block numbers that may be used only in a global index, each with its tile's length."""
        self.site, self.terms, self.tiled, self.findings = site, terms, tiled, findings
        self.loops = {loop: f"loop{number}" for number, loop in enumerate(site.module.kernel.loops)}
        self._loads = site.module.kernel.find("tt.load")
        self._forms: dict[Value, Polynomial] = {}
        self.totals: list[Total] = []
        # The values that loops carry, which stand for themselves here.
        self.carried: list[Value] = []
        # Forms that are taken to fit 32 bits: where they are widened, and where they are held against a limit.
        self.widened: dict[Polynomial, Op] = {}
        self.compared: set[Polynomial] = set()
        # The axes of the grid whose size the kernel uses.
        self.counted_axes: set[int] = set()

    def form(self, value: Value) -> Polynomial:
        """A block number and a lane may still be apart in it."""
        if value not in self._forms:
            self._forms[value] = self._argument(value) if value.is_argument else self._result(value)
        return self._forms[value]

    def whole(self, op: Op, value: Value) -> Polynomial:
        return self.closed(op, self.form(value))

    def closed(self, op: Op, form: Polynomial) -> Polynomial:
        """With none of the `tiled` block numbers left in it."""
        form = self.indexed(op, form)
        for term in (each for each in terms_in(form) if each.name == BLOCK and each.detail in self.tiled):
            what = "a loop's counter" if term.detail in self.loops.values() else "a program's id"
            raise Unproved(op, f"{what} is used by itself, and not as the start of the tile's indices")
        joined(op, [axes_of(form)])
        return form

    def indexed(self, op: Op, form: Polynomial) -> Polynomial:
        """With a global index for each `tiled` block number that has its lane beside it."""
        for block in (term for term in terms_in(form) if term.name == BLOCK):
            for lane in (term for term in terms_in(form) if term.name == LANE):
                name, length, step = str(block.detail), int(str(lane.detail)), form.factor_of(lane)
                rest = without(form, block, lane)
                if form != rest + step * (product_of(block) * constant(length) + product_of(lane)):
                    continue
                self.findings.lengths.setdefault(name, length)
                if self.tiled.get(name) == length:
                    form = rest + step * self.terms.make(op, INDEX, name, axes=dict.fromkeys(lane.axes, name))
                    break
        return form

    def _argument(self, value: Value) -> Polynomial:
        op, name = value.owner, self.site.argument_names.get(value)
        if name is not None:
            # Two pointers to one place are one term.
            place = self.site.facts.places.get(name, name) if value.type.startswith("!tt.ptr") else name
            return self.terms.make(op, "argument", (place, value.type), code=code_of(value, self.site))
        if not isinstance(op, ForOp):
            raise Unproved(op, "a value passes between blocks of code, which the proof does not follow")
        steps = self.terms.make(op, BLOCK, self.loops[op])
        if value is op.counter:
            return self.form(op.lower) + steps * self.form(op.step)
        if (gain := self._gain(value, op)) is not None:
            return self.form(op.initial[value.index - 1]) + steps * gain
        return self._carried(value, op, "carried")

    def _gain(self, value: Value, loop: ForOp) -> Polynomial | None:
        """Of an integer or a pointer that gains the same in each iteration."""
        if (found := strides(loop, value.index - 1)) is None:
            return None
        if not all(op.name == "tt.addptr" or (op.name == "arith.addi" and _is_wide(op.result)) for op, _ in found):
            return None
        gains = (self._offset(op, added) if op.name == "tt.addptr" else self.form(added) for op, added in found)
        return sum(gains, Polynomial())

    def _carried(self, value: Value, loop: ForOp, name: str) -> Polynomial:
        if self.loops[loop] in self.tiled:
            raise Unproved(loop, _CARRIED)
        if value not in self.carried:
            self.carried.append(value)
        axes = self.findings.carried_axes.get(value, {})
        indices = [
            self.terms.make(loop, INDEX, each, axes={at: each}) for at, each in sorted(axes.items()) if each != LANE
        ]
        return self.terms.make(loop, name, (self.loops[loop], value.index), indices, axes)

    def _result(self, value: Value) -> Polynomial:
        op, code = value.owner, code_of(value, self.site)
        if self._is_block_number(value):
            programs = self.findings.programs
            return self.terms.make(op, BLOCK, programs.setdefault(value, f"program{len(programs)}"))
        if (form := self._arithmetic(value)) is not None:
            return form
        if isinstance(op, ForOp):
            is_tiled = self.loops[op] in self.tiled
            return self._total(value, op) if is_tiled else self._carried(op.carried[value.index], op, "result")
        if op.name == "tt.reduce" and (form := self._total_of_lanes(op)):
            return form
        if op.name == "arith.cmpi" and (form := self._below(op)):
            return form
        operands = [op.condition, *op.yielded(value)] if isinstance(op, IfOp) else op.operands
        inputs = [self.whole(op, operand) for operand in operands]
        if isinstance(op, IfOp):
            return self.terms.make(op, "arith.select", None, inputs)
        detail: Hashable = without_lengths(op), value.index
        if op.name == "tt.load":
            return self.terms.make(op, op.name, (detail, self._loads.index(op)), inputs)
        if op.name == "tt.get_num_programs":
            self.counted_axes.add(op.axis)
            return self.terms.make(op, op.name, detail)
        if _is_elementwise(op):
            return self.terms.make(op, op.name, detail, inputs, code=None if grid_axes(code) else code)
        return self._across_lanes(op, detail, inputs)

    def _is_block_number(self, value: Value) -> bool:
        """A program's id, a quotient or remainder of one, or such a place within a group plus the group's start."""

        def follows_program(each: Value) -> bool:
            return bool(grid_axes(code_of(each, self.site), "xyz"))

        op = value.owner
        if op.name == "arith.addi" and all(map(follows_program, op.operands)):
            return any(operand.owner.name in _QUOTIENTS for operand in op.operands)
        return op.name in ("tt.get_program_id", *_QUOTIENTS) and follows_program(value)

    def _arithmetic(self, value: Value) -> Polynomial | None:
        op = value.owner
        match op.name:
            case "arith.constant" if op.literal is not None:
                return constant(op.literal)
            case "tt.make_range":
                lane = self.terms.make(op, LANE, op.shape[0], axes={0: LANE})
                return constant(op.integer("start") or 0) + lane * constant(op.shape != (1,))
            case "tt.splat" | "tt.broadcast":
                return self.form(op.operands[0])
            case "tt.expand_dims":
                places = {old: old + 1 for old in range(op.axis, len(op.shape) - 1)}
                return self.terms.moved(op, self.form(op.operands[0]), places)
            case "tt.trans":
                places = {old: new for new, old in enumerate(op.integers("order"))}
                return self.terms.moved(op, self.form(op.operands[0]), places)
            case "tt.addptr":
                return self.form(op.operands[0]) + self._offset(op, op.operands[1])
            case "arith.extsi" if _is_wide(op.operands[0]):
                return self._offset(op, op.operands[0])
            case "arith.addi" | "arith.subi" | "arith.muli" if _is_wide(value):
                left, right = map(self.form, op.operands)
                degrees = (len(product) for product, _ in (*left.terms, *right.terms))
                if max([len(left.terms) * len(right.terms), *degrees]) > MOST_PRODUCTS:
                    raise Unproved(op, "its integer arithmetic is too long to follow")
                return left + right if op.name == "arith.addi" else left - right if "sub" in op.name else left * right
        return None

    def _offset(self, op: Op, value: Value) -> Polynomial:
        if type_of(value).element != "i64":
            self.widened.setdefault(self.indexed(op, self.form(value)), op)
        return self.form(value)

    def _below(self, op: Op) -> Polynomial | None:
        """A comparison of a global index with a scalar, however its parts are spread over the two sides."""
        if not (op.predicate.startswith("s") and _is_wide(op.operands[0])):
            return None
        less, more = map(self.form, op.operands[:: 1 if op.predicate[1] == "l" else -1])
        gap = self.indexed(op, less - more - constant(op.predicate[2] == "e"))
        for index in (term for term in terms_in(gap) if term.name == INDEX):
            if not axes_of(limit := product_of(index) - gap):
                self.compared |= {less, more}
                return self.terms.make(op, BELOW, index.detail, [product_of(index), self.closed(op, limit)])
        return None

    def _across_lanes(self, op: Op, detail: Hashable, inputs: list[Polynomial]) -> Polynomial:
        """An operation that mixes elements, along axes that have no global index."""
        if op.name == "tt.dot":
            mixed, axes = _dot_axes(op, inputs)
            detail = detail, op.tiles[0].shape[-1]
        elif op.name in ("tt.reduce", "tt.scan"):
            axes = joined(op, map(axes_of, inputs))
            mixed = {axes.pop(op.axis, LANE)}
            axes = _without_axis(axes, op.axis) if op.name == "tt.reduce" else axes | {op.axis: LANE}
            detail = detail, op.tiles[0].shape[op.axis], self._combiner(op)
        elif op.name in _RESHAPES:
            mixed = {label for form in inputs for _, label in axes_of(form)}
            axes = {axis: LANE for axis, length in enumerate(op.shape) if length > 1}
            detail = detail, op.types
        else:
            raise Unproved(op, f"the proof has no rule for {op.name}")
        if mixed - {LANE}:
            raise Unproved(op, f"{op.name} mixes the elements of one tile")
        return self.terms.make(op, op.name, detail, inputs, axes)

    def _combiner(self, op: Op) -> Hashable:
        own = [*op.regions[0].arguments, *(result for inner in op.walk() for result in inner.results)]
        steps = [inner for inner in op.walk() if inner.name != "label"]
        return tuple(
            (
                without_lengths(step),
                *(own.index(each) if each in own else self.whole(op, each) for each in step.operands),
            )
            for step in steps
        )

    def _total(self, result: Value, loop: ForOp) -> Polynomial:
        """Each iteration adds a dot, or a reduction, along the loop's own index."""
        carried, op = loop.carried[result.index], loop.yielded[result.index].owner
        initial, block = self.whole(loop, loop.initial[result.index]), self.loops[loop]
        if op.name == "tt.dot" and op.operands[2] is carried:
            factors = [self.whole(op, operand) for operand in op.operands[:2]]
            mixed, axes = _dot_axes(op, [*factors, initial])
            if mixed != {block}:
                raise Unproved(loop, _CARRIED)
            return self._summed(Total(op, block, initial, factors), axes)
        reduction = _added(op, carried, loop).owner
        if reduction.name != "tt.reduce" or _reduces_with(reduction) != op.name.replace("subf", "addf"):
            raise Unproved(loop, _CARRIED)
        part = self.whole(reduction, _reduced(reduction))
        axes = joined(op, [_others(reduction, part, block).items(), axes_of(initial)])
        return self._summed(Total(op, block, initial, [part]), axes, reduction.axis)

    def _total_of_lanes(self, reduction: Op) -> Polynomial | None:
        """Each lane keeps a total of its own in a loop, and this reduction then joins those."""
        result = _reduced(reduction)
        if result.is_argument or not isinstance(loop := result.owner, ForOp) or self.loops[loop] not in self.tiled:
            return None
        op, initial = loop.yielded[result.index].owner, loop.initial[result.index]
        if op.name == "tt.dot" or (added := _added(op, loop.carried[result.index], loop)).owner.name == "tt.reduce":
            return None
        starts_alike = initial.owner.name == "arith.constant" and (
            op.name in MAXIMA + MINIMA or initial.owner.real == 0
        )
        if not starts_alike or _reduces_with(reduction) != op.name.replace("subf", "addf"):
            raise Unproved(loop, _CARRIED)
        total = Total(op, self.loops[loop], self.whole(loop, initial), [self.whole(op, added)])
        return self._summed(total, _others(reduction, total.factors[0], total.block), reduction.axis)

    def _summed(self, total: Total, axes: Mapping[int, str], axis: int | None = None) -> Polynomial:
        op = total.op
        is_narrow = op.name not in MAXIMA + MINIMA and re.search(r"f(16|8)", type_of(op.result).element)
        if is_narrow or any(tile.element.startswith("f8") for tile in op.tiles):
            raise Unproved(op, "it sums in under 32 bits, where the tile's length decides the error")
        if total.block in axes.values():
            raise Unproved(op, _CARRIED)
        self.totals.append(total)
        detail = without_lengths(op), total.block, axis
        return self.terms.make(op, "total", detail, [total.initial, *total.factors], axes)


def _is_wide(value: Value) -> bool:
    return type_of(value).element in ("i32", "i64")


def _is_elementwise(op: Op) -> bool:
    if op.name == "tt.extern_elementwise":
        return op.word("pure") == "true" and "!tt.ptr" not in op.types
    is_table = op.name == "arith.constant" and bool(re.search(r'dense<[\["]', op.text))
    return op.name.startswith((*ELEMENTWISE, "ub.poison")) and not is_table


def _added(op: Op, carried: Value, loop: ForOp) -> Value:
    """What an iteration joins to a carried total."""
    if op.name in (*SUMS, *MAXIMA, *MINIMA, "arith.subf") and op.operands[0] is carried:
        return op.operands[1]
    if op.name in (*SUMS, *MAXIMA, *MINIMA) and op.operands[1] is carried:
        return op.operands[0]
    raise Unproved(loop, _CARRIED)


def _reduces_with(reduction: Op) -> str | None:
    """The one operation that joins two elements."""
    region = reduction.regions[0]
    step, *rest = (op for op in region.ops if op.name != "label")
    is_plain = len(rest) == 1 and rest[0].operands == step.results and {*step.operands} == {*region.arguments}
    return step.name if is_plain and len(reduction.operands) == 1 else None


def _reduced(reduction: Op) -> Value:
    """`tl.sum(x)` with no axis first reshapes even a tile of one axis."""
    op = reduction.operands[0].owner
    return (
        op.operands[0] if op.name == "tt.reshape" and {len(t.shape) for t in op.tiles} == {1} else reduction.operands[0]
    )


def _others(reduction: Op, part: Polynomial, block: str) -> dict[int, str]:
    """The axes that a reduction along this block number's index leaves."""
    axes = dict(axes_of(part))
    if axes.pop(reduction.axis, None) != block:
        raise Unproved(reduction, _CARRIED)
    return _without_axis(axes, reduction.axis)


def _without_axis(axes: Mapping[int, str], gone: int) -> dict[int, str]:
    return {axis - (axis > gone): label for axis, label in axes.items()}


def _dot_axes(op: Op, inputs: Sequence[Polynomial]) -> tuple[set[str], dict[int, str]]:
    """What runs along the axis that it sums over, and the result's axes."""
    left, right, start = (dict(axes_of(form)) for form in inputs)
    mixed = {left.pop(len(op.shape) - 1, ""), right.pop(len(op.shape) - 2, "")} - {""}
    return mixed, joined(op, [left.items(), right.items(), start.items()])


def is_pure(op: Op) -> bool:
    """Whether it only gives a value."""
    has_pure_body = all(_is_elementwise(each) or each.name.endswith(("label", ".return")) for each in op.walk())
    return has_pure_body and (_is_elementwise(op) or op.name in (*_RESHAPES, *_OTHER_VALUES))
