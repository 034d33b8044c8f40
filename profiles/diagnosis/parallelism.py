"""Suspects in how the work is spread: over SMs, over programs, and over a thread's registers."""

import math
from collections.abc import Iterator

from lowtune.profiles.diagnosis.case import CYCLES_PER_US, LATENCY_US, Case, Suspect, counted, size

# An H100 took 161.7 us for 262,144 programs that each normalised a row of 128.
START_US_OF_A_UNIT = 0.08
# One unit can draw this multiple of its share of the memory's bandwidth.
GREED = 2.5
# A warp issues an instruction about this often, so a unit needs several to keep its four schedulers busy.
CYCLES_OF_A_WARP, ENOUGH_WARPS = 2.5, 8
# libdevice's sine and cosine keep this much on the stack, for arguments that hardly occur.
IDLE_STACK_BYTES = 32
SPILL_CYCLES, PIPELINE_DEPTH = 4, 3
LOW_OCCUPANCY = 0.25


def suspects(case: Case) -> Iterator[Suspect]:
    activity, resources = case.activity, case.activity.resources
    programs, units, stepping_us = activity.programs, activity.target.units, _stepping_us(case)
    waiting_us = _waiting_us(case) + stepping_us
    is_crowded = case.waves > 1 and resources.occupancy <= LOW_OCCUPANCY
    is_spilling = resources.spill_bytes > IDLE_STACK_BYTES and bool(activity.executed["spill"])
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
    elif any(each.is_in_loop for each in case.loads) and activity.iterations > 1:
        yield _latency(case, waiting_us)
    elif case.waves > 1:
        starting_us = max(starting_us, waiting_us)
    moved = sum(each.bytes for each in activity.traffic) / programs
    evidence = f"each of {programs:,} programs moves only {size(moved)}, with {counted(resources.num_warps, 'warp')}"
    yield Suspect("too little work in a program", starting_us, evidence, activity.places.get("tile", activity.source))


def _waiting_us(case: Case) -> float:
    """A program waits for memory once in each iteration, unless its loads are issued ahead."""
    activity = case.activity
    waits = max((each.count / activity.programs for each in case.loads if not each.is_common), default=0)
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
    cost_us = max(case.floor_us, waiting_us) + SPILL_CYCLES * case.issue_us("spill")
    return Suspect("register spills", cost_us, evidence, activity.places.get("tile"))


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


def _last_wave(case: Case) -> Suspect:
    programs, units = case.activity.programs, case.activity.target.units
    rounds, rest = math.ceil(programs / units), programs % units or units
    evidence = (
        f"{programs:,} programs make {rounds} rounds of {units} {case.unit}s, and the last fills {rest / units:.0%}"
    )
    cost_us = _uneven_us(case, rounds * units / programs)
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
    activity, looped = case.activity, [each for each in case.loads if each.is_in_loop]
    largest = max(looped, key=lambda each: each.bytes)
    in_flight = sum(each.bytes / each.count for each in looped) * case.resident / activity.target.units
    evidence = (
        f"each of a program's {largest.count / activity.programs:,.0f} iterations waits for its loads, "
        f"and one {case.unit}'s programs ask for only {size(in_flight)} at a time"
    )
    return Suspect("load latency", waiting_us, evidence, largest.access.source)
