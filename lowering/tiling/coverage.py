"""The launches at which two lengths of a tile reach the same global indices, or differ only in idle ones.

An index is idle past a limit if every store and atomic is masked there, every total gains nothing, and every load is
masked or wraps round. Where the new length reaches no further than the author's, loads do not matter.
"""

import functools
from collections.abc import Iterator, Sequence

from lowtune.lowering.analysis.polynomials import Polynomial, constant, product_of
from lowtune.lowering.ir.ops import ForOp, Op
from lowtune.lowering.launch_plan import LARGEST_SIZE
from lowtune.lowering.tiling.effects import Reading, Touch
from lowtune.lowering.tiling.host import LONGEST_CODE, code_of, grid_axes, shared_parts, sum_code, value_code
from lowtune.lowering.tiling.terms import (
    BELOW,
    BLOCK,
    INDEX,
    LANE,
    MOVED,
    Term,
    Unproved,
    axes_of,
    reached,
    sole_term,
    terms_in,
)
from lowtune.lowering.tiling.values import MAXIMA, MINIMA, Total

# These give 0 where all their operands are 0.
_KEEP_ZERO = (
    *("arith.addf", "arith.subf", "arith.mulf", "arith.negf", "math.absf", "math.absi", "math.fma", "arith.truncf"),
    *("arith.sitofp", "arith.uitofp", "arith.extsi", "arith.extui", "arith.trunci", "tt.fp_to_fp"),
)
_UNLIKE_GRID = "its grid does not follow the tile, so another one would skip work or leave programs idle"


class Coverage:
    """`sides` are the author's reading and the other. Their steps are equal."""

    def __init__(self, sides: Sequence[Reading]) -> None:
        self._sides, self._own = sides, sides[1]
        self._terms = [*reached(form for step in self._own.steps for form in step.forms)]
        # For each side, by block number: how many values it takes, as code.
        self._counts: list[dict[str, str]] = [{} for _ in sides]
        self._bounds: dict[tuple[Polynomial, int], str | None] = {}
        self.is_regrouped = False

    def lines(self) -> Iterator[str]:
        """For `Conditions`."""
        yield from self._programs()
        for loop, name in self._own.values.loops.items():
            for side, counts in zip(self._sides, self._counts, strict=True):
                if count := _trips(side, name):
                    counts[name] = count
            if name in self._own.values.tiled:
                yield from self._same_indices(name, loop)
        for stride in self._own.strides:
            yield _unless(f"{stride} != 0", "it writes with a stride of 0 at this launch")
        yield from self._overflows()

    def _programs(self) -> Iterator[str]:
        codes = [program_codes(side) for side in self._sides]
        tiled, axes = self._own.values.tiled, set[int]()
        # The block numbers that change, and all that share an axis of the grid with those.
        group = {name for name in codes[0] if name in tiled or codes[0][name] != codes[1][name]}
        for _ in codes[0]:
            axes = {axis for each in codes for name in group for axis in grid_axes(each[name])}
            group |= {name for each in codes for name in each if grid_axes(each[name]) & axes}
        self.is_regrouped, names = bool(group), sorted(group)
        for axis in sorted({0, 1, 2} - axes | self._own.values.counted_axes):
            yield _unless(f"grid0[{axis}] == grid1[{axis}]", _UNLIKE_GRID)
        for side, (own, counts) in enumerate(zip(codes, self._counts, strict=True)):
            counts |= {name: f"grid{side}[{'xyz'.index(code)}]" for name, code in own.items() if len(code) == 1}
            if sorted(own[name] for name in names) != ["xyz"[axis] for axis in sorted(axes)]:
                counts |= {name: f"{name}_{side}" for name in names}
                blocks = f"lambda x, y, z, X, Y, Z: [{', '.join(own[name] for name in names)}]"
                key = ", ".join([str(side), f"grid{side}", *_shared_parts(self._sides[side], names)])
                table = f"counts(({key}), {blocks}, grid{side}, {sorted(axes)})"
                yield f"[{', '.join(counts[name] for name in names)}] = {table}"
        for name in names:
            if name in tiled:
                yield from self._same_indices(name)
            else:
                yield _unless(f"{self._counts[0][name]} == {self._counts[1][name]}", _UNLIKE_GRID)

    def _same_indices(self, block: str, loop: ForOp | None = None) -> Iterator[str]:
        touches = [each for each in self._own.touches if block in each.blocks]
        writes = [self._idle_past(block, each) for each in touches if each.access.writes]
        writes += [self._neutral_past(each) for each in self._own.values.totals if each.block == block]
        reads = [self._idle_past(block, each) for each in touches if not each.access.writes and _follows(each, block)]
        if loop:
            first, second = (_span(side, block) for side in self._sides)
            # Such a loop covers its span at any length, whatever the host knows of it.
            if first is not None and first == second and all(first in limits for limits in (*writes, *reads)):
                return
            if any(block not in counts for counts in self._counts):
                raise Unproved(
                    loop, "the host cannot know where the loop ends, and not all of its work is masked there"
                )
        old, new = (f"{c[block]} * {s.values.tiled[block]}" for c, s in zip(self._counts, self._sides, strict=True))
        yield f"old, new = {old}, {new}"
        yield _unless(f"max(old, new) <= {LARGEST_SIZE}", "its indices may overflow at this launch")
        if not loop:
            yield _unless(f"new < old + {self._own.values.tiled[block]}", _UNLIKE_GRID)
        is_idle = f"0 < min(old, new) and {_all_reached(writes)} and (new < old or {_all_reached(reads)})"
        what = "the loop" if loop else "the grid"
        reason = f"{what} would cover other indices than the author's at this launch, and no mask hides those"
        yield _unless(f"old == new or ({is_idle})", reason)

    def _limits(self, block: str) -> set[Polynomial]:
        return {term.inputs[1] for term in self._terms if term.name == BELOW and term.detail == block}

    def _idle_past(self, block: str, touch: Touch) -> set[Polynomial]:
        limits = {limit for limit in self._limits(block) if _value_past(touch.mask, block, limit) == 0}
        if touch.access.writes:
            return limits
        wraps: dict[Polynomial, list[Term]] = {}
        for term in (each for each in self._terms if each.name == "arith.remsi" and not axes_of(each.inputs[1])):
            if (index := sole_term(term.inputs[0])) and _is_index(index, block):
                wraps.setdefault(term.inputs[1], []).append(term)
        return limits | {size for size, stops in wraps.items() if not _follows(touch, block, stops)}

    def _neutral_past(self, total: Total) -> set[Polynomial]:
        def is_neutral(limit: Polynomial) -> bool:
            start, *parts = (_value_past(each, total.block, limit) for each in (total.initial, *total.factors))
            if total.op.name not in MAXIMA + MINIMA:
                # One factor is not enough, since the other may be infinite.
                return {*parts} == {0}
            return (
                start is not None
                and parts[0] is not None
                and (max if total.op.name in MAXIMA else min)(start, parts[0]) == start
            )

        return {*filter(is_neutral, self._limits(total.block))}

    def _overflows(self) -> Iterator[str]:
        """An offset that both sides widen alike wraps alike. Any other must fit."""
        sizes: dict[str, None] = {}
        for number, side in enumerate(self._sides):
            values, others = side.values, self._sides[1 - number].values.widened
            for form, op in values.widened.items():
                has_block = any(each.name == BLOCK and each.detail in values.tiled for each in terms_in(form))
                # An argument by itself fits its type. A condition on a seed would make every launch a new one.
                is_argument = (_exact(form, number) or "").isidentifier()
                if not is_argument and (form not in others or has_block or value_code(form)):
                    sizes[self._largest(form, number) or _unbounded(op)] = None
            loops = (loop for loop, name in values.loops.items() if name in values.tiled and loop.bits == 32)
            ends = [values.form(loop.upper) + values.form(loop.step) for loop in loops]
            # What the kernel loads is taken to leave room for one more tile.
            sizes |= dict.fromkeys(filter(None, (self._largest(form, number) for form in (*values.compared, *ends))))
        if sizes:
            yield _unless(f"max(0, {', '.join(sizes)}) < {2**31}", "its 32-bit offsets may overflow at this launch")

    def _largest(self, form: Polynomial, side: int) -> str | None:
        """A bound on its absolute value, as code."""
        if (form, side) not in self._bounds:
            code = sum_code(form, {term: self._largest_term(term, side) for term in terms_in(form)}, abs)
            self._bounds[form, side] = code if code and len(code) <= LONGEST_CODE else None
        return self._bounds[form, side]

    def _largest_term(self, term: Term, side: int) -> str | None:
        if term.name in (BLOCK, INDEX):
            name, reading = str(term.detail), self._sides[side]
            if (count := self._counts[side].get(name)) is None and name in reading.values.loops.values():
                distance, step = _range(reading, name)
                count = f"({far} // {step} + 1)" if step > 0 and (far := self._largest(distance, side)) else None
            return count and (f"{count} * {reading.values.tiled[name]}" if term.name == INDEX else count)
        if code := _exact(product_of(term), side) or (term.name == LANE and term.detail):
            return f"abs({code})"
        if term.name in ("arith.minsi", "arith.maxsi"):
            first, second = (self._largest(each, side) for each in term.inputs)
            return first and second and f"max({first}, {second})"
        bounding = {MOVED: 0, "arith.divsi": 0, "arith.remsi": 1}.get(term.name)
        bound = None if bounding is None else self._largest(term.inputs[bounding], side)
        divisor = term.name == "arith.divsi" and _exact(term.inputs[1], side)
        return f"({bound} // max(1, abs({divisor})))" if bound and divisor else bound


def _exact(form: Polynomial, side: int) -> str | None:
    """A number or one term, as code. A sum or a product might wrap round."""
    if (term := sole_term(form)) is None:
        return None if form.number is None else str(form.number)
    return f"grid{side}[{term.owner.axis}]" if term.name == "tt.get_num_programs" else term.code


def program_codes(side: Reading) -> dict[str, str]:
    return {name: str(code_of(value, side.values.site)) for value, name in side.values.findings.programs.items()}


def _shared_parts(side: Reading, names: Sequence[str]) -> list[str]:
    blocks = (value for value, name in side.values.findings.programs.items() if name in names)
    return sorted({part for value in blocks for part in shared_parts(value, side.values.site)})


def _unless(test: str, reason: str) -> str:
    return f"if not ({test}): return {reason!r}"


def _unbounded(op: Op) -> str:
    raise Unproved(op, "a 32-bit offset holds part of an index, and might overflow at another length")


def _all_reached(uses: Sequence[set[Polynomial]]) -> str:
    """Whether both lengths reach one of each use's limits."""
    tests = ([f"abs({code}) <= min(old, new)" for code in map(value_code, limits) if code] for limits in uses)
    return " and ".join(sorted({f"({' or '.join(sorted(each)) or False})" for each in tests})) or "True"


def _is_index(term: Term, block: str) -> bool:
    return term.name == INDEX and term.detail == block


def _follows(touch: Touch, block: str, stops: Sequence[Term] = ()) -> bool:
    return any(_is_index(term, block) for term in reached([touch.address, touch.mask], stops))


def _range(side: Reading, name: str) -> tuple[Polynomial, int]:
    """The distance from a loop's start to its end, and its step if that is a number."""
    loop = next(loop for loop, each in side.values.loops.items() if each == name)
    lower, upper, step = map(side.values.form, loop.operands[:3])
    return upper - lower, step.number or 0


def _trips(side: Reading, name: str) -> str | None:
    distance, step = _range(side, name)
    return f"max(0, -(-{code} // {step}))" if step > 0 and (code := value_code(distance)) else None


def _span(side: Reading, name: str) -> Polynomial | None:
    """N, if the loop runs N / length times, rounded up."""
    (distance, step), length = _range(side, name), side.values.tiled[name]
    if any(term.name == BLOCK and term.detail in side.values.tiled for term in terms_in(distance)):
        return None
    if step == length:
        return distance
    term = sole_term(distance)
    is_quotient = step == 1 and term and term.name == "arith.divsi" and term.inputs[1].number == length
    return term.inputs[0] - constant(length - 1) if term and is_quotient else None


def _value_past(form: Polynomial, block: str, limit: Polynomial) -> float | None:
    """Its value wherever the block number's global index is at or past the limit, if that is known."""

    @functools.cache
    def value(form: Polynomial) -> float | None:
        if (term := sole_term(form)) is None:
            is_zero = all(any(isinstance(a, Term) and of_term(a) == 0 for a in product) for product, _ in form.terms)
            return 0 if is_zero else form.number
        return of_term(term)

    def of_term(term: Term) -> float | None:
        inputs = term.inputs
        if term.name == BELOW:
            return 0 if (term.detail, inputs[1]) == (block, limit) else None
        if term.name in (MOVED, "arith.extf"):
            return value(inputs[0])
        if term.name in ("tt.load", "arith.select") and len(inputs) == 3:
            return value(inputs[2]) if value(inputs[term.name == "tt.load"]) == 0 else None
        if term.name == "arith.andi":
            return 0 if 0 in map(value, inputs) else None
        if term.name in _KEEP_ZERO:
            return 0 if {*map(value, inputs)} == {0} else None
        return term.owner.real if term.name == "arith.constant" else None

    return value(form)
