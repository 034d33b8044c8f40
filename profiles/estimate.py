"""Ranks binaries with no GPU. The cost has no unit, and only its order among one kernel's binaries means anything."""

import math

from lowtune.lowering.analysis.affine import Evaluator
from lowtune.lowering.analysis.dataflow import innermost_loops
from lowtune.lowering.resources import Resources
from lowtune.lowering.site import Site

# Rough issue costs, relative to an arithmetic instruction. They are judgement, not measurement.
WEIGHTS = {"matrix": 8, "async_copy": 4, "global": 12, "spill": 24, "shuffle": 2, "shared": 3, "barrier": 8, "other": 1}
# Stands in for the distance that a loop covers where its bounds differ between programs.
ASSUMED_LOOP_SPAN = 1024


def estimated_cost(resources: Resources, site: Site) -> float:
    """Instructions issued over the whole grid, made dearer where too few warps hide latency."""
    once, looped = (
        sum(WEIGHTS[kind] * count for kind, count in counts.items())
        for counts in (resources.instructions, resources.looped)
    )
    per_warp = once + looped * (loop_iterations(site) - 1)
    programs = max(1, math.prod(site.facts.grid or ()))
    per_unit = math.ceil(programs / site.target.units)
    resident_warps = min(per_unit, resources.programs_per_unit) * resources.num_warps
    exposed_latency = 1 + 4 / max(1, resident_warps)
    return per_warp * resources.num_warps * per_unit * exposed_latency


def loop_iterations(site: Site) -> float:
    evaluator = Evaluator(site)
    counts = [
        evaluator.trip_count(loop) or ASSUMED_LOOP_SPAN / abs(evaluator.number(loop.operands[2]) or 1)
        for loop in innermost_loops(site.ttir.kernel)
    ]
    return max([1, *counts])
