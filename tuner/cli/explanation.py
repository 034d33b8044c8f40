"""The text that `lowtune lower` prints."""

from collections.abc import Iterator
from pathlib import Path

from lowtune.launch.settings import Settings, show
from lowtune.lowering.explain.explanation import Explanation
from lowtune.lowering.explain.findings import Finding, Place
from lowtune.lowering.targets import Target


def explanation_text(kernel: str, target: Target, config: Settings, now: Explanation, stock: Explanation | None) -> str:
    """`stock` is None where nothing was changed."""
    lines = [f"{kernel} on {target.arch}: {show(config) or 'as shipped'}", f"  {_place(now.source)}"]
    figures, before = _figures(now), _figures(stock or now)
    width = max(map(len, figures))
    for name, value in figures.items():
        if value != "0" or before[name] != "0":
            lines.append(f"    {name:<{width}}  {value}" + (f"  (stock: {before[name]})" * (value != before[name])))
    lines += _by_line([("", finding) for finding in now.findings])
    if stock and now.resources.digest == stock.resources.digest:
        lines.append("  The instructions are the same as stock Triton's.")
    elif stock:
        changed = [("- ", each) for each in stock.findings_not_in(now)]
        changed += [("+ ", each) for each in now.findings_not_in(stock)]
        lines += ["Difference from stock:", *_by_line(changed)] if changed else []
    if not now.resources.programs_per_unit:
        lines.append(f"  It cannot run: it needs more {now.resources.limited_by} than {target.arch} has.")
    return "\n".join(lines)


def _figures(explanation: Explanation) -> dict[str, str]:
    resources = explanation.resources
    return {
        "registers": f"{resources.registers}",
        "spilled": f"{resources.spill_bytes} bytes",
        "shared memory": f"{resources.shared_bytes} bytes",
        "scratch memory": f"{explanation.scratch_bytes} bytes",
        "occupancy": f"{resources.occupancy:.0%}, limited by {resources.limited_by}",
        **{f"{kind} instructions".replace("_", " "): str(n) for kind, n in resources.instructions.items()},
    }


def _by_line(marked: list[tuple[str, Finding]]) -> Iterator[str]:
    places = dict.fromkeys(finding.source for _, finding in marked)
    for place in sorted(places, key=lambda place: (place.file, place.line) if place else ("", 0)):
        yield f"  {_place(place)}"
        yield from (f"    {mark}{finding}" for mark, finding in marked if finding.source == place)


def _place(place: Place | None) -> str:
    return f"{Path(place.file).name}:{place.line}  {place.text}" if place else "(no line of source)"
