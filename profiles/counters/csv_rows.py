"""The table in a profiler's CSV file."""

import csv
from collections.abc import Callable, Sequence

from lowtune.profiles.counters.errors import Damaged

Row = dict[str, str]
CUT = "the file is cut short or damaged"


class Table:
    """From a header's line on. Blank lines and ncu's own messages are left out."""

    def __init__(self, lines: Sequence[str], start: int) -> None:
        self._last_line, self._start = lines[-1], start
        self._reader = csv.reader(("" if line.startswith("==") else line for line in lines[start:]), strict=True)
        self.header = self._next() or []

    def read(
        self,
        add: Callable[[Row], None],
        needed: Sequence[str] = (),
        is_aside: Callable[[list[str]], bool] = lambda cells: False,
    ) -> None:
        """Gives each row to `add`. A row may end after the `needed` columns, if any are named."""
        least = 1 + max(map(self.header.index, needed)) if needed else len(self.header)
        for cells in filter(None, iter(self._next, None)):
            if len(cells) < least and is_aside(cells) and self.unended_cell is None:
                continue
            try:
                if not least <= len(cells) <= len(self.header):
                    raise Damaged(f"it has {len(cells)} of the header's {len(self.header)} columns; {CUT}")
                add(dict(zip(self.header, cells, strict=False)))
            except Damaged as error:
                raise self._at_line(str(error)) from None

    @property
    def unended_cell(self) -> str | None:
        """The last cell, if no line break follows it."""
        return None if self._last_line.endswith("\n") else self._last_line.rpartition(",")[2]

    def _next(self) -> list[str] | None:
        try:
            return next(self._reader, None)
        except csv.Error as error:
            raise self._at_line(f"{error}; {CUT}") from None

    def _at_line(self, cause: str) -> Damaged:
        return Damaged(f"line {self._start + self._reader.line_num}: {cause}")
