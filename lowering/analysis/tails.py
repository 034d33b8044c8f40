"""The comparisons in a loop that give one answer for a whole tile until the loop nears its end."""

import re
from dataclasses import dataclass

from lowtune.lowering.analysis.affine import Axis
from lowtune.lowering.analysis.polynomials import Polynomial, constant, product_of
from lowtune.lowering.analysis.symbolic import Symbolic, varies_in
from lowtune.lowering.analysis.tiles import result_shape
from lowtune.lowering.ir import Op, Value


@dataclass(frozen=True)
class Settled:
    """Every element of the comparison is `answer` while the loop's counter times `rate` is less than `room`."""

    op: Op
    answer: bool
    rate: int
    room: Polynomial


def settled_comparisons(loop: Op, symbolic: Symbolic) -> list[Settled]:
    """Those that start true, or else those that start false. A window has both, and they are never settled at once."""
    comparisons = [op for op in loop.walk() if op.name == "arith.cmpi" and result_shape(op)]
    for answer in (True, False):
        if found := [each for op in comparisons if (each := _settled(op, answer, loop, symbolic))]:
            return found
    return []


def longest_tail(loop: Op, settled: list[Settled], symbolic: Symbolic) -> int:
    """A bound on the iterations in which some comparison is not settled."""
    _, stop, stride = symbolic.loop_range(loop)
    counter, last, step = product_of(loop.regions[0].arguments[0]), stop - constant(1), stride.number
    assert step is not None

    def iterations(each: Settled) -> int:
        excess = min(symbolic.bounds(end * constant(each.rate) - each.room)[1] for end in (counter, last))
        return max(0, excess // (each.rate * step) + 1)

    return max(map(iterations, settled))


def _settled(op: Op, answer: bool, loop: Op, symbolic: Symbolic) -> Settled | None:
    sides, bits = symbolic.comparison(op), re.search(r"xi(32|64)>", op.types)
    if sides is None or bits is None:
        return None
    shape, counter, half = result_shape(op), loop.regions[0].arguments[0], 2 ** (int(bits[1]) - 1)
    # Where one side is at most the other, these two bounds keep both from overflowing.
    is_inclusive = constant(bool(re.search(r"cmpi s.e,", op.text)))
    low, high = (sides[0], sides[1] - is_inclusive)[:: 1 if answer else -1]
    if symbolic.bounds(low, shape)[0] < -half or symbolic.bounds(high, shape)[1] >= half:
        return None
    gap = sides[0] - sides[1] if answer else sides[1] - sides[0] - constant(1)
    scalars = gap.part(lambda atom: not isinstance(atom, Axis))
    within, rate = gap - scalars, scalars.factor_of(counter).number
    if rate is None or rate <= 0 or not all(isinstance(atom, Axis) for atom in within.atoms):
        return None
    room = product_of(counter) * constant(rate) - scalars - constant(symbolic.bounds(within, shape)[1])
    is_fixed = all(isinstance(a, Value) and symbolic.width(a) and not varies_in(a, loop) for a in room.atoms)
    start, stop, _ = symbolic.loop_range(loop)
    at_first = room - start * constant(rate)
    # The end of the body is worked out in 64 bits.
    parts = (room, at_first, start, stop, constant(rate))
    if not is_fixed or any(abs(end) >= 2**61 for part in parts for end in symbolic.bounds(part)):
        return None
    return Settled(op, answer, rate, room) if symbolic.bounds(at_first)[1] > 0 else None
