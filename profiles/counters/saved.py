"""Counters from the files that a profiler saved."""

from collections.abc import Sequence
from pathlib import Path

from lowtune.lowering.errors import InputError
from lowtune.profiles.counters import amd, ncu_csv, nvidia, rocprof_files
from lowtune.profiles.counters.csv_table import Table, open_text
from lowtune.profiles.counters.dispatch import Dispatch, merge_passes
from lowtune.profiles.counters.running import Damaged, Foreign, NoDispatch
from lowtune.profiles.records import Counters

MAX_MEBIBYTES = 256
FORMATS = "`ncu --csv`, rocprofv3's counter and kernel-trace CSVs and its database, and rocprofiler-compute's CSV"


def read_counters(paths: Sequence[Path]) -> list[Counters]:
    """Each dispatch in these files and folders, which hold the passes of one run."""
    dispatches: list[Dispatch] = []
    for path in paths:
        dispatches += _read_folder(path) if path.is_dir() else _read_or_refuse(path)
    dispatches, found = merge_passes(dispatches)[::-1], []
    # Each is freed as it is translated, which halves the memory for a large file.
    while dispatches:
        found.append((nvidia if dispatches[-1].profiler == nvidia.PROFILER else amd).translate(dispatches.pop()))
    return found


def read_file(path: Path) -> list[Dispatch]:
    """Raises `Damaged` or `OSError`."""
    size = path.stat().st_size
    if not path.is_file():
        raise Damaged("it is not a regular file")
    if size > MAX_MEBIBYTES * 2**20:
        raise Damaged(f"it is larger than the limit of {MAX_MEBIBYTES} MiB; profile fewer kernels")
    if not size:
        raise Damaged("it is empty")
    with path.open("rb") as file:
        is_database = file.read(len(rocprof_files.MAGIC)) == rocprof_files.MAGIC
    if not (dispatches := rocprof_files.read_rocpd(path) if is_database else _read_csv(path)):
        raise NoDispatch("it holds no dispatch; it is cut short, or no kernel was profiled")
    return dispatches


def _read_csv(path: Path) -> list[Dispatch]:
    cause: Damaged = Foreign("it has no profiler's header")
    with open_text(path) as file:
        # The program's own output may come first.
        for start, line in enumerate(file):
            if header := ncu_csv.HEADER.search(line):
                return ncu_csv.read_ncu(Table(path, start, line, header["before"] or header["after"]))
            if header := rocprof_files.HEADER.search(line):
                return rocprof_files.read_rocprof(Table(path, start, line, header["before"] or header["after"]))
            if line.startswith(("==ERROR==", "==WARNING== No kernels")) and isinstance(cause, Foreign):
                cause = Damaged(f"ncu wrote no table, only {line.strip()[:300]!r}")
            elif "\0" in line and isinstance(cause, Foreign):
                cause = Foreign("it is not UTF-8 text (`ncu --import FILE --csv --page raw` converts a report)")
    raise cause


def _read_or_refuse(path: Path, may_be_foreign: bool = False) -> list[Dispatch]:
    try:
        return read_file(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Foreign as error:
        if may_be_foreign:
            return []
        raise InputError(f"cannot read {path}: {error}. lowtune reads {FORMATS}") from None
    except Damaged as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_folder(folder: Path) -> list[Dispatch]:
    # macOS leaves a `._NAME` beside each file that it copies, and Jupyter keeps old copies in a hidden folder.
    shown = (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))
    files = sorted(path for path in shown if path.suffix.lower() in (".csv", ".db") and path.is_file())
    dispatches: list[Dispatch] = []
    for path in files:
        # Profilers leave other tables there too. One that is named as a pass must not be lost in silence.
        is_pass = path.stem.endswith(("counter_collection", "kernel_trace", "pmc_perf", "_results"))
        dispatches += _read_or_refuse(path, may_be_foreign=not is_pass)
    if not dispatches:
        raise InputError(f"{folder} holds no profiler's output (*.csv, *.db). lowtune reads {FORMATS}")
    return dispatches
