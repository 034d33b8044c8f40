"""How often one launch runs each operation of a binary's TTIR."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowtune.lowering.analysis.accesses import Access
from lowtune.lowering.analysis.dataflow import ATOMICS, LOADS, STORES
from lowtune.lowering.evaluation.control_flow import Walk
from lowtune.lowering.evaluation.domains import Domain, conditions_of
from lowtune.lowering.evaluation.footprints import Budget
from lowtune.lowering.evaluation.formulas import Index, number, unknown
from lowtune.lowering.evaluation.launch_values import LaunchValues, Memory, argument_tiles
from lowtune.lowering.evaluation.tiles import Tile
from lowtune.lowering.evaluation.trace import Scope, Trace
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.types import Shape
from lowtune.lowering.launch_plan import LARGEST_SIZE, Grid, LaunchPlan, Planner
from lowtune.lowering.site import Site

# For a loop whose bounds come from data. Its index then has far more values than `LONGEST_BOUNDED`.
ASSUMED_TRIPS, LONGEST_BOUNDED = 16, 2**16


@dataclass(frozen=True)
class Executions:
    # By all programs together.
    count: float
    is_in_loop: bool
    # For an access: the elements that its mask lets through, and whether every program has the same addresses.
    elements: float = 0
    is_common: bool = False


@dataclass
class _Noting(Trace):
    seen: list[tuple[Op, list[Tile], Scope]] = field(default_factory=list)

    def run(self, op: Op, tiles: list[Tile], scope: Scope) -> list[Tile]:
        self.seen.append((op, tiles, scope))
        return super().run(op, tiles, scope)


def launched(compiled: Any, grid: Grid) -> list[Grid]:
    """The grids that this binary runs on, in turn, in place of the kernel's own."""
    # Descriptors need the arguments, and do not bear on the grid.
    planner = Planner([None, *getattr(compiled.metadata, "lowtune_plan", LaunchPlan())[1:]])
    if (planned := planner(grid, ())) is None:
        return [grid]
    return [planner.parts.grid(grid), grid] if planner.parts else [planned[0]]


def executions(site: Site, grids: Sequence[Grid]) -> dict[Op, Executions]:
    """By all of these launches together."""
    found = _executions(site, grids[0])
    for op, each in (pair for grid in grids[1:] for pair in _executions(site, grid).items()):
        earlier = found.get(op, Executions(0, False))
        found[op] = replace(each, count=earlier.count + each.count, elements=earlier.elements + each.elements)
    return found


def _executions(site: Site, grid: Grid) -> dict[Op, Executions]:
    values, budget = LaunchValues(grid, site.facts.integers), Budget()
    trace = _Noting(Memory(site, values))
    programs = tuple(Index(f"program {axis}", size) for axis, size in enumerate(grid))
    Walk(site.module, trace).function(site.module.kernel, _arguments(site, values), Scope(programs))

    @functools.cache
    def points(scope: Scope, shape: Shape) -> float:
        loaded = [each for each in scope.conditions if not each.is_known]
        steered = {index for each in loaded for index in each.indices}
        vague = {loop for loop in scope.loops if loop in steered or (loaded and loop.size > LONGEST_BOUNDED)}
        known = tuple(each for each in scope.conditions if each.is_known and not vague & each.indices)
        return float(Domain(scope.indices(shape) - vague, known, number(0)).count(budget) * ASSUMED_TRIPS ** len(vague))

    found = {}
    for op, tiles, scope in trace.seen:
        found[op] = each = Executions(points(scope, ()), bool(scope.loops))
        if op.name not in LOADS + STORES + ATOMICS:
            continue
        places = [tile for tile in tiles[1:] if not tile.shape] if tiles[0].described else []
        is_common = not any(tile.formula.indices & {*programs} for tile in (tiles[0], *places))
        if tiles[0].described:
            elements = each.count * math.prod(op.tiles[-1].shape)
        else:
            mask = Access(op, frozenset(), reads=True, writes=True).mask
            masks = conditions_of(tiles[op.operands.index(mask)].formula) if mask else ()
            # Any other kind of mask would have to be counted point by point.
            elements = points(scope.given(tuple(linear for linear in masks if not linear.nodes)), tiles[0].shape)
        found[op] = replace(each, elements=elements, is_common=is_common)
    return found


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
