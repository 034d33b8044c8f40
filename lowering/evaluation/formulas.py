"""Integers as formulas of a launch's indices: program ids, loop iterations and positions in a tile.

Unlike an affine form, a formula holds any arithmetic, and numpy can evaluate it. Equal formulas are one object.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

UNBOUNDED = 2**64
# Up to this many points, bounds are found by trying them all.
_FEW_POINTS = 2**17
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"mul": np.multiply, "div": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift, "shr": np.right_shift},
    "nonnegative": lambda x: np.greater_equal(x, 0).astype(np.int64),
    "select": np.where,
}
_interned: WeakValueDictionary[object, Any] = WeakValueDictionary()


@dataclass(frozen=True, order=True)
class Index:
    """Runs from 0 to `size` - 1."""

    name: str
    size: int


class Table:
    """Integers in memory whose values are known."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self.bounds = int(values.min()), int(values.max())


class Unknown:
    """Some function of its operands."""


@dataclass(frozen=True, eq=False)
class Node:
    """A term that is not linear. `div` and `mod` round down."""

    function: str | Table | Unknown
    operands: tuple[Formula, ...]

    @cached_property
    def indices(self) -> frozenset[Index]:
        return frozenset(index for operand in self.operands for index in operand.indices)

    @cached_property
    def is_known(self) -> bool:
        return not isinstance(self.function, Unknown) and all(operand.is_known for operand in self.operands)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        if isinstance(self.function, Table):
            return self.function.bounds
        if isinstance(self.function, Unknown):
            return -UNBOUNDED, UNBOUNDED
        return _bounds(self.function, [operand.bounds for operand in self.operands])


Term = Index | Node


@dataclass(frozen=True, eq=False)
class Formula:
    constant: int
    terms: Mapping[Term, int]

    def __add__(self, other: Formula | int) -> Formula:
        other = number(other) if isinstance(other, int) else other
        return linear(self.constant + other.constant, [*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Formula | int) -> Formula:
        return self + other * -1

    def __mul__(self, other: Formula | int) -> Formula:
        if isinstance(other, Formula):
            return apply("mul", self, other)
        return linear(self.constant * other, [(term, factor * other) for term, factor in self.terms.items()])

    @cached_property
    def nodes(self) -> list[Node]:
        return [term for term in self.terms if isinstance(term, Node)]

    @cached_property
    def indices(self) -> frozenset[Index]:
        return frozenset(index for term in self.terms for index in indices_of(term))

    @cached_property
    def is_known(self) -> bool:
        return all(node.is_known for node in self.nodes)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """Quick, and perhaps wider than the values are."""
        low = high = self.constant
        for term, factor in self.terms.items():
            ends = [end * factor for end in ((0, term.size - 1) if isinstance(term, Index) else term.bounds)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @cached_property
    def tight_bounds(self) -> tuple[int, int]:
        low = high = self.constant
        for group in connected(indices_of(term) for term in self.terms):
            part = self.part(group)
            ends = part.bounds
            if part.nodes and part.is_known and points(group) <= _FEW_POINTS and max(map(abs, ends)) < 2**63:
                values = evaluate(part, mesh({index: index.size for index in sorted(group)}))
                ends = int(np.min(values)), int(np.max(values))
            low, high = low + ends[0], high + ends[1]
        return (low, high) if all(node.indices for node in self.nodes) else self.bounds

    def lies_within(self, low: int, high: int = UNBOUNDED**4) -> bool:
        def holds(bounds: tuple[int, int]) -> bool:
            return low <= bounds[0] and bounds[1] <= high

        return holds(self.bounds) or (bool(self.nodes) and holds(self.tight_bounds))

    def part(self, indices: frozenset[Index]) -> Formula:
        """The terms that depend on these indices."""
        return linear(0, [(term, factor) for term, factor in self.terms.items() if indices_of(term) & indices])


def linear(constant: int, terms: Iterable[tuple[Term, int]]) -> Formula:
    sums: dict[Term, int] = {}
    for term, factor in terms:
        sums[term] = sums.get(term, 0) + factor
    sums = {term: factor for term, factor in sums.items() if factor and not (isinstance(term, Index) and term.size < 2)}
    formula: Formula = _interned.setdefault((constant, frozenset(sums.items())), Formula(constant, sums))
    return formula


def number(value: int) -> Formula:
    return linear(value, [])


def alone(term: Term) -> Formula:
    return linear(0, [(term, 1)])


def unknown(indices: Iterable[Index]) -> Formula:
    """A new value of which nothing is known but what it may depend on."""
    return apply(Unknown(), *map(alone, sorted(indices)))


def apply(function: str | Table | Unknown, *operands: Formula) -> Formula:
    if not isinstance(function, Unknown) and not any(operand.terms for operand in operands):
        return number(int(_computed(function, [np.int64(operand.constant) for operand in operands])))
    if isinstance(function, str) and (simpler := _simplified(function, *operands)):
        return simpler
    node = _interned.setdefault((function, operands), Node(function, operands))
    return number(node.bounds[0]) if node.bounds[0] == node.bounds[1] else alone(node)


def substitute(formulas: Iterable[Formula], values: Mapping[Any, Formula]) -> list[Formula]:
    """Replaces indices or nodes, all at once."""
    done: dict[Term, Formula] = dict(values)
    affected = frozenset(index for term in values for index in indices_of(term))

    def of_term(term: Term) -> Formula:
        if term not in done:
            is_affected = isinstance(term, Node) and term.indices & affected
            done[term] = alone(term)
            if isinstance(term, Node) and is_affected:
                done[term] = apply(term.function, *map(of_formula, term.operands))
        return done[term]

    def of_formula(formula: Formula) -> Formula:
        return sum((of_term(term) * factor for term, factor in formula.terms.items()), number(formula.constant))

    return [of_formula(formula) if formula.indices & affected else formula for formula in formulas]


def tabulated(formula: Formula) -> Formula | None:
    """The same values from a table, however deep the formula is. None if they are not known, or too many."""
    if not formula.is_known or points(formula.indices) > _FEW_POINTS:
        return None
    sizes, place = {index: index.size for index in sorted(formula.indices)}, number(0)
    for index in sizes:
        place = place * index.size + alone(index)
    return apply(Table(np.broadcast_to(evaluate(formula, mesh(sizes)), [*sizes.values()]).ravel()), place)


def mesh(sizes: Mapping[Index, int]) -> dict[Term, Any]:
    """The first values of each index, along an axis of its own."""
    return dict(zip(sizes, np.ix_(*(np.arange(size) for size in sizes.values())), strict=True))


def evaluate(formula: Formula, known: dict[Term, Any]) -> Any:
    """`known` holds an array for each index, and gains one for each node."""
    for node in formula.nodes:
        if node not in known:
            known[node] = _computed(node.function, [evaluate(operand, known) for operand in node.operands])
    # The small arrays first, so that few sums are as large as the result.
    terms = sorted(formula.terms.items(), key=lambda item: np.size(known[item[0]]))
    return sum((known[term] if factor == 1 else known[term] * factor for term, factor in terms), formula.constant)


def indices_of(term: Term) -> frozenset[Index]:
    return term.indices if isinstance(term, Node) else frozenset([term])


def points(indices: Iterable[Index]) -> int:
    return math.prod(index.size for index in indices)


def connected(sets: Iterable[frozenset[Index]]) -> list[frozenset[Index]]:
    """The unions of the sets that overlap."""
    groups: list[frozenset[Index]] = []
    for each in filter(None, sets):
        joined = each.union(*(group for group in groups if group & each))
        groups = [*(group for group in groups if not group & each), joined]
    return sorted(groups, key=min)


def nodes_within(formulas: Iterable[Formula]) -> Iterator[Node]:
    pending, seen = [node for formula in formulas for node in formula.nodes], set()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [inner for operand in node.operands for inner in operand.nodes]
            yield node


def _computed(function: str | Table | Unknown, operands: list[Any]) -> Any:
    assert not isinstance(function, Unknown)
    if isinstance(function, Table):
        # Lanes that are masked off may point anywhere.
        return function.values.take(operands[0], mode="clip").astype(np.int64)
    with np.errstate(all="ignore"):
        return _FUNCTIONS[function](*operands)


def _simplified(function: str, *operands: Formula) -> Formula | None:
    left, right = operands[0], operands[-1]
    if function == "mul" and not (left.terms and right.terms):
        return left * right.constant if left.terms else right * left.constant
    if function == "select":
        difference = operands[1] - right
        if not left.terms:
            return operands[1] if left.constant else right
        return None if difference.terms else right + left * difference.constant
    if function in ("min", "max"):
        low, high = (left - right).bounds
        if low >= 0 or high <= 0:
            return left if (high <= 0) == (function == "min") else right
    if function in ("div", "mod") and not right.terms and (divisor := right.constant) > 0:
        multiples = [(term, factor // divisor) for term, factor in left.terms.items() if factor % divisor == 0]
        whole = linear(left.constant // divisor, multiples)
        rest = left - whole * divisor
        if rest.lies_within(0, divisor - 1):
            return whole if function == "div" else rest
        if rest is not left:
            return apply(function, rest, right) + (whole if function == "div" else 0)
    return None


def _bounds(function: str, operands: list[tuple[int, int]]) -> tuple[int, int]:
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    if function == "nonnegative":
        return int(low >= 0), int(high >= 0)
    if function == "select":
        return min(operands[1][0], other_low), max(operands[1][1], other_high)
    if function in ("min", "max"):
        pick = min if function == "min" else max
        return pick(low, other_low), pick(high, other_high)
    if function == "mul" or (function == "div" and other_low > 0):
        corners = [a * b if function == "mul" else a // b for a in operands[0] for b in operands[1]]
        return max(min(corners), -(UNBOUNDED**2)), min(max(corners), UNBOUNDED**2)
    if function == "mod" and other_low >= 0:
        return 0, max(0, other_high - 1)
    if function == "and" and max(low, other_low) >= 0:
        return 0, min(top for bottom, top in operands if bottom >= 0)
    if function == "shl" and other_low >= 0 and other_high < 64:
        return min(low, low << other_high), max(high, high << other_high)
    if function == "shl":
        return -UNBOUNDED, UNBOUNDED
    # No other function needs more bits than its operands have.
    reach = 1 << max(abs(end) for ends in operands for end in ends).bit_length()
    return (0 if min(low, other_low) >= 0 else -reach), reach - 1
