"""Reads rocpd, the SQLite database that rocprofv3 writes from ROCm 7.0 on."""

import contextlib
import sqlite3
from pathlib import Path

from lowtune.profiles.counters.dispatch import Dispatch
from lowtune.profiles.counters.errors import Damaged, Foreign
from lowtune.profiles.counters.rocprof_csv import Passes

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


def read_rocpd(path: Path) -> list[Dispatch]:
    passes = Passes()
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
