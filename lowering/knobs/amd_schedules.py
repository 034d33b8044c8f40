"""Two passes of Triton's AMD pipeline that it turns on or off by architecture."""

from collections.abc import Sequence
from typing import ClassVar

from lowtune.lowering.analysis.dataflow import DOTS, innermost_loops
from lowtune.lowering.analysis.hazards import pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.knobs.vendors import only_amd
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target


class DotLoopSwitch(Knob):
    accepted = ("on", "off")
    switch: ClassVar[str]

    def lacking(self, target: Target) -> str | None:
        return only_amd(target)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        loops = [loop for loop in innermost_loops(site.ttir.kernel) if any(op.name in DOTS for op in loop.walk())]
        if not loops:
            raise KnobRefused("no loop feeds a dot")
        for loop in loops:
            if hazard := pipelining_hazard(site, loop):
                raise KnobRefused(hazard)
        return ("off", "on")

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        pipeline.amd_switches[self.switch] = value == "on"


class PingPong(DotLoopSwitch):
    """Whether two waves on a SIMD take turns at memory and matrix work. Triton does it only for some tile shapes."""

    name = "ping_pong"
    switch = "use_block_pingpong"


class InThreadTranspose(DotLoopSwitch):
    """Whether a dot's operand is transposed in registers, so that shared memory is read along K."""

    name = "in_thread_transpose"
    switch = "use_in_thread_transpose"
