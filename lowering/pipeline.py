"""The changes that knobs ask for, as data. `internals` carries them out in Triton's pipeline."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lowtune.lowering.descriptors import Descriptors
from lowtune.lowering.ir import Module

# Stands for the last pass that works on TTGIR, whichever that is.
END = "end"
# For `Blocks`: programs are counted in 32 bits, and a pipeline counts past the last.
MOST_PROGRAMS = 2**30


@dataclass(frozen=True)
class Rewrite:
    """An edit of the TTGIR, made after the last run of one of Triton's passes."""

    after: str
    edit: Callable[[Module], None]
    # Runs that pass once more, so that Triton tidies up after the edit.
    rerun: bool = False
    # Makes the edit just before that pass instead.
    ahead: bool = False


@dataclass(frozen=True)
class Blocks:
    """A row of blocks that is launched in place of the grid, and shares out its programs."""

    count: int
    # None where each launch passes it, as the last three arguments.
    grid: tuple[int, int, int] | None


@dataclass
class Pipeline:
    """Passes go by the names of Triton's Python bindings, without `add_`."""

    ttir: list[Callable[[Module], None]] = field(default_factory=list)
    ttgir: list[Rewrite] = field(default_factory=list)
    skipped_passes: set[str] = field(default_factory=set)
    # Values for `triton.knobs.amd`, seen by this compilation alone.
    amd_switches: dict[str, bool] = field(default_factory=dict)
    # Edits of a stage's final text.
    ttir_text: list[Callable[[str], str]] = field(default_factory=list)
    ttgir_text: list[Callable[[str], str]] = field(default_factory=list)
    llir: list[Callable[[str], str]] = field(default_factory=list)
    ptxas_flags: list[str] = field(default_factory=list)
    blocks: Blocks | None = None
    # Arguments that the edits add, and that each launch fills in.
    descriptors: Descriptors | None = None
