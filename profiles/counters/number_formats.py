"""The numbers in a profiler's table, as a locale or a spreadsheet writes them.

`20.768` and `20,768` may each be a fraction or thousands. A file has one decimal mark, which its other numbers show.
Where they do not, only the form that the profiler itself writes is accepted. Nothing is guessed.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from lowtune.profiles.counters.running import Damaged

Mark = Literal[".", ","]
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_FORMS: dict[Mark, re.Pattern[str]] = {
    # India groups all but the last three digits in pairs.
    ".": re.compile(rf"[-+]?([1-9]\d?\d?(,\d\d)*([,{_SPACES}]\d{{3}})+|\d+)(\.\d*)?([eE][-+]?\d+)?", re.ASCII),
    ",": re.compile(rf"[-+]?([1-9]\d?\d?([.{_SPACES}]\d{{3}})+|\d+)(,\d*)?([eE][-+]?\d+)?", re.ASCII),
}
_AS_PYTHON = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
# Most of the fractions that a profiler writes, none of them ambiguous.
_NATIVE = re.compile(r"([1-9]\d?\d?(,\d{3}){1,8}|\d{1,27})\.(\d\d|\d{6})", re.ASCII)
_NAMES = {".": "a decimal point", ",": "a decimal comma"}
# What profilers print where they have no value, as for a ratio of nothing to nothing.
_NO_VALUE = {"n/a", "(!) n/a", "nan", "-nan", "(!) nan", "no data"}
# No counter comes near this, and no formula overflows below it.
_LARGEST = 1e30
CURE = "use the profiler's own file, written under LC_ALL=C and not saved again by a spreadsheet"


class NoNumber(Damaged):
    """A cell is a number in no format."""


class _Evidence(NamedTuple):
    mark: Mark
    cell: str


class Numbers:
    """Reads the numbers of one file."""

    def __init__(self, cells: Callable[[], Iterable[str]], *, is_grouped: bool, is_as_written: bool) -> None:
        """`cells` goes through the file's numbers anew, and is called only if one needs the decimal mark.

        `is_grouped`: the profiler groups thousands, and writes two decimals. Otherwise it never groups.
        `is_as_written`: nothing else shows that the file was saved again.
        """
        self._cells, self._is_grouped, self._is_as_written = cells, is_grouped, is_as_written
        # Most values recur.
        self._remembered = functools.lru_cache(maxsize=2**14)(self._read)

    def read(self, text: str, name: str, is_count: bool = False) -> float | None:
        """None where the profiler says that it has no value. `is_count` if it cannot have a fraction."""
        if _NATIVE.fullmatch(text) and self._evidence and self._evidence.mark == ".":
            return float(text.replace(",", ""))
        try:
            return self._remembered(text, is_count)
        except Damaged as error:
            raise type(error)(f"{name} is {error}") from None

    def _read(self, text: str, is_count: bool) -> float | None:
        if (text := text.strip()).lower() in _NO_VALUE:
            return None
        if not (marks := _possible_marks(text)):
            raise NoNumber(f"{text[:40]!r}, which is not a number")
        mark = self._mark_for(text, marks, is_count) if "." in text or "," in text else "."
        if abs(value := float(text.translate(_AS_PYTHON[mark]))) >= _LARGEST:
            raise NoNumber(f"{text[:40]!r}, which is not a number")
        return value

    def _mark_for(self, text: str, marks: list[Mark], is_count: bool) -> Mark:
        known = self._evidence
        if known and known.mark not in marks:
            raise Damaged(
                f"{text[:40]!r}, but {known.cell!r} has {_NAMES[known.mark]}: the number format is mixed; {CURE}"
            )
        if known:
            mark = known.mark
        elif len(marks) == 1:
            mark = marks[0]
        elif self._is_as_written and ("," in text) == self._is_grouped:
            mark = "."
        else:
            raise _ambiguous(text)
        # A spreadsheet may have converted only the cells that it understood.
        if _EITHER.fullmatch(text) and mark in text and (is_count or (self._is_grouped and mark == ",")):
            raise _ambiguous(text)
        # One that expects a decimal comma takes rocprofv3's 16384.000000 for 16.384.000.000.
        if mark == "," and "." in text and not self._is_grouped:
            raise Damaged(f"{text[:40]!r}, a number format in which a decimal point may have been lost; {CURE}")
        return mark

    @functools.cached_property
    def _evidence(self) -> _Evidence | None:
        for cell in self._cells():
            if not cell.isdigit() and len(marks := _possible_marks(cell.strip())) == 1:
                return _Evidence(marks[0], cell[:40])
        return None


def _possible_marks(text: str) -> list[Mark]:
    return [mark for mark, form in _FORMS.items() if form.fullmatch(text)]


def _ambiguous(text: str) -> Damaged:
    mark: Mark = "," if "," in text else "."
    return Damaged(
        f"{text!r}, whose number format is ambiguous: {text.replace(mark, '')} with a thousands separator, "
        f"or {text.replace(mark, '.')} with {_NAMES[mark]}; {CURE}"
    )


def whole_number(text: str, name: str) -> int:
    """An id or a timestamp, of which every digit counts."""
    # pandas writes a column that has an empty cell as floats.
    if (text := text.strip().removesuffix(".0")).isdecimal() and len(text) <= len(str(2**64)):
        return int(text)
    cause = (
        f"a number format that may have lost digits; {CURE}" if _possible_marks(text) else "which is no whole number"
    )
    raise Damaged(f"{name} is {text[:40]!r}, {cause}")
