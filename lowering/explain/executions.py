"""How often one launch runs each operation of a binary's TTIR."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

from lowtune.lowering.analysis.accesses import Access
from lowtune.lowering.analysis.dataflow import ATOMICS, LOADS, STORES
from lowtune.lowering.evaluation.control_flow import Walk
from lowtune.lowering.evaluation.domains import Conditions, Domain, conditions_of
from lowtune.lowering.evaluation.footprints import Budget
from lowtune.lowering.evaluation.formulas import Index, number, points, unknown
from lowtune.lowering.evaluation.launch_values import Contents, LaunchValues, Memory, argument_tiles
from lowtune.lowering.evaluation.tiles import Tile
from lowtune.lowering.evaluation.trace import Scope, Trace
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.types import Shape
from lowtune.lowering.launch_plan import LARGEST_SIZE, Grid, LaunchPlan, Planner
from lowtune.lowering.site import Site

# For a loop whose bounds come from unknown data. Its index then has far more values than `LONGEST_BOUNDED`.
ASSUMED_TRIPS, LONGEST_BOUNDED = 16, 2**16
# A mask that is not linear is counted point by point, up to this many.
MASK_POINTS = 2**19


class Basis(IntEnum):
    """What a count rests on, from the surest on. A figure made from several has the `max` of theirs."""

    COUNTED = 0
    # A mask, a branch or a loop's bound was left out.
    UPPER_BOUND = 1
    # The launch has too many points to visit.
    PARTIAL = 2
    # It takes `ASSUMED_TRIPS` for a loop.
    ASSUMED = 3


@dataclass(frozen=True)
class Executions:
    # By all programs together.
    count: float
    is_in_loop: bool
    basis: Basis
    # For an access: the elements that its mask lets through, and whether every program has the same addresses.
    elements: float = 0
    elements_basis: Basis = Basis.COUNTED
    is_common: bool = False

    def __add__(self, other: Self) -> Self:
        return replace(
            other,
            count=self.count + other.count,
            basis=max(self.basis, other.basis),
            elements=self.elements + other.elements,
            elements_basis=max(self.elements_basis, other.elements_basis),
        )


@dataclass
class _Noting(Trace):
    seen: list[tuple[Op, list[Tile], Scope]] = field(default_factory=list)

    def run(self, op: Op, tiles: list[Tile], scope: Scope) -> list[Tile]:
        self.seen.append((op, tiles, scope))
        return super().run(op, tiles, scope)

    def keep(self, trial: Self) -> None:
        super().keep(trial)
        self.seen += trial.seen


def launched(compiled: Any, grid: Grid) -> list[Grid]:
    """The grids that this binary runs on, in turn, in place of the kernel's own."""
    # Descriptors need the arguments, and do not bear on the grid.
    planner = Planner([None, *getattr(compiled.metadata, "lowtune_plan", LaunchPlan())[1:]])
    if (planned := planner(grid, ())) is None:
        return [grid]
    return [planner.parts.grid(grid), grid] if planner.parts else [planned[0]]


def executions(site: Site, grids: Sequence[Grid], contents: Contents) -> dict[Op, Executions]:
    """By all of these launches together."""
    found: dict[Op, Executions] = {}
    for grid in grids:
        for op, each in _executions(site, LaunchValues(grid, site.facts.integers, contents=contents)):
            found[op] = found[op] + each if op in found else each
    return found


def _executions(site: Site, values: LaunchValues) -> Iterator[tuple[Op, Executions]]:
    """An operation comes once for each call of its function, and for each iteration of a loop that is unrolled."""
    trace, count = _Noting(Memory(site, values)), functools.cache(functools.partial(_count, Budget()))
    programs = tuple(Index(f"program {axis}", size) for axis, size in enumerate(values.grid))
    Walk(site.module, trace).function(site.module.kernel, _arguments(site, values), Scope(programs))
    in_while = {op for loop in site.module.find("scf.while") for op in loop.walk()}
    for op, tiles, scope in trace.seen:
        runs, basis = count(scope, (), ())
        each = Executions(runs, bool(scope.loops) or op in in_while, basis)
        if op.name in LOADS + STORES + ATOMICS:
            places = [tile for tile in tiles[1:] if not tile.shape] if tiles[0].described else []
            is_common = not any(tile.formula.indices & {*programs} for tile in (tiles[0], *places))
            if tiles[0].described:
                elements = runs * math.prod(op.tiles[-1].shape)
            else:
                mask = Access(op, frozenset(), reads=True, writes=True).mask
                masks = conditions_of(tiles[op.operands.index(mask)].formula) if mask else ()
                elements, basis = count(scope, tiles[0].shape, masks)
            each = replace(each, elements=elements, elements_basis=basis, is_common=is_common)
        yield op, each


def _count(budget: Budget, scope: Scope, shape: Shape, masks: Conditions) -> tuple[float, Basis]:
    known = [each for each in scope.conditions if each.is_known]
    is_steered = len(known) < len(scope.conditions)
    vague = {loop for loop in scope.loops if is_steered and loop.size > LONGEST_BOUNDED}
    # A bound of `min(known, loaded)` is two conditions, of which the known one still holds.
    for each in known:
        if all(each.bounds[1] < LONGEST_BOUNDED * -each.terms.get(loop, 0) for loop in vague & each.indices):
            vague -= each.indices
    known += [each for each in masks if each.is_known and (not each.nodes or points(each.indices) <= MASK_POINTS)]
    kept, cuts = tuple(each for each in known if not vague & each.indices), budget.cuts
    count = float(Domain(scope.indices(shape) - vague, kept, number(0)).count(budget))
    if vague and count:
        return count * ASSUMED_TRIPS ** len(vague), Basis.ASSUMED
    if budget.cuts > cuts:
        return count, Basis.PARTIAL
    return count, Basis.UPPER_BOUND if count and len(kept) < len(scope.conditions + masks) else Basis.COUNTED


def _arguments(site: Site, values: LaunchValues) -> list[Tile]:
    own_grid = site.facts.grid or (1, 1, 1)
    known, tiles = dict(zip(site.argument_names, argument_tiles(site, values), strict=True)), []
    for parameter in site.module.kernel.parameters:
        axis = parameter.hint("tt.grid_axis")
        tiles.append(known.get(parameter) or Tile(unknown([]) if axis is None else number(own_grid[axis])))
        if parameter.type.startswith("!tt.tensordesc"):
            # Only its rank matters here.
            rank = sum(part.rpartition("<")[2].isdecimal() for part in parameter.type.split("x"))
            tiles[-1] = replace(tiles[-1], described=((number(LARGEST_SIZE), number(0)),) * rank)
    return tiles
