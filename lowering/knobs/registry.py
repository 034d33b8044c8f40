"""Finds knobs by the names that users write: `load_cache`, `load_cache.X`, `loop_stages.2`."""

import functools
import os
from collections.abc import Iterable

from lowtune.lowering.knob import Knob, ScopedKnob
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.knobs.custom import CustomKnob, custom_knobs
from lowtune.lowering.user_knob import KNOB_FILES


def all_knobs() -> dict[str, Knob]:
    """lowtune's knobs, then the user's own."""
    return _knobs_under(os.environ.get(KNOB_FILES, ""))


@functools.cache
def _knobs_under(_files: str) -> dict[str, Knob]:
    """Cached, since loading the user's knobs runs their files."""
    return KNOBS | custom_knobs(frozenset(KNOBS))


def find_knob(name: str) -> Knob | None:
    head, dot, scope = name.partition(".")
    knob = all_knobs().get(head)
    return knob if not dot or (scope and isinstance(knob, ScopedKnob)) else None


def custom_digests(names: Iterable[str]) -> dict[str, str]:
    """For the user's own knobs among these, what identifies their code."""
    return {name: knob.digest for name in names if isinstance(knob := find_knob(name), CustomKnob)}


def with_folded_knob(name: str) -> str:
    """The knob's part of the name in lower case. An argument's name keeps its case."""
    head, dot, scope = name.partition(".")
    return head.lower() + dot + scope
