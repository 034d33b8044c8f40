"""Finds tiles that count upwards along an axis, in aligned runs: 64 * k, 64 * k + 1, and so on to 64 * k + 63."""

import math
from dataclasses import replace

from lowtune.lowering.analysis.intervals import SIGNED_DIVISIONS, Intervals
from lowtune.lowering.analysis.polynomials import Axis
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.site import LaunchFacts, Site


class Runs:
    """All lengths are powers of two, so an overflow can come only between two runs."""

    def __init__(self, site: Site, intervals: Intervals) -> None:
        # Only alignment that Triton sees too. Told of more, it would wrongly extend that to every `n - index`.
        self._intervals, self._prover = intervals, Prover(replace(site, facts=LaunchFacts()))

    def length(self, value: Value, axis: int) -> int:
        """Of its runs. Each starts at a multiple of that length, both in its value and in its place. 1 for none."""
        op = value.owner
        if value.is_argument or not type_of(value).shape:
            return 1
        if op.name == "tt.make_range":
            return math.gcd(op.integer("start") or 0, op.shape[0])
        if op.name == "tt.expand_dims":
            return 1 if axis == op.axis else self.length(op.operands[0], axis - (axis > op.axis))
        if op.name in ("tt.broadcast", "arith.extsi"):
            return self.length(op.operands[0], axis)
        if op.name == "arith.addi":
            return max(self._against(*op.operands[::way], axis=axis) for way in (1, -1))
        return self.undivided(op, axis) if op.name == "arith.remsi" else 1

    def undivided(self, op: Op, axis: int) -> int:
        """The length of the runs of its first operand over which a quotient, or a comparison's result, is the same."""
        if op.name in SIGNED_DIVISIONS:
            # Below zero, division rounds the other way, and the quotient changes after a run's first element.
            return self._against(*op.operands, axis=axis) if self._intervals.of(op.operands[0])[0] >= 0 else 1
        return self._against(*op.operands, axis=axis) if op.predicate in ("slt", "sge") else 1

    def _against(self, counting: Value, fixed: Value, *, axis: int) -> int:
        """The length of the runs, cut to one that divides `fixed`, which must not change along the axis."""
        if (form := self._prover.form(fixed)) is None or Axis(axis) in form.atoms:
            return 1
        return math.gcd(self.length(counting, axis), self._prover.divisor(form))
