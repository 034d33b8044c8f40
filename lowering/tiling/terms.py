"""What a kernel computes, written so that two compilations of it can be compared.

Integers and pointers are polynomials. Anything else is a term: an operation on polynomials, with no tile lengths in it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lowtune.lowering.analysis.polynomials import Polynomial, product_of, summed
from lowtune.lowering.ir.ops import Op, Value

# A *block number* says which tile a program or an iteration has. It goes by a name, such as `program0` or `loop1`.
# A *lane* is a position along one axis of a tile. A *global index* is block number * length + lane.
BLOCK, LANE, INDEX = "block", "lane", "index"
# `index < limit`; and another term, with its axes in other places.
BELOW, MOVED = "below", "moved"
# By axis, the name of the block number whose global index runs along it, or `LANE`. Along any other it is constant.
Axes = Mapping[int, str]


class Unproved(Exception):
    """The message follows "at line N,"."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(reason)
        self.op = op


@dataclass(eq=False, repr=False, kw_only=True)
class Term(Value):
    """Equal terms are one object. `owner` is the first operation that gave it, and `index` counts up from 0."""

    detail: Hashable
    inputs: tuple[Polynomial, ...]
    axes: Axes
    # Python that gives its value from a launch's integer arguments.
    code: str | None


class Terms:
    def __init__(self) -> None:
        self._known: dict[Hashable, Term] = {}

    def __len__(self) -> int:
        return len(self._known)

    def make(
        self,
        op: Op,
        name: str,
        detail: Hashable = None,
        inputs: Sequence[Polynomial] = (),
        axes: Axes | None = None,
        code: str | None = None,
    ) -> Polynomial:
        """With no `axes`, it is elementwise."""
        axes = joined(op, map(axes_of, inputs) if axes is None else [axes.items()])
        if (key := (name, detail, (*inputs,), (*sorted(axes.items()),))) not in self._known:
            self._known[key] = Term(name, op, len(self), detail=detail, inputs=(*inputs,), axes=axes, code=code)
        return product_of(self._known[key])

    def moved(self, op: Op, form: Polynomial, places: Mapping[int, int]) -> Polynomial:
        def one(term: Term) -> Term:
            axes = {places.get(axis, axis): label for axis, label in term.axes.items()}
            if axes == term.axes and all(places.get(axis, axis) == axis for axis in axes):
                return term
            if term.name in (LANE, INDEX):
                return terms_in(self.make(op, term.name, term.detail, axes=axes))[0]
            return terms_in(self.make(op, MOVED, (*sorted(places.items()),), [product_of(term)], axes))[0]

        return form.renamed({term: one(term) for term in terms_in(form)})


def terms_in(form: Polynomial) -> list[Term]:
    """In the order in which they were made. A polynomial's own follows addresses, which differ between processes."""
    return sorted((atom for atom in form.atoms if isinstance(atom, Term)), key=lambda term: term.index)


def sole_term(form: Polynomial) -> Term | None:
    return next((term for term in terms_in(form) if form == product_of(term)), None)


def without(form: Polynomial, *gone: Term) -> Polynomial:
    return summed(term for term in form.terms if not any(each in term[0] for each in gone))


def axes_of(form: Polynomial) -> list[tuple[int, str]]:
    return [each for term in terms_in(form) for each in term.axes.items()]


def joined(op: Op, parts: Iterable[Iterable[tuple[int, str]]]) -> dict[int, str]:
    """Elements pair up by lane. That is the same at every length only if each index keeps to one axis of its own."""
    pairs = {pair for part in parts for pair in part}
    indices = [label for _, label in pairs if label != LANE]
    if len(dict(pairs)) < len(pairs) or len({*indices}) < len(indices):
        raise Unproved(op, "a position within the tile counts, and not only the index in the whole tensor")
    return dict(pairs)


def reached(forms: Iterable[Polynomial], stops: Iterable[Term] = ()) -> Iterator[Term]:
    """The terms that they are made from, but not by way of `stops`."""
    seen, pending = set(stops), [*forms]
    while pending:
        for term in (each for each in terms_in(pending.pop()) if each not in seen):
            seen.add(term)
            pending += term.inputs
            yield term
