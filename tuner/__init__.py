"""Tunes Triton kernels below the source. `tune` or the command line tunes; `apply` uses the result."""

from lowtune.api import Tuned, apply, trials, tune
from lowtune.lowering.errors import InputError, LowtuneError, PresetError, PresetWarning
from lowtune.lowering.user_knob import Knob

__all__ = ["InputError", "Knob", "LowtuneError", "PresetError", "PresetWarning", "Tuned", "apply", "trials", "tune"]
