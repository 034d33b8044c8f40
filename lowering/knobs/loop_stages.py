from collections.abc import Sequence

from lowtune.lowering.analysis.dataflow import LOADS, innermost_loops, numbered_loops
from lowtune.lowering.analysis.hazards import pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Op
from lowtune.lowering.knob import KnobValue
from lowtune.lowering.knobs.loops import LoopKnob
from lowtune.lowering.site import Site


class LoopStages(LoopKnob):
    """Pipeline depth of innermost loops, with or without a dot: loads are issued iterations ahead."""

    name = "loop_stages"
    accepted = range(1, 17)

    def scopes(self, site: Site) -> Sequence[str]:
        loading = [loop for loop in innermost_loops(site.ttir.kernel) if any(op.name in LOADS for op in loop.walk())]
        if not loading:
            raise KnobRefused("the kernel has no innermost `for` loop that loads")
        return [number for number, loop in numbered_loops(site.ttir).items() if loop in loading]

    def values_for(self, loop: Op, site: Site) -> Sequence[KnobValue]:
        if hazard := pipelining_hazard(site, loop):
            raise KnobRefused(hazard)
        return (3, 4, 2, 5, 6, 8) if site.target.vendor == "nvidia" else (2, 3, 4)

    def mark(self, loop: Op, value: KnobValue, site: Site) -> None:
        loop.set_loop_attribute("tt.num_stages", f"{value} : i32")
