"""Bounds on tiles of integers, also past the divisions and choices for which the prover has no form."""

from lowtune.lowering.analysis.prover import ANY, Bounds, Prover, bounds_of, fits
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.launch_plan import LARGEST_GRID, LARGEST_SIZE, Grid
from lowtune.lowering.site import Site

SIGNED_DIVISIONS = ("arith.divsi", "arith.remsi")
_BY_THE_PROVER = (*SIGNED_DIVISIONS, "arith.minsi", "arith.maxsi")
_BITWISE = ("arith.andi", "arith.ori", "arith.xori")
_EITHER = ("arith.select", "tt.join")
_KEEP_VALUES = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans", "arith.extsi", "arith.trunci")


class Intervals:
    """Unlike other proofs about offsets, these do not take it on trust that nothing overflows."""

    def __init__(self, site: Site, largest_grid: Grid | None) -> None:
        """They hold for grids up to `largest_grid`, which a launch plan must then test."""
        self._prover, self.largest_grid = Prover(site, largest_grid=largest_grid), largest_grid
        self._known: dict[Value, Bounds] = {}

    def of(self, value: Value) -> Bounds:
        if value not in self._known:
            kind = type_of(value)
            if kind.element not in ("i8", "i16", "i32", "i64"):
                return ANY
            bits, form = int(kind.element[1:]), self._prover.form(value)
            found = [
                form and self._prover.bounds(form, kind.shape),
                None if value.is_argument else self._derived(value),
            ]
            usable = [(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), *(each for each in found if each and fits(each, bits))]
            self._known[value] = max(low for low, _ in usable), min(high for _, high in usable)
        return self._known[value]

    def unsigned(self, value: Value) -> Bounds:
        """Of its bits, read without a sign."""
        low, high = self.of(value)
        element = type_of(value).element
        return (low, high) if low >= 0 else (0, 2 ** int(element[1:] or 64) - 1)

    def _derived(self, value: Value) -> Bounds | None:
        op = value.owner
        if op.literal is not None:
            return op.literal, op.literal
        if op.name in _KEEP_VALUES:
            return self.of(op.operands[0])
        if op.name == "arith.extui":
            return self.unsigned(op.operands[0])
        if op.name in ("arith.shrsi", "arith.shrui"):
            whole = (self.of if op.name == "arith.shrsi" else self.unsigned)(op.operands[0])
            fewest, most = self.of(op.operands[1])
            if fewest < 0 or most >= int(type_of(value).element[1:]):
                return None
            return min(whole[0] >> fewest, whole[0] >> most), max(whole[1] >> fewest, whole[1] >> most)
        if op.name not in ("arith.addi", "arith.subi", "arith.muli", *_BITWISE, *_EITHER, *_BY_THE_PROVER):
            return None
        left, right = map(self.of, op.operands[-2:])
        if op.name in _BY_THE_PROVER:
            return bounds_of(op.name, left, right)
        if op.name == "arith.andi":
            return next(((0, high) for low, high in (right, left) if low >= 0), None)
        if op.name in _BITWISE:
            return (0, 2 ** max(left[1], right[1]).bit_length() - 1) if min(left[0], right[0]) >= 0 else None
        ends = {
            "arith.addi": [left[0] + right[0], left[1] + right[1]],
            "arith.subi": [left[0] - right[1], left[1] - right[0]],
            "arith.muli": [ours * theirs for ours in left for theirs in right],
            **dict.fromkeys(_EITHER, (*left, *right)),
        }[op.name]
        return min(ends), max(ends)


def tile_divisions(site: Site) -> list[Op]:
    """The kernel's signed divisions and remainders of tiles."""
    return [op for op in site.module.kernel.find(*SIGNED_DIVISIONS) if op.shape]


def index_intervals(site: Site) -> Intervals:
    """Where the grid is no fact, they assume a limit on it only if that keeps more dividends from overflowing."""
    free, divisions = Intervals(site, None), tile_divisions(site)
    if site.facts.grid or not divisions:
        return free
    longest = max(length for op in divisions for length in op.shape)
    limited = Intervals(site, (LARGEST_SIZE // longest, *LARGEST_GRID[1:]))
    return max(free, limited, key=lambda each: sum(each.of(op.operands[0])[0] >= 0 for op in divisions))
