"""The changes that knobs ask for, as data. `triton_compat.compiling` carries them out in Triton's pipeline."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from lowtune.lowering.ir.module import Module
from lowtune.lowering.launch_plan import LaunchPlan


class Phase(enum.IntEnum):
    """When an edit is made, in order. Edits of one phase do not depend on each other's order."""

    # On the TTIR. A knob is offered on what the phases before its own have left.
    # Loads, stores, atomics and loops get their attributes, or go through descriptors.
    ACCESSES = enum.auto()
    # Loops are marked for what those accesses now allow.
    LOOPS = enum.auto()
    # A loop's tail is copied from it, with all its marks.
    SPLITTING = enum.auto()
    FOLDING = enum.auto()
    ARITHMETIC = enum.auto()
    INDEX_SPLIT = enum.auto()
    INDEX_SIGNS = enum.auto()
    # Program ids become tiles.
    PROGRAM_FUSION = enum.auto()
    # They are those of the groups by now, so neighbours stay together.
    PROGRAM_IDS = enum.auto()
    # The body becomes a loop over programs, and has no ids of its own after that.
    PERSISTENCE = enum.auto()
    # A loop's iterations go to several programs, and the grid is no longer the one in the facts.
    LOOP_SHARING = enum.auto()

    # On the TTGIR, between Triton's passes.
    VECTORS = enum.auto()
    WARPS = enum.auto()
    MATMULS = enum.auto()
    LOOP_FUSION = enum.auto()
    # Just before and just after Hopper's pass for specialised warps.
    WARP_TASKS = enum.auto()
    PARTITIONS = enum.auto()
    BUFFERS = enum.auto()
    EPILOGUES = enum.auto()
    # After its last pass, when layouts and pipelines are settled.
    COPIES = enum.auto()
    BARRIERS = enum.auto()
    SWIZZLES = enum.auto()


TTIR_PHASES = [phase for phase in Phase if phase < Phase.VECTORS]


@dataclass
class Pipeline:
    edits: dict[Phase, list[Callable[[Module], None]]] = field(default_factory=lambda: {phase: [] for phase in Phase})
    # By the names of Triton's Python bindings, without `add_`.
    skipped_passes: set[str] = field(default_factory=set)
    # Values for `triton.knobs.amd`, seen by this compilation alone.
    amd_switches: dict[str, bool] = field(default_factory=dict)
    # Edits of a stage's final text.
    ttir_text: list[Callable[[str], str]] = field(default_factory=list)
    ttgir_text: list[Callable[[str], str]] = field(default_factory=list)
    llir: list[Callable[[str], str]] = field(default_factory=list)
    ptxas_flags: list[str] = field(default_factory=list)
    plan: LaunchPlan = field(default_factory=LaunchPlan)

    def add(self, phase: Phase, edit: Callable[[Module], None]) -> None:
        self.edits[phase].append(edit)

    def run(self, module: Module, *phases: Phase) -> None:
        for edit in (edit for phase in phases for edit in self.edits[phase]):
            edit(module)
