"""`lowtune profile --from`. It imports neither torch nor Triton."""

import fnmatch
from collections.abc import Sequence
from pathlib import Path

from lowtune.cli.output import print_json, warn
from lowtune.cli.profile_table import counter_rows, print_columns
from lowtune.files import unknown
from lowtune.lowering.errors import InputError
from lowtune.profiles.counters import nvidia
from lowtune.profiles.counters.saved import read_counters


def show_saved(paths: Sequence[Path], patterns: Sequence[str], as_json: bool) -> None:
    found = read_counters(paths)
    chosen = [each for each in found if not patterns or _matches(each.kernel, patterns)]
    if not chosen:
        raise InputError(unknown("kernel", ", ".join(patterns), dict.fromkeys(_bare(each.kernel) for each in found)))
    if any(map(nvidia.lacks_cached_stores, chosen)):
        warn(f"bytes written leave out what the L2 cache still held; collect {nvidia.STORED[0]} too, with --page raw")
    if as_json:
        print_json([each.model_dump() for each in chosen])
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
