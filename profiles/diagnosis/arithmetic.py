"""The suspect among the instructions that compute."""

from collections.abc import Iterator

from lowtune.lowering.explain.activity import Activity
from lowtune.profiles.diagnosis.case import Case, Suspect

# A unit's instructions in a cycle: of all kinds together, and of two kinds that have fewer lanes.
ALL_RATE, INTEGER_RATE, SPECIAL_RATE = 3.2, 2, 0.5
# A division or one of libdevice's functions takes at least about this many float instructions.
PRECISE_COST = 8
_NAMES = {"special": "special functions", "conversion": "type conversions"}


def suspects(case: Case) -> Iterator[Suspect]:
    activity, executed = case.activity, case.activity.executed
    kinds = ("integer", "float", "special", "conversion", "other")
    special_us = case.issue_us("special") / SPECIAL_RATE
    busy_us = max(case.issue_us(*kinds) / ALL_RATE, case.issue_us("integer") / INTEGER_RATE, special_us)
    cause, role, shown = _blamed(activity, is_special_busiest=0 < special_us == busy_us)
    total = sum(executed.values())
    shares = {_NAMES.get(kind, f"{kind} arithmetic"): round(100 * executed[kind] / total) for kind in shown}
    parts = " and ".join(f"{share}% {name}" for name, share in shares.items() if share)
    moved = sum(each.elements for each in activity.traffic) / case.warps / activity.target.warp_size
    evidence = f"a thread runs about {total:,.0f} instructions"
    evidence += f", {total / moved:,.0f} for each element that it loads or stores" if moved and total > moved else ""
    # Vector arithmetic may itself be what sets the floor.
    is_counted = case.compute_us > case.memory_us and not executed["matrix"]
    cost_us = busy_us if is_counted else case.beside_floor(busy_us)
    evidence += f": {parts or 'mostly moves'}"
    yield Suspect(cause, cost_us, evidence, activity.places.get(role), role, activity.basis)


def _blamed(activity: Activity, is_special_busiest: bool) -> tuple[str, str, list[str]]:
    """The cause, the role of its line, and the kinds of instruction to show."""
    executed, places, computed = activity.executed, activity.places, activity.computed
    floats = executed["float"] + executed["conversion"]
    # Libdevice's functions are mostly float arithmetic.
    is_precise = PRECISE_COST * computed.get("precise", 0) > computed.get("float", 0)
    if "special" in places and is_special_busiest:
        return "special functions", "precise" if is_precise else "special", ["special"]
    if executed["integer"] > floats + executed["special"]:
        return "integer arithmetic", "division" if "division" in places else "integer", ["integer"]
    if is_precise:
        return "special functions", "precise", ["special", "float"]
    return "float arithmetic", "float", ["float", "conversion"]
