"""The tables that `lowtune profile` prints. With --from it imports neither torch nor Triton."""

import fnmatch
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path

from lowtune.files import unknown
from lowtune.lowering.errors import InputError
from lowtune.profiles.counters import nvidia
from lowtune.profiles.counters.saved import read_counters
from lowtune.profiles.counters.table import NOT_KNOWN, rows
from lowtune.profiles.records import Counters, Roofline, Telemetry
from lowtune.progress import warn

# rocprofiler-compute collects about 2,000.
MAX_OTHER_COUNTERS = 12


def counter_rows(counters: Counters, with_other: bool = False) -> dict[str, str]:
    shown = rows(counters)
    if with_other:
        shown |= {name: f"{value:,.15g}" for name, value in islice(counters.other.items(), MAX_OTHER_COUNTERS)}
        if (hidden := len(counters.other) - MAX_OTHER_COUNTERS) > 0:
            shown["more counters"] = f"{hidden:,} (--json lists them)"
    return shown


def work_line(roofline: Roofline) -> str:
    work = roofline.work
    operations = "".join(f", {count:.3g} {unit} operations" for unit, count in work.operations.items())
    source = "the IR" if work.basis == "IR" else "counters"
    return f"work, from {source}: {work.bytes_read:,} bytes read, {work.bytes_written:,} written{operations}"


def gpu_line(telemetry: Telemetry) -> str:
    readings = {"MHz": telemetry.clock_mhz, "W": telemetry.power_watts, "C": telemetry.temperature_c}
    known = ", ".join(f"{value:,.0f} {unit}" for unit, value in readings.items() if value is not None)
    return known and f"the GPU, while timed: {known}"


def print_columns(columns: dict[str, dict[str, str]]) -> None:
    """Each column is a heading, and values by their labels. A row with no known value is left out."""
    lines = [["", *columns]] if any(columns) else []
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        cells = [column.get(label, NOT_KNOWN) for column in columns.values()]
        if {*cells} != {NOT_KNOWN}:
            # A list takes a line for each member, so that two columns fit a terminal.
            lines += map(list, zip_longest([label], *(cell.split(", ") for cell in cells), fillvalue=""))
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        print("  " + "  ".join(map(str.ljust, cells, widths)).rstrip())


def show_saved(paths: Sequence[Path], patterns: Sequence[str], as_json: bool) -> None:
    found = read_counters(paths)
    chosen = [each for each in found if not patterns or _matches(each.kernel, patterns)]
    if not chosen:
        raise InputError(unknown("kernel", ", ".join(patterns), dict.fromkeys(_bare(each.kernel) for each in found)))
    if any(map(nvidia.lacks_cached_stores, chosen)):
        warn(f"bytes written leave out what the L2 cache still held; collect {nvidia.STORED[0]} too, with --page raw")
    if as_json:
        # One at a time: as one text, a large file's would take ten times the file's size in memory.
        for position, each in enumerate(chosen):
            print("," if position else "[", each.model_dump_json(indent=1), sep="\n", end="")
        print("\n]")
        return
    for each in chosen:
        place = "" if each.dispatch is None else f", dispatch {each.dispatch}"
        print(f"{each.kernel}{place} ({each.profiler})")
        print_columns({"": counter_rows(each, with_other=True)})


def _matches(kernel: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in (kernel, _bare(kernel)) for pattern in patterns)


def _bare(kernel: str) -> str:
    """A C++ kernel's name without its types."""
    return kernel.removeprefix("void ").partition("(")[0].partition("<")[0]
