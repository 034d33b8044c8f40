"""Orders the suspects by what each would cost alone, and says what they leave unexplained."""

import math
from dataclasses import asdict, replace

from lowtune.lowering.explain.findings import Place
from lowtune.profiles.diagnosis import arithmetic, memory, parallelism
from lowtune.profiles.diagnosis.advice import Choices, advice_for
from lowtune.profiles.diagnosis.case import Case, Suspect
from lowtune.profiles.records import AT_LIMIT, NEAR_LIMIT, Diagnosed, SourceLine

MAX_CAUSES = 4
# A suspect is named if it adds this share to the floor, and this share of what the worst one adds.
LEAST_EXCESS, LEAST_PART = 0.12, 0.1
# The suspects explain a measured time if together they add this share of its distance from the floor.
EXPLAINED = 1 / 3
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
                advice=advice_for(each, choices),
            )
            for each in suspects
        ]
        added_us = sum(each.cost_us - case.floor_us for each in suspects)
        if roofline and reached and reached >= NEAR_LIMIT and not found:
            found = [_near_limit("near the limit", roofline.limit, reached, home)]
        elif not found or (time_us and added_us < EXPLAINED * (time_us - case.floor_us)):
            found.insert(0, _not_known(case, bool(found), home))
    if time_us and time_us < HOST_US / 2:
        found.insert(0 if time_us < HOST_US / 4 else len(found), _host_bound(time_us, home))
    return found


def unexamined() -> list[Diagnosed]:
    advice = "`lowtune lower` shows what can be read of it, and `--profile` adds counters."
    return [Diagnosed(cause="not known", evidence="this binary's operations could not be counted", advice=advice)]


def _ranked(case: Case) -> list[Suspect]:
    suspects = [
        _with_stalls(each, case) for rules in (parallelism, memory, arithmetic) for each in rules.suspects(case)
    ]
    suspects.sort(key=lambda each: -each.cost_us)
    # Two rules may find one cause.
    suspects = [each for at, each in enumerate(suspects) if each.cause not in (one.cause for one in suspects[:at])]
    least = max(LEAST_EXCESS * case.floor_us, LEAST_PART * (suspects[0].cost_us - case.floor_us))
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


def _not_known(case: Case, has_others: bool, home: SourceLine | None) -> Diagnosed:
    if case.time_us is None:
        evidence = "nothing in the binary stands out, and it has not been timed"
        advice = "Run `lowtune profile` on the GPU, for its time and counters."
        return Diagnosed(cause="not known", evidence=evidence, source=home, advice=advice)
    evidence = (
        "the other causes explain little of its time" if has_others else "nothing in the binary explains its time"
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
