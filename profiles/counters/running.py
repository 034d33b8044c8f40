"""What driving either vendor's profiler takes, and what goes wrong with it."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowtune.lowering.errors import LowtuneError

# A traceback's own lines are indented, and glog starts an error's line with E or F and the date.
_COMPLAINT = re.compile(r"(?!\s)(.*(error|fatal)|[EF]\d{4})", re.IGNORECASE)


class ProfilerError(LowtuneError):
    """There are no counters, and the message gives the cause and the cure. All else can go on."""


class Hung(ProfilerError):
    """The profiler was stopped at its deadline."""


class Damaged(Exception):
    """A profiler's output cannot be read. The message goes after the file's name."""


class Foreign(Damaged):
    """A file is no profiler's output."""


class NoDispatch(Damaged):
    """A profiler's table has no rows."""


@dataclass(frozen=True)
class Finished:
    code: int
    # Standard output and standard error together.
    output: str


# Runs a command to its end, or raises `ProfilerError`.
Run = Callable[[Sequence[str]], Finished]


def find_program(name: str, cure: str, preferred: Sequence[Path] = ()) -> str:
    """The `preferred` folders go before the PATH."""
    if (path := shutil.which(name, path=os.pathsep.join([*map(str, preferred), *os.get_exec_path()]))) is None:
        raise ProfilerError(f"counters need {name}, which is not on the PATH; {cure}")
    return path


def failure(name: str, output: str, cures: Mapping[str, str], otherwise: str) -> ProfilerError:
    """`cures` is by the pattern that shows each cause in the output."""
    if cure := next((cure for pattern, cure in cures.items() if re.search(pattern, output)), None):
        return ProfilerError(f"{name} {cure}")
    lines = [line.rstrip()[:400] for line in output.splitlines() if line.strip()]
    said = " ".join([*dict.fromkeys(filter(_COMPLAINT.match, lines))][:3] or lines[-1:])
    return ProfilerError(f"{name} {otherwise}" + (said and f": {said}"))
