"""Orders the suspects by what each would cost alone, and says what they leave unexplained."""

import math
from dataclasses import asdict, replace

from lowtune.lowering.explain.executions import ASSUMED_TRIPS, Basis
from lowtune.lowering.explain.findings import Place
from lowtune.profiles.diagnosis import arithmetic, memory, parallelism
from lowtune.profiles.diagnosis.advice import Choices, advice_for, helpful_values
from lowtune.profiles.diagnosis.case import Case, Suspect
from lowtune.profiles.records import AT_LIMIT, NEAR_LIMIT, Diagnosed, Plain, SourceLine

MAX_CAUSES = 4
# A suspect is named if it adds this share to the floor, and this share of what the worst one adds.
LEAST_EXCESS, LEAST_PART = 0.12, 0.1
# The suspects explain a measured time if together they add this share of its distance from the floor.
EXPLAINED = 1 / 3
# A suspect that would alone add this share of that distance still ranks above "not known".
STRONG = 0.1
# A launch has two floors if the lower is this share of the higher.
SECOND_FLOOR = 1 / 3
# Beside an H100, a launch from Python took the host 21 us.
HOST_US = 20
# The profiler's stall that each cause shows as.
_STALLS = {
    "global memory": ("scattered accesses", "narrow accesses", "repeated reads", "load latency", "register spills"),
    "shared memory": ("bank conflicts", "layout conversions", "reductions"),
    "barriers": ("layout conversions", "reductions", "atomics"),
    "busy arithmetic units": ("integer arithmetic", "special functions", "float arithmetic"),
    "other warps' turn": ("integer arithmetic", "special functions", "float arithmetic"),
}
_CAVEATS = {
    Basis.UPPER_BOUND: " (an upper bound: some masks, branches or loop bounds could not be counted)",
    Basis.PARTIAL: " (too low: only a part of the launch could be counted)",
    Basis.ASSUMED: f" (not counted: this assumes {ASSUMED_TRIPS} iterations of a loop whose bounds are loaded)",
}
_FUSE = "fuse it with the kernels before or after it"


def diagnose(case: Case, choices: Choices) -> list[Diagnosed]:
    """Never empty."""
    time_us, roofline, home = case.time_us, case.roofline, _line(case.activity.source)
    reached = roofline.reached(time_us) if roofline and time_us else None
    if roofline and reached and reached >= AT_LIMIT:
        found = [_near_limit("at the limit", roofline.limit, reached, home)]
    else:
        suspects = _ranked(case)
        found = [
            Diagnosed(
                cause=each.cause,
                evidence=each.evidence,
                source=_line(each.source) or home,
                advice=advice_for(each, case, choices),
            )
            for each in suspects
        ]
        added_us = [each.cost_us - case.floor_us for each in suspects]
        beyond_us = time_us - case.floor_us if time_us else 0
        if roofline and reached and reached >= NEAR_LIMIT and not found:
            found = [_near_limit("near the limit", roofline.limit, reached, home)]
        elif not found or sum(added_us) < EXPLAINED * beyond_us:
            is_strong = bool(found) and added_us[0] >= STRONG * beyond_us
            found.insert(len(found) if is_strong else 0, _two_floors(case, home) or _not_known(case, bool(found), home))
    if time_us and time_us < HOST_US / 2:
        found.insert(0 if time_us < HOST_US / 4 else len(found), _host_bound(time_us, home))
    return found


def promising_moves(case: Case, choices: Choices) -> list[tuple[str, Plain]]:
    """What the advice for its first causes would name."""
    found = (helpful_values(suspect, case, choices) for suspect in _ranked(case)[:2])
    return [(name, value) for values in found for name in values for value in values[name][:2]]


def unexamined() -> list[Diagnosed]:
    advice = "`lowtune lower` shows what can be read of it, and `--profile` adds counters."
    return [Diagnosed(cause="not known", evidence="this binary's operations could not be counted", advice=advice)]


def _ranked(case: Case) -> list[Suspect]:
    suspects = [
        _with_stalls(replace(each, evidence=each.evidence + _CAVEATS.get(each.basis, "")), case)
        for rules in (parallelism, memory, arithmetic)
        for each in rules.suspects(case)
    ]
    # If an assumed count would take longer than the launch did, the assumption is wrong.
    if any(each.basis is Basis.ASSUMED and each.cost_us > (case.time_us or math.inf) for each in suspects):
        suspects = [each for each in suspects if each.basis is not Basis.ASSUMED]
    suspects.sort(key=lambda each: -each.cost_us)
    # Two rules may find one cause.
    suspects = [each for at, each in enumerate(suspects) if each.cause not in (one.cause for one in suspects[:at])]
    least = max([LEAST_EXCESS * case.floor_us, *(LEAST_PART * (each.cost_us - case.floor_us) for each in suspects[:1])])
    return [each for each in suspects if each.cost_us - case.floor_us >= least][:MAX_CAUSES]


def _with_stalls(suspect: Suspect, case: Case) -> Suspect:
    """A suspect counts half if no warp waits for it, and double if all do."""
    kinds = [stall for stall, causes in _STALLS.items() if suspect.cause in causes]
    if not (kinds and case.counters and case.counters.stalls):
        return suspect
    shares = {stall: share for stall, share in case.counters.stalls.items() if stall in kinds}
    cost_us = case.floor_us + (suspect.cost_us - case.floor_us) * (0.5 + 1.5 * sum(shares.values()))
    return replace(suspect, cost_us=cost_us, evidence=suspect.evidence + _stalls(case, shares))


def _stalls(case: Case, shares: dict[str, float]) -> str:
    listed = ", ".join(f"{stall} {share:.0%}" for stall, share in shares.items())
    return f"; stalls, by {case.counters.profiler}: {listed}" if case.counters and shares else ""


def _near_limit(cause: str, limit: str, reached: float, home: SourceLine | None) -> Diagnosed:
    less = f"Only fewer bytes can help much: use a narrower type, or {_FUSE}."
    return Diagnosed(
        cause=cause,
        evidence=f"it runs at {math.floor(100 * min(reached, 1) + 1e-9)}% of the {limit} limit",
        source=home,
        advice=less if limit == "memory" else "Only fewer operations, or a narrower type, can help much.",
    )


def _two_floors(case: Case, home: SourceLine | None) -> Diagnosed | None:
    """The limit takes for granted that moving the bytes and computing overlap in full."""
    roofline, time_us = case.roofline, case.time_us
    if not (roofline and roofline.work.is_complete and time_us):
        return None
    floors = roofline.floors_us
    lower, higher = sorted(floors.values())
    if lower < SECOND_FLOOR * higher or not higher < time_us <= lower + higher:
        return None
    return Diagnosed(
        cause="memory and compute",
        evidence=(
            f"the memory limit is {floors['memory'] / time_us:.0%} of its time and the compute limit "
            f"{floors['compute'] / time_us:.0%}, so it is as fast as if the two overlapped only in part"
        ),
        source=home,
        advice="More stages, or more programs at once, may overlap them better. Fewer bytes or operations help too.",
    )


def _not_known(case: Case, has_others: bool, home: SourceLine | None) -> Diagnosed:
    if case.time_us is None:
        evidence = "nothing in the binary stands out, and it has not been timed"
        advice = "Run `lowtune profile` on the GPU, for its time and counters."
        return Diagnosed(cause="not known", evidence=evidence, source=home, advice=advice)
    evidence = (
        "the other causes leave most of its time beyond the limit unexplained"
        if has_others
        else "nothing in the binary explains its time"
    )
    if not (case.roofline and case.roofline.work.is_complete):
        evidence += "; some of its work could not be counted, so it may be nearer its limit than it seems"
    if case.counters:
        evidence += _stalls(case, case.counters.stalls)
        advice = "Look at the stalls of each line in the vendor's profiler."
    else:
        advice = "Tune with `--profile`, or run `lowtune profile`, for the counters and what its warps wait for."
    return Diagnosed(cause="not known", evidence=evidence, source=home, advice=advice)


def _host_bound(time_us: float, home: SourceLine | None) -> Diagnosed:
    return Diagnosed(
        cause="bound by the host",
        evidence=(
            f"it takes {time_us:.1f} us, and a launch from Python costs the host about {HOST_US} us. "
            "That shows unless longer kernels are queued before it, or it runs in a CUDA graph"
        ),
        source=home,
        advice=f"Use CUDA graphs or larger batches, or {_FUSE}. `lowtune compare` says whether the GPU waits.",
    )


def _line(place: Place | None) -> SourceLine | None:
    return SourceLine(**asdict(place)) if place else None
