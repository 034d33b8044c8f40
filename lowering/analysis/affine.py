"""Addresses as sums of terms with integer factors, given the launch's integer arguments."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lowtune.lowering.ir import Op, Value
from lowtune.lowering.ir_types import bit_width, pointee, tensor_types
from lowtune.lowering.site import Site


@dataclass(frozen=True)
class Axis:
    """An element's position along one axis of its tile."""

    number: int


@dataclass(frozen=True)
class Iteration:
    """How many iterations of a loop came before this one."""

    loop: Op


@dataclass(frozen=True)
class Storage:
    """The address at which a storage starts."""

    number: int


# A Value stands for a scalar that the analysis cannot see into.
Term = Axis | Iteration | Storage | Value


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: Mapping[Term, int] = field(default_factory=dict)

    def __add__(self, other: Affine) -> Affine:
        sums = {term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in {*self.terms, *other.terms}}
        return Affine(self.constant + other.constant, {term: n for term, n in sums.items() if n})

    def __mul__(self, factor: int) -> Affine:
        return Affine(self.constant * factor, {term: n * factor for term, n in self.terms.items() if factor})

    def __sub__(self, other: Affine) -> Affine:
        return self + other * -1


class Evaluator:
    """Gives each value its affine form (pointers in bytes), or None for a tensor that has none."""

    def __init__(self, site: Site, known: Mapping[Value, Affine] | None = None) -> None:
        self._site = site
        self._forms: dict[Value, Affine | None] = dict(known or {})
        self._assumed = dict(known or {})

    def form(self, value: Value) -> Affine | None:
        if value not in self._forms:
            derived = self._argument(value) if value.is_argument else self._result(value.owner)
            if derived is None and self._is_scalar(value):
                derived = Affine(0, {value: 1})
            self._forms[value] = derived
        return self._forms[value]

    def number(self, value: Value) -> int | None:
        form = self.form(value)
        return form.constant if form is not None and not form.terms else None

    def trip_count(self, loop: Op) -> int | None:
        """The loop's iterations, where every program makes the same number."""
        start, stop, step = (self.form(operand) for operand in loop.operands[:3])
        if start is None or stop is None or step is None or step.terms or (stop - start).terms:
            return None
        return max(0, -(-(stop - start).constant // step.constant)) if step.constant else None

    def upper_bounds(self, mask: Value | None, axes: tuple[int, ...]) -> dict[int, int]:
        """For the axes that a mask cuts short, how many leading positions it lets through.

        `axes` says which axis of the accessed tile each axis of the mask has become.
        """
        if mask is None or mask.is_argument:
            return {}
        op = mask.owner
        if op.name == "tt.broadcast":
            return self.upper_bounds(op.operands[0], axes)
        if op.name == "tt.expand_dims":
            new = _integer_attribute(op, "axis")
            return self.upper_bounds(op.operands[0], axes[:new] + axes[new + 1 :])
        if op.name == "arith.andi":
            return self.upper_bounds(op.operands[0], axes) | self.upper_bounds(op.operands[1], axes)
        if op.name == "arith.cmpi" and " slt, " in op.text:
            left, right = (self.form(operand) for operand in op.operands)
            if left is not None and right is not None:
                match list((left - right).terms.items()):
                    case [(Axis(number), 1)]:
                        return {axes[number]: (right - left).constant}
        return {}

    def _is_scalar(self, value: Value) -> bool:
        op = value.owner
        if op.name == "tt.func":
            return value in self._site.argument_names
        if op.name == "scf.for":
            carried = value.index - value.is_argument
            return carried < 0 or self._is_scalar(op.operands[3 + carried])
        return not op.regions and "tensor<" not in op.text

    def _argument(self, value: Value) -> Affine | None:
        facts, loop = self._site.facts, value.owner
        name = self._site.argument_names.get(value, "")
        if name in facts.integers:
            return Affine(facts.integers[name])
        if name in facts.places:
            storage, offset = facts.places[name]
            return Affine(offset, {Storage(storage): 1})
        if loop.name != "scf.for":
            return None
        if value.index == 0:
            start, step = self.form(loop.operands[0]), self.number(loop.operands[2])
        else:
            start, step = self.form(loop.operands[2 + value.index]), self._carried_step(value)
        if start is None or step is None:
            return None
        return start + Affine(0, {Iteration(loop): 1}) * step

    def _carried_step(self, value: Value) -> int | None:
        """What one iteration adds to a carried value, if that is a constant."""
        itself = Affine(0, {value: 1})
        yielded = value.owner.regions[0].ops[-1].operands[value.index - 1]
        after = Evaluator(self._site, self._assumed | {value: itself}).form(yielded)
        return (after - itself).constant if after is not None and not (after - itself).terms else None

    def _result(self, op: Op) -> Affine | None:
        if op.name == "arith.constant":
            literal = re.search(r"constant (?:dense<)?(-?\d+)>? : ", op.text)
            return Affine(int(literal[1])) if literal else None
        if op.name == "tt.make_range":
            return Affine(_integer_attribute(op, "start"), {Axis(0): 1})
        if op.name == "tt.get_num_programs" and (grid := self._site.facts.grid):
            return Affine(grid[op.grid_axis])
        if op.name in _FOLDED:
            left, right = (self.number(operand) for operand in op.operands)
            # Python rounds negative quotients the other way.
            return Affine(_FOLDED[op.name](left, right)) if left and right and min(left, right) > 0 else None
        if op.name not in _LINEAR:
            return None
        forms = [form for operand in op.operands if (form := self.form(operand)) is not None]
        return _combine(op, forms) if len(forms) == len(op.operands) else None


_FOLDED: dict[str, Callable[[int, int], int]] = {
    "arith.divsi": operator.floordiv,
    "arith.remsi": operator.mod,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_LINEAR = (
    "tt.splat",
    "arith.extsi",
    "tt.broadcast",
    "tt.expand_dims",
    "tt.addptr",
    "arith.addi",
    "arith.subi",
    "arith.muli",
)


def _combine(op: Op, forms: list[Affine]) -> Affine | None:
    first, last = forms[0], forms[-1]
    if op.name == "arith.addi":
        return first + last
    if op.name == "arith.subi":
        return first - last
    if op.name == "arith.muli":
        if first.terms and last.terms:
            return None
        return first * last.constant if first.terms else last * first.constant
    if op.name == "tt.addptr":
        element = pointee(op.types)
        return first + last * (bit_width(element) // 8) if element else None
    if op.name == "tt.expand_dims":
        new = _integer_attribute(op, "axis")
        moved: dict[Term, int] = {
            Axis(term.number + (term.number >= new)) if isinstance(term, Axis) else term: factor
            for term, factor in first.terms.items()
        }
        return Affine(first.constant, moved)
    if op.name == "tt.broadcast":
        stretched = {Axis(n) for n, size in enumerate(tensor_types(op.types)[0].shape) if size == 1}
        return Affine(first.constant, {term: n for term, n in first.terms.items() if term not in stretched})
    return first


def _integer_attribute(op: Op, key: str) -> int:
    return int(op.text.split(f"{key} = ")[1].split()[0])
