"""Tunes Triton kernels below the source. The command line tunes; `apply` uses the result."""

from os import PathLike
from typing import TYPE_CHECKING

from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.user_knob import Knob

if TYPE_CHECKING:
    import pandas

    from lowtune.presets.applying import Applied

__all__ = ["InputError", "Knob", "LowtuneError", "PresetError", "PresetWarning", "apply", "trials"]


class PresetWarning(UserWarning):
    """A kernel has a preset, but this launch runs as its author shipped it."""


class PresetError(LowtuneError):
    """What strict mode raises at a launch, in place of a `PresetWarning`."""


def apply(path: str | PathLike[str], *, strict: bool = False, usage: bool = False) -> "Applied":
    """Uses presets for this process's later launches: those in a file or a folder, or those shipped under a name.

    The result is a context manager, and has an `undo` method. `usage` prints at exit what was used and what was not.
    Raises `InputError` if the presets cannot be read. Where calls overlap, the latest presets win.
    """
    # Importing lowtune must not import torch or Triton.
    from lowtune.presets.applying import apply_presets

    return apply_presets(path, strict, usage)


def trials(path: str | PathLike[str]) -> "pandas.DataFrame":
    """Every trial of a stored run, one to a row, with the columns of `trials.csv`.

    `path` is an output folder, whose newest run counts, a run's folder, or its `run.json`.
    Raises `InputError` if the run cannot be read.
    """
    from lowtune.reports.trial_table import as_frame
    from lowtune.runs import find_run, read_run

    return as_frame(read_run(find_run(path)))
