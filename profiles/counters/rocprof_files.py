"""Reads rocprofv3's CSVs, its SQLite database rocpd (from ROCm 7.0 on), and rocprofiler-compute's exports."""

import contextlib
import functools
import re
import sqlite3
import sys
from collections.abc import Iterable
from pathlib import Path

from lowtune.profiles.counters import amd
from lowtune.profiles.counters.csv_table import CUT, SEPARATOR, Table, kernel_name
from lowtune.profiles.counters.dispatch import Dispatch
from lowtune.profiles.counters.number_formats import Numbers, whole_number
from lowtune.profiles.counters.running import Damaged, Foreign

HEADER = re.compile(
    rf'(?P<before>{SEPARATOR})[ "]*Kernel_Name[ "]*({SEPARATOR}|$)|^[ "]*Kernel_Name[ "]*(?P<after>{SEPARATOR})', re.I
)
# rocprofiler-compute's older exports have a column for each counter.
_COUNTER_COLUMN = re.compile(r"(SQC?|TC[CP]|T[AD]|GRBM|SPI|CP[CF])_[A-Z]")
# Those of them that are not averaged.
_COUNT = re.compile(_COUNTER_COLUMN.pattern + r"[A-Z0-9_]*(_sum)?")
_IDENTITY = ("Kernel_Name", "Dispatch_Id", "Agent_Id", "Process_Id", "Start_Timestamp", "End_Timestamp")
MAGIC = b"SQLite format 3\0"
# Columns, with the names that they have in the CSV files.
_VIEWS = {
    "kernels": {"name": "Kernel_Name"},
    "counters_collection": {"kernel_name": "Kernel_Name", "counter_name": "Counter_Name", "value": "Counter_Value"},
}
_OPTIONAL = {
    "dispatch_id": "Dispatch_Id",
    "agent_log_index": "Agent_Id",
    "start": "Start_Timestamp",
    "end": "End_Timestamp",
}
Row = dict[str, str]


class Passes:
    """Gathers rows into one `Dispatch` for each dispatch and pass."""

    def __init__(self, numbers: Numbers, profiler: str = amd.PROFILER) -> None:
        self._numbers, self._profiler = numbers, profiler
        self._found: dict[tuple[str | None, ...], Dispatch] = {}

    @property
    def dispatches(self) -> list[Dispatch]:
        return list(self._found.values())

    def add(self, row: Row, counter_columns: Iterable[str] = ()) -> None:
        """The row has rocprofv3's column names."""
        if (dispatch := self._found.get(key := tuple(map(row.get, _IDENTITY)))) is None:
            dispatch = self._found[key] = self._new_dispatch(row)
        if "Counter_Name" in row:
            self._add_value(dispatch.values, sys.intern(row["Counter_Name"].strip()), row["Counter_Value"])
        for name in filter(row.get, counter_columns):
            self._add_value(dispatch.values, name, row[name])

    def _add_value(self, values: dict[str, float], name: str, text: str) -> None:
        if (value := self._numbers.read(text, name, _is_count(name))) is not None:
            # A counter may have a row for each instance of its block.
            values[name] = values.get(name, 0) + value

    def _new_dispatch(self, row: Row) -> Dispatch:
        # ROCm 6.2 traces kernels without numbering them.
        place = whole_number(row["Dispatch_Id"], "Dispatch_Id") if "Dispatch_Id" in row else None
        gpu = row.get("Agent_Id", "").strip().removeprefix("Agent ")
        dispatch = Dispatch(self._profiler, kernel_name(row["Kernel_Name"]).removesuffix(".kd"), place, gpu)
        if "Start_Timestamp" in row and "End_Timestamp" in row:
            start, end = (whole_number(row[name], name) for name in ("Start_Timestamp", "End_Timestamp"))
            if end < start:
                raise Damaged(f"the dispatch ends before it starts; {CUT}")
            dispatch.times_ns += [end - start] if end > start else []
        return dispatch


@functools.cache
def _is_count(name: str) -> bool:
    return bool(_COUNT.fullmatch(name))


def read_rocprof(table: Table) -> list[Dispatch]:
    # rocprofiler-compute spells it so, and calls the agent GPU_ID.
    is_export = "Dispatch_ID" in table.header or "GPU_ID" in map(str.upper, table.header)
    table.respell(_as_counter, *_IDENTITY, "Counter_Name", "Counter_Value", "GPU_ID")
    columns = {*table.header}
    is_long = {"Counter_Name", "Counter_Value"} <= columns
    wide = [name for name in table.header if _COUNTER_COLUMN.match(name)]
    if "Kernel_Name" not in columns or not (is_long or wide or "End_Timestamp" in columns):
        raise Foreign("its header names neither counters nor times")
    if "Counter_Name" in columns and not is_long:
        raise Damaged(f"its header has no Counter_Value; {CUT}")
    # Some whole files end in a timestamp or a size.
    if table.header[-1] in ("Counter_Value", *wide) and (cell := table.unended_cell) is not None and _may_be_cut(cell):
        raise Damaged(f"its last value has no line break after it, and may lack digits; {CUT}")
    places = [place for place, name in enumerate(table.header) if name in ("Counter_Value", *wide)]
    numbers = Numbers(lambda: table.cells(places), is_grouped=False, is_as_written=table.separator == ",")
    passes = Passes(numbers, "rocprofiler-compute" if is_export else amd.PROFILER)

    def add(cells: list[str]) -> None:
        if not any(cells):
            return
        row = dict(zip(table.header, cells, strict=False))
        if is_export:
            row["Agent_Id"] = row.get("GPU_ID", "")
        passes.add(row, wide)

    table.read(add)
    return passes.dispatches


def _as_counter(column: str) -> str:
    if not _COUNTER_COLUMN.match(column.upper()):
        return column
    return re.sub(r"_(SUM|AVR|MIN|MAX)$", lambda ending: ending[0].lower(), column.upper())


def _may_be_cut(cell: str) -> bool:
    """Only a decimal mark shows that no digit is lost."""
    return "." not in cell and "," not in cell


def read_rocpd(path: Path) -> list[Dispatch]:
    # Python writes these numbers, with a decimal point.
    passes = Passes(Numbers(lambda: ["0.5"], is_grouped=False, is_as_written=True))
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if present.isdisjoint(_VIEWS):
                raise Foreign(f"it is an SQLite database without rocpd's views, {' and '.join(_VIEWS)}")
            for view in filter(present.__contains__, _VIEWS):
                _read_view(database, view, passes)
    except sqlite3.Error as error:
        raise Damaged(f"{error}; the database is cut short or damaged") from None
    return passes.dispatches


def _read_view(database: sqlite3.Connection, view: str, passes: Passes) -> None:
    columns = {name for _, name, *_ in database.execute(f"PRAGMA table_info({view})")}
    if lacking := _VIEWS[view].keys() - columns:
        raise Foreign(f"it is an SQLite database, but its {view} has no column {min(lacking)}")
    names = _VIEWS[view] | {name: alias for name, alias in _OPTIONAL.items() if name in columns}
    for cells in database.execute(f"SELECT {', '.join(f'[{name}]' for name in names)} FROM {view}"):
        # SQLite stores NaN as NULL.
        passes.add(
            {alias: "nan" if cell is None else str(cell) for alias, cell in zip(names.values(), cells, strict=True)}
        )
