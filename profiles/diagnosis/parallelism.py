"""Suspects in how the work is spread: over SMs, over programs, and over a thread's registers."""

import math
from collections.abc import Iterator

from lowtune.lowering.explain.activity import Traffic
from lowtune.lowering.explain.executions import Basis
from lowtune.profiles.diagnosis.case import (
    CACHED_BYTES,
    CYCLES_PER_US,
    L2_FACTOR,
    LATENCY_US,
    LEAST_LAUNCH_US,
    Case,
    Suspect,
    counted,
    size,
)

# An H100 took 161.7 us for 262,144 programs that each normalised a row of 128.
START_US_OF_A_UNIT = 0.08
# One unit can draw this multiple of its share of the memory's bandwidth.
GREED = 2.5
# A warp issues an instruction about this often, so a unit needs several to keep its four schedulers busy.
CYCLES_OF_A_WARP, ENOUGH_WARPS = 2.5, 8
# libdevice's sine and cosine keep this much on the stack, for arguments that hardly occur.
IDLE_STACK_BYTES = 32
SPILL_CYCLES, PIPELINE_DEPTH = 4, 3
# No GPU's unit has a larger L1 cache.
L1_BYTES = 2**18
LOW_OCCUPANCY = 0.25
# A scalar, such as a step of a binary search, mostly comes from a cache: in this share of the memory's latency.
SCALAR_WAIT = 0.2


def suspects(case: Case) -> Iterator[Suspect]:
    activity, resources = case.activity, case.activity.resources
    programs, units, stepping_us = activity.programs, activity.target.units, _stepping_us(case)
    waiting_us = _waiting_us(case) + stepping_us
    is_crowded = case.waves > 1 and resources.occupancy <= LOW_OCCUPANCY
    is_spilling = resources.spill_bytes > IDLE_STACK_BYTES and bool(activity.executed["spill"])
    if activity.launches > 1:
        yield _second_launch(case)
    if is_spilling:
        # The registers are full, so the waiting that few warps leave has the same cause.
        yield _spills(case, waiting_us if is_crowded else 0)
    if 2 * programs <= units:
        yield _idle_units(case, waiting_us)
        return
    # With most units busy, it is not for lack of them that a program waits.
    yield _idle_units(case, 0) if programs < units else _last_wave(case)
    starting_us = programs * START_US_OF_A_UNIT / units
    if is_crowded and resources.limited_by != "warps":
        yield _occupancy(case, waiting_us)
    elif 2 * stepping_us > waiting_us:
        evidence = f"{programs:,} programs give one {case.unit} only {counted(_warps_of_a_unit(case), 'warp')}"
        yield Suspect("too few programs", waiting_us, f"{evidence}, too few to hide latency", activity.source)
    elif any(each.is_in_loop and _waits(case, each) for each in case.loads) and activity.iterations > 1:
        yield _latency(case, waiting_us)
    elif case.waves > 1:
        starting_us = max(starting_us, waiting_us)
    moved = sum(each.bytes for each in activity.traffic) / programs
    evidence = f"each of {programs:,} programs moves only {size(moved)}, with {counted(resources.num_warps, 'warp')}"
    place = activity.places.get("tile", activity.source)
    basis = max((each.basis for each in activity.traffic), default=Basis.COUNTED)
    yield Suspect("too little work in a program", starting_us, evidence, place, basis=basis)


def _waits(case: Case, load: Traffic) -> float:
    """How many of the memory's latencies one program waits for it."""
    runs = load.count / case.activity.programs
    if not load.is_in_loop or load.elements > load.count:
        return runs
    # A loop over scalars is as a rule a short search, so an assumed count is no ground to blame it.
    return 0 if load.count_basis is Basis.ASSUMED else runs * SCALAR_WAIT


def _waiting_us(case: Case) -> float:
    """A program waits for memory once in each iteration, unless its loads are issued ahead."""
    activity = case.activity
    waits = max((_waits(case, each) for each in case.loads if not each.is_common), default=0)
    if activity.resources.instructions["async_copy"]:
        return case.waves * max(min(waits, 1), waits / PIPELINE_DEPTH) * LATENCY_US
    # Only other programs can use the unit meanwhile, so a program's own work comes on top.
    own_us = (case.memory_us / GREED + case.issue_us() / 4) * activity.target.units / case.resident
    return case.waves * waits * LATENCY_US + own_us


def _stepping_us(case: Case) -> float:
    """Where a unit has too few warps to keep its schedulers busy, a warp's own pace counts."""
    if _warps_of_a_unit(case) >= ENOUGH_WARPS:
        return 0
    return case.waves * sum(case.activity.executed.values()) * CYCLES_OF_A_WARP / CYCLES_PER_US


def _warps_of_a_unit(case: Case) -> float:
    activity = case.activity
    return case.resident * activity.resources.num_warps / min(activity.target.units, activity.programs)


def _spills(case: Case, waiting_us: float) -> Suspect:
    activity, resources = case.activity, case.activity.resources
    each = activity.largest_tile / resources.num_warps / activity.target.warp_size
    evidence = (
        f"a thread spills {resources.spill_bytes:,} bytes beyond its {resources.registers} registers. With "
        f"{counted(resources.num_warps, 'warp')} it holds {counted(each, 'element')} of the largest tile, "
        f"and occupancy is {resources.occupancy:.0%}"
    )
    threads = resources.num_warps * activity.target.warp_size
    held = resources.spill_bytes * threads * case.resident
    of_a_unit = held / min(activity.target.units, activity.programs)
    if of_a_unit > L1_BYTES:
        evidence += f". One {case.unit}'s threads spill {size(of_a_unit)}, more than its L1 cache holds"
    # What overflows a cache goes on to the next one, and then to memory. An instruction moves at least 4 bytes.
    moved = 4 * activity.executed["spill"] * threads * activity.programs
    missed = max(0, 1 - L1_BYTES / of_a_unit) / L2_FACTOR + max(0, 1 - CACHED_BYTES / held)
    cost_us = (
        max(case.floor_us, waiting_us) + SPILL_CYCLES * case.issue_us("spill") + moved * missed / case.bytes_per_us
    )
    return Suspect("register spills", cost_us, evidence, activity.places.get("tile"))


def _second_launch(case: Case) -> Suspect:
    evidence = "`split_k` makes it two launches, and the second adds up the partial sums only once the first has ended"
    return Suspect("second launch", case.floor_us + LEAST_LAUNCH_US, evidence, case.activity.source)


def _busy_us(case: Case) -> float:
    """Were the work spread evenly over all units, and the memory no limit."""
    return max(case.compute_us, case.memory_us / GREED, case.issue_us() / 4)


def _idle_units(case: Case, waiting_us: float) -> Suspect:
    programs, units = case.activity.programs, case.activity.target.units
    evidence = f"{counted(programs, 'program')} for {units} {case.unit}s, so {1 - programs / units:.0%} of them idle"
    return Suspect(
        "too few programs", max(_uneven_us(case, units / programs), waiting_us), evidence, case.activity.source
    )


def _uneven_us(case: Case, factor: float) -> float:
    """Work that is too much even when it is spread evenly is another suspect's."""
    return case.floor_us + max(0, _busy_us(case) * factor - max(_busy_us(case), case.floor_us))


def filled(programs: float, units: int) -> float:
    """The share of its rounds that a launch keeps the units busy."""
    return programs / (math.ceil(programs / units) * units)


def _last_wave(case: Case) -> Suspect:
    programs, units = case.activity.programs, case.activity.target.units
    rounds, rest = math.ceil(programs / units), programs % units or units
    evidence = (
        f"{programs:,} programs make {rounds} rounds of {units} {case.unit}s, and the last fills {rest / units:.0%}"
    )
    cost_us = _uneven_us(case, 1 / filled(programs, units))
    return Suspect("partial last wave", cost_us, evidence, case.activity.source)


def _occupancy(case: Case, waiting_us: float) -> Suspect:
    resources, counters = case.activity.resources, case.counters
    is_shared = resources.limited_by == "shared memory"
    need = f"{size(resources.shared_bytes)} a program" if is_shared else f"{resources.registers} registers a thread"
    evidence = (
        f"occupancy is {resources.occupancy:.0%}, limited by {resources.limited_by} ({need}): one {case.unit} holds "
        f"{counted(resources.programs_per_unit * resources.num_warps, 'warp')}, too few to hide latency"
    )
    if counters and counters.occupancy is not None:
        evidence += f"; {counters.profiler} measured {counters.occupancy:.0%}"
    return Suspect("low occupancy", waiting_us, evidence, case.activity.places.get("tile"), resources.limited_by)


def _latency(case: Case, waiting_us: float) -> Suspect:
    activity, looped = case.activity, [each for each in case.loads if each.is_in_loop and _waits(case, each)]
    largest = max(looped, key=lambda each: each.bytes)
    in_flight = sum(each.bytes / each.count for each in looped) * case.resident / activity.target.units
    evidence = (
        f"each of a program's {largest.count / activity.programs:,.0f} iterations waits for its loads, "
        f"and one {case.unit}'s programs ask for only {size(in_flight)} at a time"
    )
    return Suspect("load latency", waiting_us, evidence, largest.access.source, basis=largest.count_basis)
