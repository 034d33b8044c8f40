"""Tunes Triton kernels below the source. The command line tunes; `apply` uses the result."""

from os import PathLike

from lowtune.lowering.errors import InputError, LowtuneError
from lowtune.lowering.user_knob import Knob

__all__ = ["InputError", "Knob", "LowtuneError", "PresetWarning", "apply"]


class PresetWarning(UserWarning):
    """A kernel has a preset, but this launch runs as its author shipped it."""


def apply(path: str | PathLike[str]) -> None:
    """Uses the presets in a file or folder for this process's later launches.

    Raises `InputError` if they cannot be read. Where calls overlap, the latest presets win.
    """
    # Importing lowtune must not import torch or Triton.
    from lowtune.presets.applying import apply_presets

    apply_presets(path)
