"""Reads `ncu --csv`: the raw page, with a column for each metric, and the details page, with a row for each."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lowtune.profiles.counters import nvidia
from lowtune.profiles.counters.csv_table import CUT, SEPARATOR, Table, kernel_name
from lowtune.profiles.counters.dispatch import Dispatch
from lowtune.profiles.counters.number_formats import CURE, NoNumber, Numbers, whole_number
from lowtune.profiles.counters.running import Damaged

HEADER = re.compile(
    rf'(?P<before>{SEPARATOR})[ "]*Process ID[ "]*({SEPARATOR}|$)|^[ "]*Process ID[ "]*(?P<after>{SEPARATOR})', re.I
)
# ncu's prefixes are decimal. Times become nanoseconds, which is its base unit.
_BYTES = {f"{prefix}byte": 1e3**power for power, prefix in enumerate(("", "K", "M", "G", "T"))}
_TIMES = {prefix + unit: 1e3**power for power, prefix in enumerate(("n", "u", "m", "")) for unit in ("s", "second")}
_PLAIN = dict.fromkeys(("", "%", "cycle", "inst", "sector", "warp"), 1.0)
_UNITS = {nvidia.TIME: _TIMES, **dict.fromkeys((*nvidia.READ, *nvidia.WRITTEN), _BYTES)}
_DETAILS = ("Metric Name", "Metric Value")
_IDENTITY = ("ID", "Process ID", "Kernel Name")


class _Metric(NamedTuple):
    name: str
    unit: str
    # Its name among a dispatch's values.
    key: str
    is_known: bool
    # None for a unit that does not suit it.
    scale: float | None
    is_count: bool


def read_ncu(table: Table) -> list[Dispatch]:
    table.respell(lambda name: name.lower() if "__" in name else name, *_IDENTITY, *_DETAILS, "Metric Unit", "CC")
    # The program's last output may have had no line break.
    if table.is_quoted and table.header[0].endswith('"ID"'):
        table.header[0] = "ID"
    for name in (name for name in _IDENTITY if name not in table.header):
        raise Damaged(f"its header has no {name}; {CUT}")
    is_details = {*_DETAILS} <= {*table.header}
    # On the details page, only a rule's row has the later columns.
    least = 1 + max(map(table.header.index, (*_IDENTITY, *_DETAILS))) if is_details else len(table.header)
    if not (is_details or any("__" in name for name in table.header)):
        raise Damaged("its header names no metric, such as gpu__time_duration.sum, and has no Metric Value")
    table.is_row = _row_test(table, least)
    reader = _Details(table) if is_details else _Raw(table)
    table.read(reader.add_row, least)
    return list(reader.dispatches.values())


def _row_test(table: Table, least: int) -> Callable[[str], bool]:
    """ncu's messages, the program's output, and the prose of `--print-details all` may come between and after rows."""
    separator = re.escape(table.separator)
    cell = rf'(?: *"[^"]*"|[^"{separator}]*){separator}'
    identifier = rf' *(?:"[\d., ]*"|[\d.]*(?:,0)?) *(?:{separator}|$)'
    start = re.compile("".join(f"(?=(?:{cell}){{{table.header.index(name)}}}{identifier})" for name in _IDENTITY[:2]))
    stump = re.compile(rf'"\d*"?({separator}.*)?' if table.is_quoted else rf"\d+{separator}.*")
    joint = f'"{table.separator}"' if table.is_quoted else table.separator
    last = table.header[-1]
    ends_in_value = last == "Metric Value" or ("__" in last and _metric(last, ""))
    # Without quotes, only a line break shows that a whole number has all its digits.
    open_end = re.compile(rf".*{separator}\d*" if ends_in_value else rf'.*"{separator}')

    def is_row(line: str) -> bool:
        if not line.endswith("\n") and stump.fullmatch(line):
            return True
        if start.match(line) and ('"' in line or not table.is_quoted):
            return True
        # A row that is damaged at its start must not be lost in silence. A spreadsheet pads other lines.
        return line.rstrip().rstrip(f'"{table.separator}').count(joint) >= least - 1

    def is_whole_row(line: str) -> bool:
        if (is_one := is_row(line)) and not line.endswith("\n") and open_end.fullmatch(line):
            raise Damaged(f"its last line ends in a comma or may lack digits, and has no line break; {CUT}")
        return is_one

    return is_whole_row


@functools.lru_cache(maxsize=2**14)
def _metric(name: str, unit: str) -> _Metric | None:
    """None for one that nothing shows, as most of the raw page's columns are."""
    # With `--print-metric-name label-name`, the name follows the label.
    name, unit = re.sub(r".* \((\S+__\S+)\)$", r"\1", name.strip()), unit.strip()
    if (name := nvidia.LABELS.get(name, name)) in nvidia.KNOWN:
        scale = _UNITS.get(name, _BYTES | _PLAIN).get(unit)
        return _Metric(name, unit, name, True, scale, scale == 1 and name.endswith((".sum", "_size")))
    key = f"{name} ({unit})" if unit else name
    return _Metric(name, unit, key, False, 1, False) if name and nvidia.is_other(key) else None


class _Page:
    def __init__(self, table: Table, places: list[int]) -> None:
        """`places` are the columns of values."""
        self.dispatches: dict[tuple[str, str], Dispatch] = {}
        self._table, self._places = table, places
        self._id, self._process, self._kernel = map(table.header.index, _IDENTITY)
        self._numbers = Numbers(self._number_cells, is_grouped=True, is_as_written=table.separator == ",")

    def _number_cells(self) -> Iterator[str]:
        yield from self._table.cells(self._places)
        # `9,0` shows a decimal comma, but `9.0` may be a version in any locale.
        versions = self._table.cells([place for place, name in enumerate(self._table.header) if name == "CC"])
        yield from (cell for cell in versions if "," in cell)

    def _values_of(self, cells: list[str]) -> dict[str, float]:
        if (key := (cells[self._id], cells[self._process])) not in self.dispatches:
            kernel = kernel_name(cells[self._kernel])
            self.dispatches[key] = Dispatch(nvidia.PROFILER, kernel, whole_number(key[0], "ID"))
        return self.dispatches[key].values

    def _add(self, values: dict[str, float], metric: _Metric, text: str) -> None:
        try:
            value = self._numbers.read(text, metric.name, metric.is_count) if text else None
        except NoNumber:
            # Many metrics are words.
            if metric.is_known:
                raise
            return
        if value is not None:
            if metric.scale is None:
                raise Damaged(f"{metric.name} has the unknown unit {metric.unit[:40]!r}")
            values.setdefault(metric.key, value if metric.scale == 1 else value * metric.scale)


class _Details(_Page):
    def __init__(self, table: Table) -> None:
        self._name, self._value = map(table.header.index, _DETAILS)
        self._unit = table.header.index("Metric Unit") if "Metric Unit" in table.header else len(table.header)
        self._is_rule_next = table.header[self._value + 1 : self._value + 2] == ["Rule Name"]
        super().__init__(table, [self._value])

    def add_row(self, cells: list[str]) -> None:
        if not (cells[self._id] or cells[self._name]):
            return
        if self._is_rule_next and len(cells) > self._value + 1 and cells[self._value + 1][:1].isdigit():
            raise Damaged(f"its value is split by a decimal comma or a thousands separator with no quotes; {CURE}")
        values = self._values_of(cells)
        if metric := _metric(cells[self._name], cells[self._unit] if self._unit < len(cells) else ""):
            self._add(values, metric, cells[self._value])


class _Raw(_Page):
    def __init__(self, table: Table) -> None:
        super().__init__(table, [place for place, name in enumerate(table.header) if "__" in name])
        self._metrics: list[tuple[int, _Metric]] | None = None

    def add_row(self, cells: list[str]) -> None:
        if not cells[self._id].strip():
            self._take_units(cells)
            return
        if self._metrics is None:
            raise Damaged("the row of units, which follows the header, is missing")
        if not self.dispatches:
            self._check_format(cells)
        values = self._values_of(cells)
        for place, metric in self._metrics:
            self._add(values, metric, cells[place])

    def _take_units(self, cells: list[str]) -> None:
        if cells[self._kernel].strip():
            raise Damaged(f"it has a kernel but no ID; {CUT}")
        # A spreadsheet's empty row looks like the units of metrics that have none.
        if self._metrics is None or any(cells[place].strip() for place in self._places):
            found = ((place, _metric(self._table.header[place], cells[place])) for place in self._places)
            self._metrics = [(place, metric) for place, metric in found if metric]

    def _check_format(self, cells: list[str]) -> None:
        """A spreadsheet may misread `20,000` and save `20`. The GPU's attributes show it, as `5,12` for `5,120`."""
        for name, cell in zip(self._table.header, cells, strict=False):
            if name.startswith("device__attribute"):
                self._add({}, _Metric(name, "", name, False, 1, True), cell)
