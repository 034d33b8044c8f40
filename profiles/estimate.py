"""Ranks binaries with no GPU. The cost has no unit, and only its order among one kernel's binaries means anything."""

import math
from collections.abc import Mapping

from lowtune.lowering.analysis.dataflow import innermost_loops
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.resources import Resources
from lowtune.lowering.site import Site

# Fitted to the recordings by benchmarks/calibrate_estimate.py. Most are issue costs, as multiples of any other
# instruction's. `latency` is the count of resident warps at which waiting doubles the cost, and `unpipelined` the
# surcharge on a loop that waits for its own loads.
WEIGHTS = {
    "matrix": 7.7,
    "async_copy": 6.1,
    "global": 4.2,
    "spill": 15.2,
    "shuffle": 1.9,
    "shared": 3.2,
    "barrier": 7.4,
    "latency": 3.7,
    "unpipelined": 0.5,
}
# Stands in for the distance that a loop covers where its bounds differ between programs.
ASSUMED_LOOP_SPAN = 1024


def estimated_cost(resources: Resources, site: Site, parts: int = 1) -> float:
    """`parts` programs of the binary share the loop of each of the site's."""
    per_unit = math.ceil(parts * max(1, math.prod(site.facts.grid or ())) / site.target.units)
    return weighted_cost(resources, per_unit, max(1, loop_iterations(site) / parts), WEIGHTS)


def weighted_cost(resources: Resources, per_unit: int, iterations: float, weights: Mapping[str, float]) -> float:
    """Instructions that a unit issues for its programs, made dearer where little hides latency."""
    once, looped = (
        sum(weights.get(kind, 1) * count for kind, count in counts.items())
        for counts in (resources.instructions, resources.looped)
    )
    per_warp = once + looped * (iterations - 1)
    resident_warps = min(per_unit, resources.programs_per_unit) * resources.num_warps
    is_unpipelined = resources.looped["global"] > 0 and not resources.looped["async_copy"]
    waiting = (1 + weights["latency"] / max(1, resident_warps)) * (1 + weights["unpipelined"] * is_unpipelined)
    return per_warp * resources.num_warps * per_unit * waiting


def loop_iterations(site: Site) -> float:
    prover = Prover(site)
    counts = [(prover.trip_count(loop), loop) for loop in innermost_loops(site.module.kernel)]
    # An unrolled loop and its remainder cover one distance between them.
    stride = sum(abs(prover.scalar(loop.step).number or 1) for count, loop in counts if not count)
    return max([1, *(count or ASSUMED_LOOP_SPAN / stride for count, _ in counts)])
