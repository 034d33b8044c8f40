"""The Python API. Importing it imports neither torch nor Triton."""

from os import PathLike
from typing import TYPE_CHECKING

from lowtune.versions import require_torch_and_triton

if TYPE_CHECKING:
    import pandas

    from lowtune.presets.applying import Applied


def apply(path: str | PathLike[str], *, strict: bool = False, usage: bool = False) -> "Applied":
    """Uses presets for this process's later launches: those in a file or a folder, or those shipped under a name.

    The result is a context manager, and has an `undo` method. `usage` prints at exit what was used and what was not.
    Raises `InputError` if the presets cannot be read, or torch or Triton is unsupported.
    Where calls overlap, the latest presets win.
    """
    require_torch_and_triton()
    from lowtune.presets.applying import apply_presets

    return apply_presets(path, strict, usage)


def trials(path: str | PathLike[str]) -> "pandas.DataFrame":
    """Every trial of a stored run, one to a row, with the columns of `trials.csv`.

    `path` is an output folder, whose newest run counts, a run's folder, or its `run.json`.
    Raises `InputError` if the run cannot be read.
    """
    from lowtune.profiles.runs import find_run, read_run
    from lowtune.reports.trial_table import as_frame

    return as_frame(read_run(find_run(path)))
