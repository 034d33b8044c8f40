"""Sets two binaries side by side: their tables, and the layouts and banks that are worth a picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowtune.profiles.anatomy import Anatomy, BankPicture, LayoutPicture
from lowtune.profiles.counters import table
from lowtune.profiles.records import Roofline, Telemetry
from lowtune.profiles.runs import LaunchResult, Side, Worth
from lowtune.reports.quantities import MISSING, duration, energy, plain, prefixed, typeset

Picture = LayoutPicture | BankPicture


@dataclass(frozen=True)
class Row:
    name: str
    left: str
    right: str
    change: str = ""

    @property
    def differs(self) -> bool:
        return self.left != self.right and MISSING not in (self.left, self.right)


def paired(left: Mapping[str, object], right: Mapping[str, object]) -> list[Row]:
    return [
        Row(name, plain(left.get(name)), plain(right.get(name)), _change(left.get(name), right.get(name)))
        for name in {**left, **right}
    ]


def settings_by_worth(result: LaunchResult) -> list[Worth]:
    """Every changed setting, weighed or not, and last the dropped ones."""
    known = {
        name: Worth(setting=name, value=value, shipped=result.shipped.get(name))
        for name, value in result.changes.items()
    }
    known |= {each.setting: each for each in result.worth}
    return sorted(known.values(), key=lambda each: (each.is_dropped, -(each.factor or math.inf)))


def facts(left: Side, right: Side) -> list[Row]:
    """A count that is zero in both says nothing."""
    rows = paired(*(side.anatomy.facts if side.anatomy else {} for side in (left, right)))
    return [row for row in rows if not {row.left, row.right} <= {"0", MISSING} or "Spilled" in row.name]


def counters(left: Side, right: Side) -> list[Row]:
    tables = (table.rows(side.counters) if side.counters else {} for side in (left, right))
    return paired(
        *({name: _stacked(text) for name, text in each.items() if text != table.NOT_KNOWN} for each in tables)
    )


def costs(result: LaunchResult) -> list[Row]:
    before, after = result.stock.joules, result.tuned.joules
    time = Row(
        "Time", duration(result.baseline_us), duration(result.best_us), _change(result.baseline_us, result.best_us)
    )
    return [time, Row("Energy", energy(before), energy(after), _change(before, after))] if before or after else []


def telemetry(card: Telemetry | None) -> dict[str, str]:
    if card is None:
        return {}

    def reading(value: float | None, unit: str, most: float | None = None) -> str:
        return "" if value is None else f"{value:,.0f}{f' of {most:,.0f}' if most else ''} {unit}".strip()

    readings = {
        "Clock": reading(card.clock_mhz, "MHz", card.max_clock_mhz),
        "Memory clock": reading(card.memory_clock_mhz, "MHz"),
        "Power": reading(card.power_watts, "W", card.power_limit_watts),
        "Temperature": reading(card.temperature_c, "°C"),
        "Throttled by": ", ".join(card.throttling),
        "Other processes": reading(card.other_processes, ""),
    }
    return {name: text for name, text in readings.items() if text}


def work(roofline: Roofline) -> dict[str, str]:
    counted, at_least = roofline.work, "" if roofline.work.is_complete else "at least "
    amounts = {"Read": prefixed(counted.bytes_read, "B"), "Written": prefixed(counted.bytes_written, "B")}
    amounts |= {kind: prefixed(count, "OP") for kind, count in counted.operations.items()}
    ceilings = {"Memory ceiling": prefixed(roofline.bandwidth, "B/s")}
    ceilings |= {"Compute ceiling": prefixed(roofline.compute, "OP/s")} if roofline.compute else {}
    return {name: at_least + text for name, text in amounts.items()} | ceilings


def _stacked(listed: str) -> str:
    return typeset(listed).replace(", ", "\n")


def _change(left: object, right: object) -> str:
    if not isinstance(left, int | float) or not isinstance(right, int | float) or not left or left == right:
        return ""
    change = right / left - 1
    return f"{change:+.{1 if abs(change) < 0.1 else 0}%}".replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class Pair:
    title: str
    stock: Picture | None
    tuned: Picture | None


def changed_layouts(stock: Anatomy, tuned: Anatomy) -> list[Pair]:
    return _changed(stock.layouts, tuned.layouts)


def changed_banks(stock: Anatomy, tuned: Anatomy) -> list[Pair]:
    return _changed(stock.banks, tuned.banks)


def grids(picture: Picture) -> dict[str, list[list[int]]]:
    return picture.model_dump(include={"warps", "lanes", "banks"})


def _changed(stock: Sequence[Picture], tuned: Sequence[Picture]) -> list[Pair]:
    before, after = (
        {picture.title: picture for picture in each if math.prod(picture.shape) > 1} for each in (stock, tuned)
    )
    pairs = [Pair(title, before.get(title), after.get(title)) for title in before | after]
    changed = [pair for pair in pairs if not (pair.stock and pair.tuned) or grids(pair.stock) != grids(pair.tuned)]
    return sorted(changed, key=lambda pair: not (pair.stock and pair.tuned))
