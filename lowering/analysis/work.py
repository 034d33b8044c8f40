"""The least that one launch has to do: the bytes that it must move, and its arithmetic."""

import functools
from collections import Counter
from dataclasses import dataclass

from lowtune.lowering.analysis.control_flow import Walk
from lowtune.lowering.analysis.domains import NEVER, Domain
from lowtune.lowering.analysis.footprints import Budget
from lowtune.lowering.analysis.formulas import Index, number
from lowtune.lowering.analysis.launch_values import LaunchValues, Memory, argument_tiles
from lowtune.lowering.analysis.trace import Scope, Trace
from lowtune.lowering.analysis.traffic import Traffic
from lowtune.lowering.site import Site


@dataclass(frozen=True)
class LeastWork:
    bytes_read: int
    bytes_written: int
    # By unit and type: "matrix fp16", "vector fp32", ...
    operations: dict[str, int]
    # False where some of the work could not be counted.
    is_complete: bool


def count_work(site: Site, values: LaunchValues) -> LeastWork:
    if 0 in values.grid:
        return LeastWork(0, 0, {}, is_complete=True)
    trace, budget = Trace(Memory(site, values)), Budget()
    programs = tuple(Index(f"program {axis}", size) for axis, size in enumerate(values.grid))
    Walk(site.ttir, trace).function(site.ttir.kernel, argument_tiles(site, values), Scope(programs))
    count = functools.cache(lambda domain: domain.count(budget))
    operations: Counter[str] = Counter()
    has_gaps = trace.has_gaps
    for each in trace.arithmetic:
        if all(condition.is_known for condition in each.conditions):
            operations[each.unit] += each.operations * count(Domain(each.indices, each.conditions, number(0)))
        else:
            has_gaps |= NEVER not in each.conditions
    traffic = Traffic(trace.touches, budget)
    is_complete = not (has_gaps or traffic.has_gaps or budget.cuts)
    return LeastWork(traffic.bytes_read, traffic.bytes_written, dict(+operations), is_complete)
