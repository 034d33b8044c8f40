"""Suspects among the accesses to global and shared memory."""

import math
from collections import Counter
from collections.abc import Iterator

from lowtune.lowering.explain.activity import Traffic
from lowtune.lowering.explain.executions import Basis
from lowtune.lowering.ir.types import bit_width
from lowtune.profiles.diagnosis.case import (
    CACHED_BYTES,
    CYCLES_PER_US,
    L2_FACTOR,
    LATENCY_US,
    Case,
    Suspect,
    counted,
    size,
)

WIDEST_BITS = 128
# A unit's cycles for one warp's request to global memory.
REQUEST_CYCLES, SEGMENTS_IN_A_CYCLE = 2.5, 4
# Shared memory moves this much in a cycle.
BANK_BYTES = 128
BARRIER_CYCLES = 30
# Atomics on different addresses run side by side, and those on one address in turn.
ATOMIC_BYTES_PER_US, SAME_ADDRESS_US = 1e6, 0.002
REPEATED = 1.4


def suspects(case: Case) -> Iterator[Suspect]:
    for rule in (_scattered, _narrow, _atomics, _repeated_reads, _bank_conflicts, _conversions, _reductions):
        if found := rule(case):
            yield found


def _requests(case: Case, traffic: Traffic) -> float:
    return 8 * traffic.bytes / (traffic.access.width_bits or math.inf) / case.activity.target.warp_size


def _wasted_bytes(case: Case, traffic: Traffic) -> float:
    access = traffic.access
    # The other parts of a split access use the rest of its segments, from the L1 cache.
    if access.is_split or not (access.segments and access.segment_bytes and (access.coalescing or 1) <= 0.5):
        return 0
    # Lanes that share an address make one request, and a lone element costs a segment whatever is done.
    spare = access.segments - math.ceil(access.segments * (access.coalescing or 1))
    return _requests(case, traffic) * spare * access.segment_bytes / (2 if access.assumes_scattered_indices else 1)


def _scattered(case: Case) -> Suspect | None:
    wasted = {position: _wasted_bytes(case, each) for position, each in enumerate(case.activity.traffic)}
    if not any(wasted.values()):
        return None
    access = case.activity.traffic[max(wasted, key=wasted.__getitem__)].access
    evidence = (
        f"the {access.kind} of {access.argument} uses {access.coalescing:.0%} of the {access.segments} segments of "
        f"{access.segment_bytes} bytes that a warp touches"
    )
    evidence += ", if its indices are scattered" * access.assumes_scattered_indices
    cost_us = case.floor_us + sum(wasted.values()) / case.bytes_per_us / (L2_FACTOR / 2)
    return Suspect("scattered accesses", cost_us, evidence, access.source, "gather" * access.assumes_scattered_indices)


def _narrow(case: Case) -> Suspect | None:
    def spare_cycles(each: Traffic) -> float:
        cycles = max(REQUEST_CYCLES, (each.access.segments or 0) / SEGMENTS_IN_A_CYCLE)
        return cycles * _requests(case, each) * (1 - (each.access.width_bits or WIDEST_BITS) / WIDEST_BITS)

    narrow = [each for each in case.activity.traffic if each.access.is_costly and not _wasted_bytes(case, each)]
    if not (narrow := [each for each in narrow if each.access.kind != "atomic" and spare_cycles(each)]):
        return None
    access = max(narrow, key=spare_cycles).access
    evidence = (
        f"the {access.kind} of {access.argument} moves {access.width_bits} of a possible {WIDEST_BITS} bits "
        f"at once, since {access.why_not_wider}"
    )
    cost_us = case.floor_us + case.spread_us(sum(map(spare_cycles, narrow)))
    return Suspect("narrow accesses", cost_us, evidence, access.source, access.why_not_wider)


def _atomics(case: Case) -> Suspect | None:
    def cost_us(each: Traffic) -> float:
        return max(each.bytes / ATOMIC_BYTES_PER_US, each.count * SAME_ADDRESS_US * each.is_common)

    if not (atomics := [each for each in case.activity.traffic if each.access.kind == "atomic"]):
        return None
    worst, fences = max(atomics, key=cost_us), case.activity.executed["fence"]
    evidence = f"{counted(worst.elements, 'atomic update')} of {worst.access.argument}"
    evidence += f", on addresses that all {case.activity.programs:,} programs share" * worst.is_common
    evidence += f"; a warp waits at about {counted(fences, 'fence')}" * bool(fences)
    total_us = case.floor_us + sum(map(cost_us, atomics)) + fences * LATENCY_US * case.waves
    basis = max(worst.basis, case.activity.basis) if fences else worst.basis
    return Suspect("atomics", total_us, evidence, worst.access.source, basis=basis)


def _repeated_reads(case: Case) -> Suspect | None:
    roofline, counters = case.roofline, case.counters
    loads = [each for each in case.loads if not each.is_common]
    if not (loads and roofline and roofline.work.is_complete and roofline.work.basis == "IR"):
        return None
    asked, needed = sum(each.bytes for each in loads), roofline.work.bytes_read
    fetched = counters.bytes_read if counters else None
    basis = max(each.basis for each in loads)
    # An assumed count can make any kernel seem to read its data again.
    if not needed or asked < REPEATED * needed or basis is Basis.ASSUMED:
        return None
    by_argument: Counter[str] = Counter()
    for each in loads:
        by_argument[each.access.argument] += round(each.bytes)
    own = [each for each in loads if each.access.argument == by_argument.most_common(1)[0][0]]
    is_passes = len(own) > 1 and "dot" not in case.activity.places
    evidence = (
        f"the programs load {size(asked)} for {size(needed)} of distinct data, most of it from {own[0].access.argument}"
    )
    if fetched is not None and counters:
        evidence += f"; {counters.profiler} saw {size(fetched)} come from memory"
    elif is_passes and needed / case.waves > CACHED_BYTES:
        fetched = round(asked)
    from_memory_us = case.memory_us + max(0, (fetched or 0) - needed) / case.bytes_per_us
    cost_us = max(from_memory_us, asked / case.bytes_per_us / L2_FACTOR)
    return Suspect("repeated reads", cost_us, evidence, own[-1].access.source, "passes" * is_passes, basis)


def _bank_conflicts(case: Case) -> Suspect | None:
    counters = case.counters
    passes = [(each, runs * math.prod(each.shape)) for each, runs in case.activity.transfers]
    worst, _ = max(passes, key=lambda pair: pair[1] * ((pair[0].bank_ways or 1) - 1), default=(None, 0))
    extra = sum(weight * ((each.bank_ways or 1) - 1) * max(1, each.width_bits / 32) for each, weight in passes)
    cost_us = case.issue_us("shared") * extra / (sum(weight for _, weight in passes) or 1)
    facts = []
    if worst and worst.is_costly:
        facts += [f"the shared-memory {worst.kind} of {worst.argument} has {worst.bank_ways}-way conflicts"]
    if counters and counters.bank_conflicts is not None:
        cost_us = case.spread_us(counters.bank_conflicts)
        facts += [f"{counters.profiler} counted {counters.bank_conflicts:,} conflicts"]
    if not facts:
        return None
    return Suspect("bank conflicts", case.floor_us + cost_us, "; ".join(facts), worst.source if worst else None)


def _conversions(case: Case) -> Suspect | None:
    costly = [(each, runs) for each, runs in case.activity.conversions if each.is_costly]
    if not costly:
        return None
    moved = [runs * math.prod(each.shape) * _bytes(each.element) for each, runs in costly]
    worst, runs = costly[moved.index(max(moved))]
    evidence = (
        f"a {'x'.join(map(str, worst.shape))} tile of {worst.element} goes through shared memory to change its layout, "
        f"{counted(runs / case.activity.programs, 'time')} in each program"
    )
    # A narrow instruction takes its cycle however little it moves.
    cycles = sum(
        2 * count / BANK_BYTES * max(1, 32 / min(filter(None, each.instructions.values()), default=32))
        for (each, _), count in zip(costly, moved, strict=True)
    )
    stopped_us = sum(runs for _, runs in costly) * 2 * BARRIER_CYCLES / case.resident / CYCLES_PER_US
    cost_us = case.floor_us + case.spread_us(cycles) + stopped_us
    return Suspect("layout conversions", cost_us, evidence, worst.source, basis=case.activity.basis)


def _reductions(case: Case) -> Suspect | None:
    activity, executed = case.activity, case.activity.executed
    if not ((place := activity.places.get("reduction")) and executed["shuffle"]):
        return None
    evidence = (
        f"a warp runs about {counted(executed['shuffle'], 'shuffle')} and {counted(executed['barrier'], 'barrier')} "
        "to combine values between threads"
    )
    stopped_us = case.waves * (executed["barrier"] + executed["shuffle"]) * BARRIER_CYCLES / CYCLES_PER_US
    cost_us = case.beside_floor(max(2 * case.issue_us("shuffle"), stopped_us))
    return Suspect("reductions", cost_us, evidence, place, basis=activity.basis)


def _bytes(element: str) -> float:
    return 8 if element.startswith("!") else max(1, bit_width(element) / 8)
