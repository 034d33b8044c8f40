"""The one prover: integers, pointers and masks as polynomials with bounds, which can hold sizes that are not known.

Pointers count elements. A form equals its value but for overflow, which `bounds` can rule out.
"""

import copy
import math
import re
from collections.abc import Mapping

import numpy as np

from lowtune.lowering.analysis.polynomials import Atom, Axis, Polynomial, constant, product_of
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.ir.types import Shape
from lowtune.lowering.launch_plan import LARGEST_GRID, LARGEST_SIZE, Grid
from lowtune.lowering.site import Site

Bounds = tuple[int, int]
ANY: Bounds = (-(2**63), 2**63 - 1)
_MOVES = ("tt.broadcast", "tt.expand_dims", "tt.trans")
_SUMS = ("tt.addptr", "arith.addi")
# A table then takes at most 2 MiB.
MOST_TABULATED = 2**18


class Prover:
    """Its answers hold for the module as it is now, so an edit needs a new one."""

    def __init__(
        self, site: Site, *, is_guarded: bool = False, trusts_offsets: bool = False, largest_grid: Grid | None = None
    ) -> None:
        """`is_guarded` assumes the limits that a launch plan tests. It implies `trusts_offsets`.

        `trusts_offsets` assumes that the kernel's own 32-bit offsets have not overflowed where it widens them.
        `largest_grid` assumes only that limit.
        """
        self._largest_grid = largest_grid or (LARGEST_GRID if is_guarded else (2**31 - 1,) * 3)
        self._site, self._is_guarded, self._trusts_offsets = site, is_guarded, is_guarded or trusts_offsets
        self._forms: dict[Value, Polynomial | None] = {}
        self._bounds: dict[Value, Bounds] = {}
        self._tables: dict[Atom, np.ndarray | None] = {}
        # The arguments that are no facts, and that bounds took to lie from 0 to `LARGEST_SIZE`.
        self.assumed: set[Value] = set()

    def form(self, value: Value) -> Polynomial | None:
        if value not in self._forms:
            # A carried value may depend on itself.
            self._forms[value] = None
            self._forms[value] = self._argument(value) if value.is_argument else self._result(value)
        return self._forms[value]

    def given(self, forms: Mapping[Value, Polynomial]) -> "Prover":
        """A prover for which these values have these forms."""
        other = copy.copy(self)
        other._forms = dict(forms)
        return other

    def scalar(self, value: Value) -> Polynomial:
        """For a value that is known not to be a tile."""
        return self.form(value) or product_of(value)

    def loop_range(self, loop: ForOp) -> list[Polynomial]:
        """Its start, stop and step. One that may overflow stands for itself."""
        forms = [(each, self.scalar(each)) for each in _range_of(loop)]
        return [form if fits(self.bounds(form), loop.bits) else product_of(each) for each, form in forms]

    def trip_count(self, loop: ForOp) -> int | None:
        """The loop's iterations, where every program makes the same number. Its bounds are taken not to overflow."""
        start, stop, step = map(self.scalar, _range_of(loop))
        return None if (span := (stop - start).number) is None or not step.number else max(0, -(-span // step.number))

    def built(self, form: Polynomial, build: Builder) -> Value:
        """Code that computes a form of scalars. Its parts may wrap, as long as the sum fits."""
        total = build.constant(0)
        for product, factor in form.terms:
            term = build.constant(factor)
            for atom in product:
                assert isinstance(atom, Value)
                term = build.arith("muli", build.resized(atom, self.width(atom) or 0), term)
            total = build.arith("addi", term, total)
        return total

    def is_size(self, atom: Atom) -> bool:
        """Whether it is an integer argument, which the host can read at a launch."""
        if not isinstance(atom, Value) or atom not in self._site.argument_names:
            return False
        # The shape and strides of an author's descriptor are arguments only in the IR.
        return ":" not in self._site.argument_names[atom] and self.width(atom) is not None

    def width(self, value: Value) -> int | None:
        """The bits of an integer argument, a loop's counter or an operation's result, if 32 or 64."""
        if value in self._site.argument_names:
            kind = value.type
        elif isinstance(value.owner, ForOp) and value is value.owner.counter:
            kind = f"i{value.owner.bits}"
        elif value.owner.name == "tt.load":
            kind = value.owner.types.removeprefix("!tt.ptr<")
        else:
            kind = "" if value.owner.regions or value.owner.name.startswith("arith.cmp") else value.owner.types
        found = re.search(r"(?:^| |\dx)i(32|64)>?$", kind)
        return int(found[1]) if found else None

    def bounds(self, form: Polynomial, shape: Shape = ()) -> Bounds:
        # Intervals miss that a group of programs and a place in it are never both at their largest.
        by_program = form.part(lambda atom: self._table(atom) is not None)
        if (table := self._tabulated(by_program)) is None:
            return self._interval(form, shape)
        low, high = self._interval(form - by_program, shape)
        return low + int(table.min()), high + int(table.max())

    def _interval(self, form: Polynomial, shape: Shape = ()) -> Bounds:
        low = high = 0
        for product, factor in form.terms:
            ends = [factor]
            for atom in product:
                own = (0, shape[atom.number] - 1) if isinstance(atom, Axis) else self._scalar_bounds(atom)
                ends = [end * other for end in (min(ends), max(ends)) for other in own]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _tabulated(self, form: Polynomial) -> np.ndarray | None:
        """Its value in each program of the grid, if that follows from the program's ids alone."""
        tables = {atom: table for atom in form.atoms if (table := self._table(atom)) is not None}
        if len(tables) < len(form.atoms):
            return None
        largest = {atom: max(1, int(abs(table).max())) for atom, table in tables.items()}
        if sum(abs(factor) * math.prod(largest[atom] for atom in product) for product, factor in form.terms) >= 2**62:
            return None
        terms = (factor * math.prod(tables[atom] for atom in product) for product, factor in form.terms)
        return np.asarray(sum(terms), np.int64)

    def _table(self, atom: Atom) -> np.ndarray | None:
        if atom not in self._tables:
            self._tables[atom] = self._derived_table(atom) if isinstance(atom, Value) else None
        return self._tables[atom]

    def _derived_table(self, value: Value) -> np.ndarray | None:
        op, grid, bits = value.owner, self._site.facts.grid, self.width(value)
        if not (grid and bits and 0 < math.prod(grid) <= MOST_TABULATED):
            return None
        if op.name == "tt.get_program_id":
            return np.indices(grid, np.int64, sparse=True)[op.axis]
        if op.name not in _BOUNDED:
            return None
        left, right = (self._tabulated(self.scalar(operand)) for operand in op.operands)
        if left is None or right is None or not all(fits((each.min(), each.max()), bits) for each in (left, right)):
            return None
        # numpy rounds negative quotients the other way.
        if op.name in ("arith.divsi", "arith.remsi") and (left.min() < 0 or right.min() < 1):
            return None
        return np.asarray(_BOUNDED[op.name](left, right))

    def divisor(self, form: Polynomial) -> int:
        """A number that divides all of its values."""
        return math.gcd(*(factor * math.prod(map(self._atom_divisor, product)) for product, factor in form.terms))

    def conditions(self, mask: Value) -> list[Polynomial] | None:
        """The mask holds where all of them are negative. None if it has no such form."""
        op = mask.owner
        if op.name == "arith.constant":
            return [] if op.literal else None
        if op.name in ("arith.andi", "tt.splat", *_MOVES):
            parts = [self.conditions(operand) for operand in op.operands]
            moves = moved_axes(op)
            return None if None in parts else [each.renamed(moves) for part in parts for each in part or ()]
        sides = self.comparison(op)
        return [sides[0] - sides[1]] if sides and all(self.exact(op, each) for each in op.operands) else None

    def known_conditions(self, mask: Value) -> list[Polynomial]:
        """Some forms that are negative wherever the mask holds. It takes them not to overflow."""
        if (op := mask.owner).name in ("arith.andi", "tt.splat", *_MOVES):
            return [each.renamed(moved_axes(op)) for part in op.operands for each in self.known_conditions(part)]
        sides = self.comparison(op)
        return [sides[0] - sides[1]] if sides else []

    def comparison(self, op: Op) -> tuple[Polynomial, Polynomial] | None:
        """A signed comparison holds where the first is less than the second, unless one of them overflows."""
        if not (relation := op.predicate).startswith("s"):
            return None
        less, more = (self._operand(op, operand) for operand in op.operands[:: 1 if relation[1] == "l" else -1])
        return (less, more + constant(relation[2] == "e")) if less and more else None

    def clamp(self, op: Op) -> tuple[Polynomial, Polynomial] | None:
        """A tile's `%`, `minimum` or `where` gives the first wherever the second is negative."""
        if op.name == "arith.select":
            whole, conditions = self.form(op.operands[1]), self.conditions(op.operands[0]) or []
            return (whole, conditions[0]) if whole and len(conditions) == 1 else None
        whole, end = (self.exact(op, operand) for operand in op.operands)
        if whole is None or end is None:
            return None
        if op.name == "arith.remsi":
            return (whole, whole - end) if self.bounds(whole, op.shape)[0] >= 0 else None
        if any(isinstance(atom, Axis) for atom in end.atoms):
            whole, end = end, whole
        return whole, whole - end - constant(1)

    def _operand(self, op: Op, operand: Value) -> Polynomial | None:
        return self.form(operand) if "tensor<" in op.types and op.name != "tt.splat" else self.scalar(operand)

    def exact(self, op: Op, operand: Value) -> Polynomial | None:
        """The operand's form, if it provably fits the operation's type."""
        form, bits = self._operand(op, operand), re.search(r"(?:\b|x)i(32|64)\b", op.types)
        return form if form and bits and fits(self.bounds(form, op.shape), int(bits[1])) else None

    def _argument(self, value: Value) -> Polynomial | None:
        if value in self._site.argument_names:
            known, bits = self._site.facts.integers.get(self._site.argument_names[value]), self.width(value)
            is_usable = known is not None and bits and fits((known, known), bits)
            return constant(known or 0) if is_usable else product_of(value)
        if not isinstance(value.owner, ForOp):
            return None
        return self._carried(value, value.owner) if value.index else self._opaque(value)

    def _carried(self, value: Value, loop: ForOp) -> Polynomial | None:
        """A value that gains the same in each iteration, in terms of the loop's counter."""
        latest, gain = loop.yielded[value.index - 1], Polynomial()
        while latest is not value:
            op = latest.owner
            if op.name not in _SUMS or not op.is_inside(loop) or not (op.name == "tt.addptr" or self.width(latest)):
                return None
            latest, added = op.operands[::-1] if op.operands[1] is value else op.operands
            if (step := self._operand(op, added)) is None:
                return None
            gain += step
        start, _, stride = self.loop_range(loop)
        initial, rate = self.form(loop.initial[value.index - 1]), gain.divided_by(stride)
        if initial is None or rate is None or any(varies_in(atom, loop) for atom in gain.atoms):
            return None
        return initial + (self.scalar(loop.counter) - start) * rate

    def _result(self, value: Value) -> Polynomial | None:
        op = value.owner
        if op.name == "tt.make_range":
            return constant(op.integer("start") or 0) + product_of(Axis(0)) * constant(op.shape != (1,))
        if not (self.width(value) or op.name in ("tt.addptr", "tt.splat", *_MOVES)):
            return None
        if op.name == "arith.constant":
            return None if op.literal is None else constant(op.literal)
        if op.name in ("tt.splat", *_MOVES) or (op.name == "arith.extsi" and re.search(r"i32>? to ", op.types)):
            may_wrap = op.name == "arith.extsi" and not self._trusts_offsets
            source = (self.exact if may_wrap else self._operand)(op, op.operands[0])
            return source and source.renamed(moved_axes(op))
        if op.name in (*_SUMS, "arith.subi", "arith.muli"):
            left, right = (self._operand(op, operand) for operand in op.operands)
            if left is None or right is None:
                return None
            return left + right if op.name in _SUMS else left - right if op.name == "arith.subi" else left * right
        if op.name in ("arith.remsi", "arith.trunci") and (whole := self.exact(op, op.operands[0])):
            size = self.exact(op, op.operands[1]) if op.name == "arith.remsi" else constant(2**31)
            low, high = self.bounds(whole, op.shape)
            if size and low >= 0 and high < self.bounds(size, op.shape)[0]:
                return whole
        if op.name in ("arith.select", "arith.minsi") and op.shape and (clamp := self.clamp(op)):
            return clamp[0] if self.bounds(clamp[1], op.shape)[1] < 0 else None
        return None if "tensor<" in op.types else self._opaque(value)

    def _opaque(self, value: Value) -> Polynomial:
        low, high = self._scalar_bounds(value)
        return constant(low) if low == high else product_of(value)

    def _scalar_bounds(self, value: Value) -> Bounds:
        if value not in self._bounds:
            bits = self.width(value)
            whole = _whole(bits) if bits else ANY
            found = self._derived_bounds(value, bits) if bits else None
            self._bounds[value] = found if found and bits and fits(found, bits) else whole
        return self._bounds[value]

    def _derived_bounds(self, value: Value, bits: int) -> Bounds | None:
        op = value.owner
        if (table := self._table(value)) is not None:
            return int(table.min()), int(table.max())
        if self.is_size(value) and self._is_guarded:
            self.assumed.add(value)
            return 0, LARGEST_SIZE
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            axis, grid = op.axis, self._site.facts.grid
            most = max(1, (grid or self._largest_grid)[axis])
            return (0, most - 1) if op.name == "tt.get_program_id" else (most if grid else 1, most)
        if not isinstance(op, ForOp) and op.name not in _BOUNDED:
            return None
        ends = [self.bounds(self.scalar(each)) for each in (_range_of(op) if isinstance(op, ForOp) else op.operands)]
        if op.name in ("arith.minsi", "arith.maxsi", "scf.for"):
            # An operand that overflows is still some number of its type.
            ends = [each if fits(each, bits) else _whole(bits) for each in ends]
        if not all(fits(each, bits) for each in ends):
            return None
        if not isinstance(op, ForOp):
            return bounds_of(op.name, *ends)
        (first, last_first), (least_stop, stop), (step, longest_step) = ends
        if step < 1 or (op.is_unsigned and least_stop < 0):
            return None
        spacing = step if first == last_first and step == longest_step else self._atom_divisor(value)
        origin = first if first == last_first else 0
        return first, max(first, stop - 1 - (stop - 1 - origin) % spacing)

    def _atom_divisor(self, atom: Atom) -> int:
        if isinstance(atom, Axis) or not atom.is_argument:
            return 1
        if isinstance(loop := atom.owner, ForOp) and atom is loop.counter:
            return math.gcd(self.divisor(self.scalar(loop.lower)), self.divisor(self.scalar(loop.step)))
        return atom.hint("tt.divisibility") or 1


def _range_of(loop: ForOp) -> list[Value]:
    """A loop up to `max(stop, start)` runs as one up to `stop`."""
    clamp = loop.upper.owner
    is_clamped = clamp.name == "arith.maxsi" and clamp.operands[1] is loop.lower and not loop.is_unsigned
    return [loop.lower, clamp.operands[0] if is_clamped else loop.upper, loop.step]


def varies_in(atom: Atom, loop: Op) -> bool:
    return isinstance(atom, Value) and (atom.owner is loop or atom.owner.is_inside(loop))


_BOUNDED: dict[str, np.ufunc] = {
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.divsi": np.floor_divide,
    "arith.remsi": np.remainder,
}


def bounds_of(name: str, left: Bounds, right: Bounds) -> Bounds | None:
    if name in ("arith.minsi", "arith.maxsi"):
        pick = min if name == "arith.minsi" else max
        return pick(left[0], right[0]), pick(left[1], right[1])
    if left[0] < 0:
        return None
    if name == "arith.remsi":
        if left[0] == left[1] and right[0] == right[1] > 0:
            return left[0] % right[0], left[0] % right[0]
        return 0, max(0, min(left[1], max(map(abs, right)) - 1))
    # A division by zero has no defined result.
    return (left[0] // max(1, right[1]), left[1] // max(1, right[0])) if right[0] >= 0 else None


def _whole(bits: int) -> Bounds:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def fits(bounds: Bounds, bits: int) -> bool:
    return bool(-(2 ** (bits - 1)) <= bounds[0] and bounds[1] < 2 ** (bits - 1))


def conjuncts(mask: Value) -> list[tuple[Value, dict[Atom, Atom]]]:
    """The masks that this one is the `and` of, each with where its axes are in this one."""
    if (op := mask.owner).name not in ("arith.andi", "tt.splat", *_MOVES):
        return [(mask, {Axis(number): Axis(number) for number in range(len(op.shape))})]
    moves, parts = moved_axes(op), (part for operand in op.operands for part in conjuncts(operand))
    return [(part, {own: moves.get(axis, axis) for own, axis in axes.items()}) for part, axes in parts]


def moved_axes(op: Op) -> Mapping[Atom, Atom]:
    if op.name == "tt.expand_dims":
        return {Axis(old): Axis(old + 1) for old in range(op.axis, len(op.shape))}
    if op.name == "tt.trans":
        return {Axis(old): Axis(new) for new, old in enumerate(op.integers("order"))}
    return {}
