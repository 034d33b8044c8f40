"""Holds a kernel's TTIR at other constexprs against its TTIR at the author's.

1. Each is read once, to find which tile length each program id or loop counter counts.
2. Where those lengths differ, both are read again in terms of global indices, and must then be equal step by step.
3. What is left depends on the launch: both must reach the same indices. That becomes `Conditions`.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lowtune.lowering.analysis.hazards import programs_wait, reordering_hazard
from lowtune.lowering.analysis.threads import thread_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.site import LaunchFacts, Site
from lowtune.lowering.targets import Target
from lowtune.lowering.tiling.coverage import Coverage, program_codes
from lowtune.lowering.tiling.effects import Reading, read
from lowtune.lowering.tiling.host import Conditions
from lowtune.lowering.tiling.terms import LANE, Terms, Unproved, reached
from lowtune.lowering.tiling.values import Findings
from lowtune.lowering.triton_compat.compiling import Specialization, stock_ttir


@dataclass(frozen=True)
class Claim:
    """That one launch gives the same result with the author's values for some constexprs."""

    authors: Mapping[str, int]
    # With those values, and with the others.
    grids: tuple[Grid, Grid]
    integers: Mapping[str, int]

    def refusal(self, conditions: Conditions) -> str | None:
        return conditions.refusal(*self.grids, *(self.integers[name] for name in conditions.arguments))


def with_constexprs(kernel: Specialization, values: Mapping[str, int]) -> Specialization:
    changed = {(kernel.kernel.arg_names.index(name),): value for name, value in values.items()}
    return replace(kernel, constexprs={**kernel.constexprs, **changed})


def stock_site(kernel: Specialization, target: Target, facts: LaunchFacts, values: Mapping[str, int]) -> Site:
    """With these values for some constexprs. The grid may change with them, so it is no fact."""
    kernel = with_constexprs(kernel, values)
    return Site(stock_ttir(kernel, target), kernel, target, replace(facts, grid=None))


def obstacle(site: Site) -> str | None:
    """Why none of the kernel's constexprs can be proved. It saves a run of Triton's front end for each."""
    try:
        with _explained(site):
            reading = read(site, Terms(), {}, Findings())
    except KnobRefused as refusal:
        return str(refusal)
    if reading.values.findings.lengths or {*program_codes(reading).values()} - {*"xyz"}:
        return None
    return "none of its tiles moves along with a program's id or a loop's counter"


def prove(authors: Site, other: Site) -> Conditions:
    """Both have stock TTIR. Raises `KnobRefused` unless they do the same at the launches that meet the conditions."""
    sites = authors, other
    with _explained(*sites):
        sides = _equal_readings(*sites)
        for side in sides:
            side.check_storage()
        coverage = Coverage(sides)
        lines = [*coverage.lines()]
    if not (coverage.is_regrouped or sides[1].values.tiled):
        raise KnobRefused("it sets neither the length of a tile nor the order of the programs")
    for site in sites:
        has_order = coverage.is_regrouped or programs_wait(site)
        if hazard := thread_hazard(site, is_reshaped=True) or (has_order and reordering_hazard(site)):
            raise KnobRefused(hazard)
    return Conditions(lines)


def _equal_readings(*sites: Site) -> list[Reading]:
    found = [read(site, Terms(), {}, Findings()).values.findings for site in sites]
    old, new = (each.lengths for each in found)
    changed, terms = sorted(name for name in old.keys() & new.keys() if old[name] != new[name]), Terms()

    def reading(site: Site, findings: Findings) -> Reading:
        return read(site, terms, {name: findings.lengths[name] for name in changed}, Findings(findings.programs))

    authors, known = reading(sites[0], found[0]), len(terms)
    other = reading(sites[1], found[1])
    for theirs, ours in zip(authors.steps, other.steps, strict=False):
        if (theirs.detail, theirs.forms) != (ours.detail, ours.forms):
            fresh = [term for term in reached(ours.forms) if term.index >= known and term.name != LANE]
            op = min(fresh, key=lambda term: term.index).owner if fresh else ours.op
            raise Unproved(op, "the kernel computes something else with another value")
    if len(authors.steps) != len(other.steps) or program_codes(authors).keys() != program_codes(other).keys():
        raise KnobRefused("the kernel has other operations with another value")
    return [authors, other]


@contextlib.contextmanager
def _explained(*sites: Site) -> Iterator[None]:
    try:
        yield
    except Unproved as error:
        module = next(site.module for site in sites if error.op.is_inside(site.module.root))
        place = next((f"at line {each.line}, " for each in reversed(module.source_positions(error.op))), "")
        raise KnobRefused(f"{place}{error}") from None
    except RecursionError:
        raise KnobRefused("its arithmetic is too long to follow") from None
