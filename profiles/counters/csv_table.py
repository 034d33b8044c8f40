"""The table in a profiler's CSV file. It is read a row at a time, since such files are large."""

import csv
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from lowtune.profiles.counters.number_formats import CURE
from lowtune.profiles.counters.running import Damaged

SEPARATOR = r"[,;\t|]"
CUT = "the file is cut short or damaged"
# More than any last cell that is a number.
_TAIL_BYTES = 256


def open_text(path: Path) -> TextIO:
    """The profiled program may have printed any bytes around the table."""
    return path.open(encoding="utf-8-sig", errors="replace")


def kernel_name(cell: str) -> str:
    if "\N{REPLACEMENT CHARACTER}" in cell:
        raise Damaged(f"the kernel's name {cell[:40]!r} is not UTF-8; save the file as UTF-8")
    if not (name := " ".join(cell.split())):
        raise Damaged(f"the kernel has no name; {CUT}")
    return name


class Table:
    def __init__(self, path: Path, start: int, header_line: str, separator: str) -> None:
        """`start` lines come before the header."""
        self._path, self._start, self.separator = path, start, separator
        self.is_quoted = f'"{separator}"' in header_line
        # Whether a line begins a row. The others are passed over.
        self.is_row: Callable[[str], bool] = lambda line: separator in line or not line.endswith("\n")
        try:
            self.header = [name.strip() for name in next(self._split(iter([header_line])))]
        except csv.Error as error:
            raise Damaged(f"line {start + 1}: {error}; {CUT}") from None
        while not self.header[-1]:
            self.header.pop()

    def respell(self, otherwise: Callable[[str], str], *names: str) -> None:
        """Reads the header in any letter case."""
        known = {name.lower(): name for name in names}
        self.header = [known.get(name.lower()) or otherwise(name) for name in self.header]

    def read(self, add: Callable[[list[str]], None], least: int | None = None) -> None:
        """Gives each row to `add`, and its line to what that raises. A row may end after `least` cells."""
        width = len(self.header)
        for line, cells in self._rows():
            try:
                if len(cells) < (least or width):
                    if _is_blank(cells):
                        continue
                    raise Damaged(f"it has {len(cells)} of the header's {width} columns; {CUT}")
                if len(cells) > width and not _is_blank(cells[width:]):
                    raise Damaged(f"it has more than the header's {width} columns, as with a decimal comma; {CURE}")
                if cells[0] == self.header[0] and cells[1:2] == self.header[1:2]:
                    raise Damaged("the header comes again; keep each profiler run in a file of its own")
                add(cells)
            except Damaged as error:
                raise Damaged(f"line {line}: {error}") from None

    def cells(self, places: Sequence[int]) -> Iterator[str]:
        """Those of these columns, from the first row on."""
        return (cells[place] for _, cells in self._rows() for place in places if place < len(cells))

    @property
    def unended_cell(self) -> str | None:
        """The last cell, if no line break follows it."""
        with self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = file.read().decode("utf-8", "replace")
        return None if tail.endswith(("\n", "\r")) else tail.rpartition(self.separator)[2]

    def _split(self, lines: Iterator[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self._path) as file:
            lines = enumerate(itertools.islice(file, self._start + 1, None), self._start + 2)
            # A quoted cell may go on in the next lines, which the reader then takes from the same source.
            more = (line for _, line in lines)
            for number, line in lines:
                if self.is_row(line):
                    try:
                        yield number, next(self._split(itertools.chain([line], more)))
                    except csv.Error as error:
                        raise Damaged(f"line {number}: {error}; {CUT}") from None


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()
