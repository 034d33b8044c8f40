"""Triton's own option for scheduling the instructions round AMD's matrix instructions. It edits no IR."""

from collections.abc import Sequence

from lowtune.lowering.analysis.dataflow import DOTS
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knob import KnobValue, only_amd
from lowtune.lowering.knobs.options import Option
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.environment import amd_lowering_reads

# Authors' configs still hold these, from earlier releases. Triton passes over them.
_RETIRED = ("", "iglp0", "iglp1", "local-prefetch", "local_prefetch")


class ScheduleHint(Option):
    """How LLVM schedules the instructions round a dot, in the Triton releases that act on it, such as 3.6.

    `attention` interleaves matrix instructions with a softmax's exponentials. `memory-bound-attention` schedules for
    instruction-level parallelism instead of occupancy.
    """

    name = "schedule_hint"
    accepted = ("none", "attention", "memory-bound-attention")

    def lacking(self, target: Target) -> str | None:
        return only_amd(target)

    def unsupported(self) -> str | None:
        return None if amd_lowering_reads(self.name) else "this release of Triton ignores it"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not site.module.find(*DOTS):
            raise KnobRefused("the kernel has no dot")
        return ("memory-bound-attention", "attention", "none")

    def parse(self, written: object) -> KnobValue:
        """Triton also takes several, between commas."""
        hints = str(written).strip().lower().split(",")
        return ",".join(hints) if {*hints} <= {*self.accepted, *_RETIRED} else super().parse(written)
