"""Splits a loop where its masks start to matter.

for k in range(0, n, 64):          ->    for k in range(0, n - n % 64, 64):
    load(p + k, mask=k + i < n)              load(p + k)
                                         for k in range(n - n % 64, n, 64):
                                             load(p + k, mask=k + i < n)
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.dataflow import innermost_loops, numbered_loops, unexpanded
from lowtune.lowering.analysis.hazards import pipelining_hazard, shares_written_storage
from lowtune.lowering.analysis.polynomials import Axis, Polynomial, constant, product_of
from lowtune.lowering.analysis.prover import Prover, fits, varies_in
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.knob import Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site


@dataclass(frozen=True)
class Settled:
    """Every element of the comparison is `answer` while the loop's counter times `rate` is less than `room`."""

    op: Op
    answer: bool
    rate: int
    room: Polynomial


class LoopSplit(ScopedKnob):
    """Splits an innermost loop into a body without the masks that follow its counter, and a tail with them.

    Examples: a matmul's K mask, the mask on a row's columns, and a causal mask. With sizes that leave no tail, the
    masks just go.
    """

    name = "loop_split"
    accepted = ("on", "off")
    per = "loop"
    phase = Phase.SPLITTING

    def scopes(self, site: Site) -> Sequence[str]:
        if not (innermost := innermost_loops(site.module.kernel)):
            raise KnobRefused("the kernel has no innermost `for` loop")
        return [number for number, loop in numbered_loops(site.module).items() if loop in innermost]

    def offer(self, site: Site) -> Sequence[KnobValue]:
        super().offer(site)
        return ("on",)

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        loop, prover = numbered_loops(site.module)[scope], Prover(site)
        if loop.is_unsigned or (prover.loop_range(loop)[2].number or 0) < 1:
            raise KnobRefused("the loop's step is not known, or its bounds are unsigned")
        if not settled_comparisons(loop, prover):
            raise KnobRefused("no mask provably holds for whole tiles until the loop nears its end")
        if hazard := _hazard(site, loop):
            raise KnobRefused(hazard)
        return ("on", "off")

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        loops, prover = numbered_loops(site.module), Prover(site)
        chosen = [loops[number] for number in self.safe_scopes(site) if choice.of([number]) == "on"]
        settled = {loop: settled_comparisons(loop, prover) for loop in chosen}
        tails = {loop: longest_tail(loop, settled[loop], prover) for loop in chosen}

        def split_all(module: Module) -> None:
            # A proof may name an earlier loop's result, which its tail then takes over.
            for loop in reversed(chosen):
                if tails[loop]:
                    _add_tail(module, loop, settled[loop], tails[loop], prover)
                for each in settled[loop]:
                    mask = replace(each.op.tiles[0], element="i1")
                    each.op.replace_by(Builder(module, each.op).filled(mask, each.answer))

        pipeline.add(self.phase, split_all)


def _hazard(site: Site, loop: ForOp) -> str | None:
    around = loop.outer_loops
    if any(each.is_flattened or each.is_warp_specialized for each in (*around, loop)):
        return "Triton flattens or specialises the loop"
    if site.options["num_ctas"] > 1:
        return "Triton spreads only a single dot over a cluster"
    for own in find_accesses(site):
        if own.op.is_inside(loop) and shares_written_storage(site, own):
            return f"the tail may get another layout, and the kernel touches written storage of {own.label} twice"
    if around and (hazard := pipelining_hazard(site, around[-1])):
        return f"with both parts folded away Triton may pipeline the loop around them, where {hazard}"
    return None


def _add_tail(module: Module, loop: ForOp, settled: list[Settled], iterations: int, prover: Prover) -> None:
    """Ends the loop early. A copy goes on from there, and gives the results."""
    step = prover.loop_range(loop)[2].number or 1
    wide, own = Builder(module, loop, bits=64), Builder(module, loop, loop.bits)
    start, end = wide.resized(loop.lower, loop.bits), settled_end(loop, settled, prover, wide)
    # A multiple of the step, so that Triton still knows the alignment of the tail's addresses.
    trips = own.resized(steps(wide, wide.arith("subi", end, start), step), 64)
    middle = own.arith("addi", own.arith("muli", trips, step), loop.lower)
    stop = own.arith("maxsi", loop.upper, middle)
    tail = own.copy(loop)
    assert isinstance(tail, ForOp)
    loop.move_before(tail)
    loop.upper, tail.lower, tail.upper = middle, middle, stop
    for first, last in zip(loop.results, tail.results, strict=True):
        first.replace_uses(last)
        tail.set_operand(3 + first.index, first)
    if iterations == 1:
        tail.set_attribute("tt.num_stages", 1)
        tail.set_attribute("tt.loop_unroll_factor", None)


def settled_end(loop: ForOp, settled: list[Settled], prover: Prover, wide: Builder) -> Value:
    """In 64 bits. Up to there, the loop runs and all these are settled."""
    start, end = (wide.resized(bound, loop.bits) for bound in (loop.lower, loop.upper))
    for each in settled:
        ahead = wide.arith("subi", prover.built(each.room, wide), wide.arith("muli", start, each.rate))
        end = wide.arith("minsi", end, wide.arith("addi", start, steps(wide, ahead, each.rate)))
    return end


def steps(wide: Builder, distance: Value, size: int) -> Value:
    """How many of this size cover the distance."""
    return wide.arith("divsi", wide.arith("addi", wide.arith("maxsi", distance, 0), size - 1), size)


def settled_comparisons(loop: ForOp, prover: Prover) -> list[Settled]:
    """Those that start true, or else those that start false. A window has both, and they are never settled at once."""
    comparisons = [op for op in loop.walk() if op.name == "arith.cmpi" and op.shape]
    for answer in (True, False):
        if found := [each for op in comparisons if (each := _settled(op, answer, loop, prover))]:
            return found
    return []


def longest_tail(loop: ForOp, settled: list[Settled], prover: Prover) -> int:
    """A bound on the iterations in which some comparison is not settled."""
    _, stop, stride = prover.loop_range(loop)
    counter, last, step = product_of(loop.counter), stop - constant(1), stride.number
    assert step is not None

    def iterations(each: Settled) -> int:
        excess = min(prover.bounds(end * constant(each.rate) - each.room)[1] for end in (counter, last))
        return max(0, excess // (each.rate * step) + 1)

    return max(map(iterations, settled))


def _sides(comparison: Op, bits: int, loop: ForOp, prover: Prover) -> tuple[Polynomial, Polynomial] | None:
    """A side that is one number from outside the loop stands for itself, if its form may overflow."""
    ends = (unexpanded(each) for each in comparison.operands)
    outer = (each for each in ends if not (type_of(each).shape or varies_in(each, loop)) and prover.width(each))
    wrapping = {each: product_of(each) for each in outer if not fits(prover.bounds(prover.scalar(each)), bits)}
    return (prover.given(wrapping) if wrapping else prover).comparison(comparison)


def _settled(op: Op, answer: bool, loop: ForOp, prover: Prover) -> Settled | None:
    bits = re.search(r"xi(32|64)>", op.types)
    if bits is None or (sides := _sides(op, int(bits[1]), loop, prover)) is None:
        return None
    shape, counter, half = op.shape, loop.counter, 2 ** (int(bits[1]) - 1)
    # Where one side is at most the other, these two bounds keep both from overflowing.
    is_inclusive = constant(op.predicate.endswith("e"))
    low, high = (sides[0], sides[1] - is_inclusive)[:: 1 if answer else -1]
    if prover.bounds(low, shape)[0] < -half or prover.bounds(high, shape)[1] >= half:
        return None
    gap = sides[0] - sides[1] if answer else sides[1] - sides[0] - constant(1)
    scalars = gap.part(lambda atom: not isinstance(atom, Axis))
    within, rate = gap - scalars, scalars.factor_of(counter).number
    if rate is None or rate <= 0 or not all(isinstance(atom, Axis) for atom in within.atoms):
        return None
    room = product_of(counter) * constant(rate) - scalars - constant(prover.bounds(within, shape)[1])
    is_fixed = all(isinstance(a, Value) and prover.width(a) and not varies_in(a, loop) for a in room.atoms)
    start, stop, _ = prover.loop_range(loop)
    at_first = room - start * constant(rate)
    # The end of the body is worked out in 64 bits.
    parts = (room, at_first, start, stop, constant(rate))
    if not is_fixed or any(abs(end) >= 2**61 for part in parts for end in prover.bounds(part)):
        return None
    return Settled(op, answer, rate, room) if prover.bounds(at_first)[1] > 0 else None
