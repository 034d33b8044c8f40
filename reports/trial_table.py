"""All the trials of a run as one table: as CSV, as a DataFrame, and for the page."""

import csv
import io
from typing import TYPE_CHECKING

from lowtune.profiles.records import Plain
from lowtune.profiles.rejections import rejections
from lowtune.profiles.runs import LaunchResult, Rejection, Run

if TYPE_CHECKING:
    import pandas

OF_LAUNCH = ("kernel", "target", "gpu", "evidence", "objective")
OF_TRIAL = ("seconds", "status", "cost", "time", "registers", "spill_bytes", "shared_bytes", "occupancy", "message")
FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(run: Run) -> str:
    columns, rows = _table(run)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def as_frame(run: Run) -> "pandas.DataFrame":
    # Slow to import, and tuning has no use for it.
    import pandas

    columns, rows = _table(run)
    figures = ("seconds", "cost", "time", "occupancy")
    counts = ("launch", "trial", "registers", "spill_bytes", "shared_bytes")
    types = dict.fromkeys(figures, "float64") | dict.fromkeys(counts, "Int64")
    return pandas.DataFrame(rows, columns=columns).astype(types)


def page_rows(result: LaunchResult) -> list[list[object]]:
    """In the order of the columns in templates/trials.html.j2, and then the message."""
    return [
        [
            trial.number,
            [f"{name}={value}" for name, value in trial.changes.items()],
            trial.cost and round(trial.cost, 5),
            *([trial.time and round(trial.time, 5)] if result.objective == "energy" else []),
            trial.seconds,
            trial.registers,
            trial.spill_bytes,
            trial.shared_bytes,
            trial.occupancy,
            ": ".join([trial.status, *([trial.finding.cause] if trial.finding else [])]).replace("_", " "),
            trial.message,
        ]
        for trial in result.history
    ]


def failures(result: LaunchResult) -> list[Rejection]:
    """From the trials where there are any, since a stored run may have grouped them less finely."""
    return rejections(result.history) or result.rejections


def _table(run: Run) -> tuple[list[str], list[dict[str, Plain]]]:
    rows = [
        {
            "launch": number,
            **{name: getattr(launch, name) for name in OF_LAUNCH},
            "trial": trial.number,
            **{name: getattr(trial, name) for name in OF_TRIAL},
            "cause": trial.finding.cause if trial.finding else None,
            # With a prefix, since a constexpr may be called `cost`.
            **{f"changes.{name}": value for name, value in trial.changes.items()},
        }
        for number, launch in enumerate(run.launches)
        for trial in launch.history
    ]
    changed = sorted({name for launch in run.launches for trial in launch.history for name in trial.changes})
    return ["launch", *OF_LAUNCH, "trial", *OF_TRIAL, "cause", *(f"changes.{name}" for name in changed)], rows


def _inert(value: Plain) -> Plain:
    """A spreadsheet runs text that starts like a formula, unless a quote goes before it."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS) else value
