"""`lowtune report`, and the files that a finished run leaves for people."""

import errno
from pathlib import Path

from lowtune.files import write_atomically
from lowtune.lowering.errors import InputError
from lowtune.reports import html
from lowtune.reports.run import Run
from lowtune.reports.trial_table import as_csv
from lowtune.runs import find_run, read_run

REPORT = "report.html"
DOCTYPE = b"<!doctype html"


def write_report(run: Run, out: Path) -> Path:
    """Writes report.html and trials.csv in the folder `out`, and gives the former's path."""
    _write(run, out / REPORT)
    return out / REPORT


def report(given: Path, other: Path | None, out: Path | None) -> None:
    files = [find_run(path) for path in (given, other) if path]
    runs = [read_run(file) for file in files]
    page = out or (given if given.is_dir() else given.parent) / ("comparison.html" if other else REPORT)
    try:
        _check_place(page, files)
        page.parent.mkdir(parents=True, exist_ok=True)
        if other:
            write_atomically(page, html.render_comparison(runs[0], runs[1], (str(given), str(other))))
        else:
            _write(runs[0], page)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise InputError(f"cannot write {page}: {error.strerror}; choose another place with --out") from None
    print(f"Report: {page}")


def _check_place(page: Path, runs: list[Path]) -> None:
    """Only a page may be replaced."""
    if not page.exists():
        return
    if not page.is_file():
        what = "no file"
    elif any(map(page.samefile, runs)):
        what = "the run itself"
    elif page.suffix.lower() in (".html", ".htm") or _is_empty_or_html(page):
        return
    else:
        what = "another kind of file"
    raise InputError(f"{page} is {what}; give --out a name for the HTML")


def _is_empty_or_html(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(DOCTYPE)).lower() in (b"", DOCTYPE)


def _write(run: Run, page: Path) -> None:
    write_atomically(page, html.render(run))
    # Reports under other names may share a folder.
    write_atomically(page.with_name("trials.csv" if page.name == REPORT else f"{page.stem}.trials.csv"), as_csv(run))
