"""The suspect among the instructions that compute."""

from collections.abc import Iterator

from lowtune.profiles.diagnosis.case import Case, Suspect

# A unit's instructions in a cycle: of all kinds together, and of two kinds that have fewer lanes.
ALL_RATE, INTEGER_RATE, SPECIAL_RATE = 3.2, 2, 0.5


def suspects(case: Case) -> Iterator[Suspect]:
    executed, places = case.activity.executed, case.activity.places
    kinds = ("integer", "float", "special", "conversion", "other")
    rates = {kinds: ALL_RATE, ("integer",): INTEGER_RATE, ("special",): SPECIAL_RATE}
    busy_us = max(case.issue_us(*each) / rate for each, rate in rates.items())
    # Libdevice's functions are mostly float arithmetic.
    on_floats = executed["float"] + executed["conversion"] + executed["special"] * ALL_RATE / SPECIAL_RATE
    if executed["integer"] * ALL_RATE / INTEGER_RATE > on_floats:
        cause, role, shown = "integer arithmetic", "division" if "division" in places else "integer", ["integer"]
    elif "special" in places and executed["special"]:
        role = "precise" if places.get("precise") == places["special"] else "special"
        cause, shown = "special functions", ["special", "float"]
    else:
        cause, role, shown = "float arithmetic", "float", ["float", "conversion"]
    total = sum(executed.values())
    names = {"special": "special functions", "conversion": "type conversions"}
    parts = [
        f"{executed[kind] / total:.0%} {names.get(kind, f'{kind} arithmetic')}" for kind in shown if executed[kind]
    ]
    moved = sum(each.elements for each in case.activity.traffic) / case.warps / case.activity.target.warp_size
    evidence = f"a thread runs about {total:,.0f} instructions"
    evidence += f", {total / moved:,.0f} for each element that it loads or stores" if moved and total > moved else ""
    # Vector arithmetic may itself be what sets the floor.
    is_counted = case.compute_us > case.memory_us and not executed["matrix"]
    cost_us = busy_us if is_counted else case.beside_floor(busy_us)
    yield Suspect(cause, cost_us, f"{evidence}: {' and '.join(parts) or 'mostly moves'}", places.get(role), role)
