"""What one launch of a binary does in all: its findings and instructions, each with how often it is run."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.dataflow import ATOMICS, DIVISIONS, DOTS, LOADS, STORES
from lowtune.lowering.evaluation.launch_values import Contents
from lowtune.lowering.explain.executions import Basis, Executions, executions, launched
from lowtune.lowering.explain.explanation import Explanation
from lowtune.lowering.explain.findings import Conversion, GlobalAccess, Place, SharedTransfer, place_of
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.types import bit_width, pointee
from lowtune.lowering.machine_code import MachineCode
from lowtune.lowering.resources import Resources, listing_of
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

_SPECIAL = ("math.", "tt.extern_elementwise", "tt.precise_", "arith.divf", "arith.remf")
_PLAIN = ("math.abs", "math.fma", "math.floor", "math.ceil")
_APPROXIMATE = ("math.exp", "math.rsqrt", "math.sqrt")
_LOOPS = ("scf.for", "scf.while")
_WARPS_OF_A_GROUP = re.compile(r'"ttg.num-warps" = (\d+)')
# The operations that a diagnosis may point at.
_ROLES: dict[str, Callable[[Op], bool]] = {
    "division": lambda op: op.name in DIVISIONS,
    "integer": lambda op: op.name.startswith(("arith.", "tt.mulhiui")) and op.name.endswith("i"),
    "special": lambda op: op.name.startswith(_SPECIAL) and not op.name.startswith(_PLAIN),
    "precise": lambda op: op.name.startswith(_SPECIAL) and not op.name.startswith(_PLAIN + _APPROXIMATE),
    "float": lambda op: op.name.startswith("arith.") and op.name.endswith("f"),
    "reduction": lambda op: op.name in ("tt.reduce", "tt.scan"),
    "dot": lambda op: op.name in DOTS,
}


@dataclass(frozen=True)
class Traffic:
    """One line's accesses of one kind to one argument."""

    access: GlobalAccess
    # By all programs together. `count` is of tiles.
    count: float
    elements: float
    bytes: float
    is_in_loop: bool
    # Every program has the same addresses.
    is_common: bool
    # Of `count`, and of `elements` and `bytes`.
    count_basis: Basis
    basis: Basis


@dataclass(frozen=True)
class Activity:
    target: Target
    source: Place | None
    programs: int
    resources: Resources
    # By kind, the instructions that one warp runs. Branches are taken as not taken, so it is an estimate.
    executed: dict[str, float]
    traffic: list[Traffic]
    # Each with how often all programs together run it.
    transfers: list[tuple[SharedTransfer, float]]
    conversions: list[tuple[Conversion, float]]
    # The busiest line for each of `_ROLES` that the kernel has, and as "tile" the line with the largest tile.
    places: dict[str, Place]
    largest_tile: int
    # One program's iterations of its busiest loop; 1 with no loop.
    iterations: float
    # Of the loops' iterations, and so of `executed` and of the runs of transfers and conversions.
    basis: Basis
    # For each of `_ROLES`, the elements that all programs together compute.
    computed: dict[str, float]
    launches: int


def activity_of(compiled: Any, site: Site, explanation: Explanation, contents: Contents) -> Activity:
    """`site` holds the binary's own TTIR, and `contents` the launch's integer tensors, if their values are real."""
    grids = launched(compiled, site.facts.grid or (1, 1, 1))
    programs, counts = max(1, math.prod(grids[0])), executions(site, grids, contents)
    place = {op: place_of(site.module, op) for op in counts}
    runs = _runs_by_line(site, counts, place)
    traffic = [*_traffic(site, explanation, counts, place)]
    iterations = max([1, *(each.count / programs for each in counts.values())])
    # An address tile is no larger than what is loaded through it.
    held = [op for op in counts if place[op] and op.name in (*LOADS, *DOTS)] or [*counts]
    largest = max(held, key=lambda op: math.prod(op.shape), default=None)
    roles = _elements_by_role(counts, place)
    places = {role: lines.most_common(1)[0][0] for role, lines in roles.items()}
    places |= {"tile": found} if largest and (found := place[largest]) else {}
    return Activity(
        target=site.target,
        source=explanation.source,
        programs=programs,
        resources=explanation.resources,
        executed=_executed(compiled, site.target, counts, traffic, programs),
        traffic=traffic,
        transfers=[(each, runs.get(each.source, programs)) for each in explanation.transfers],
        conversions=[(each, runs.get(each.source, programs)) for each in explanation.conversions],
        places=places,
        largest_tile=math.prod(largest.shape) if largest else 1,
        iterations=iterations,
        basis=max((each.basis for each in counts.values() if each.is_in_loop), default=Basis.COUNTED),
        computed={role: lines.total() for role, lines in roles.items()},
        launches=len(grids),
    )


def _runs_by_line(site: Site, counts: dict[Op, Executions], place: dict[Op, Place | None]) -> dict[Place | None, float]:
    """The copies that unrolling makes of an operation add up."""
    copies: dict[tuple[Place | None, object], float] = defaultdict(float)
    for op, each in counts.items():
        if op.name in (*LOADS, *STORES, *ATOMICS, *DOTS, "tt.reduce", "tt.scan"):
            copies[place[op], (op.name, *site.module.source_positions(op))] += each.count
        else:
            copies[place[op], op] = each.count
    runs: dict[Place | None, float] = defaultdict(float)
    for (line, _), count in copies.items():
        runs[line] = max(runs[line], count)
    return dict(runs)


def _traffic(
    site: Site, explanation: Explanation, counts: dict[Op, Executions], place: dict[Op, Place | None]
) -> Iterator[Traffic]:
    groups: dict[tuple[Place | None, str, str], list[Op]] = defaultdict(list)
    for access in find_accesses(site):
        if access.op in counts and counts[access.op].elements:
            groups[place[access.op], access.kind, access.label].append(access.op)
    # Of the forms that one access takes, the worst stands for all.
    by_cost = sorted(explanation.accesses, key=lambda each: each.is_costly)
    findings = {(each.source, each.kind, each.argument): each for each in by_cost}
    for key, ops in groups.items():
        yield Traffic(
            access=findings.get(key) or GlobalAccess(*key, None, [], ""),
            count=sum(counts[op].count for op in ops),
            elements=sum(counts[op].elements for op in ops),
            bytes=sum(counts[op].elements * _element_bytes(op) for op in ops),
            is_in_loop=any(counts[op].is_in_loop for op in ops),
            is_common=all(counts[op].is_common for op in ops),
            count_basis=max(counts[op].basis for op in ops),
            basis=max(counts[op].elements_basis for op in ops),
        )


def _element_bytes(op: Op) -> float:
    return bit_width(pointee(op.types) or next((tile.element for tile in reversed(op.tiles)), "i64")) / 8


def _executed(
    compiled: Any, target: Target, counts: dict[Op, Executions], traffic: list[Traffic], programs: int
) -> dict[str, float]:
    """The binary's loops are told apart only as inner and outer ones."""
    code = MachineCode(listing_of(compiled, target), target.vendor)
    looped = {op: each.count / programs for op, each in counts.items() if each.is_in_loop}
    outer = {op: count for op, count in looped.items() if _is_in_outer_loop(op)}
    innermost = (code.innermost if outer else None) or code.looped
    if rest := code.looped - innermost:
        looped = {op: count for op, count in looped.items() if op not in outer}
    inner, warps = code.kinds(innermost), compiled.metadata.num_warps
    passes = _passes(inner, traffic, _mean(looped), programs, warps * target.warp_size)
    found = {kind: count + inner[kind] * (passes - 1) for kind, count in code.kinds().items()}
    for kind, count in code.kinds(rest).items():
        found[kind] += count * (max(1, _mean(outer)) - 1)
    # With warp specialisation, each group of warps runs only its own part of the code.
    groups = warps / int(_WARPS_OF_A_GROUP.findall(compiled.asm["ttgir"])[0])
    return {kind: count / groups for kind, count in found.items()}


def _is_in_outer_loop(op: Op) -> bool:
    """Whether the loop nearest round it holds another."""
    if (parent := op.parent) is None:
        return False
    return bool(parent.find(*_LOOPS)) if parent.name in _LOOPS else _is_in_outer_loop(parent)


def _mean(runs: dict[Op, float]) -> float:
    """Each loop counts by the size of its body."""
    return sum(count * math.prod(op.shape) for op, count in runs.items()) / (
        sum(math.prod(op.shape) for op in runs) or 1
    )


def _passes(body: dict[str, int], traffic: list[Traffic], iterations: float, programs: int, threads: int) -> float:
    """LLVM and the assembler unroll loops unasked. The loads that a pass of the binary's loop holds tell how far."""
    looped, in_a_pass = [each for each in traffic if each.is_in_loop], body["global"] + body["async_copy"]
    if not (looped and in_a_pass and all(each.access.width_bits for each in looped)):
        return max(1, iterations)
    needed = sum(max(each.count, 8 * each.bytes / (each.access.width_bits or 1) / threads) for each in looped)
    return max(1, min(iterations, needed / programs / in_a_pass))


def _elements_by_role(counts: dict[Op, Executions], place: dict[Op, Place | None]) -> dict[str, Counter[Place]]:
    loads: dict[str, Counter[Place]] = defaultdict(Counter)
    for op, each in counts.items():
        size = max((math.prod(tile.shape) for tile in op.tiles), default=1)
        for role in (role for role, plays in _ROLES.items() if plays(op)):
            if line := place[op]:
                loads[role][line] += round(each.count * size)
    return loads
