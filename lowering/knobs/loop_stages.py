from collections.abc import Sequence

from lowtune.lowering.analysis.dataflow import LOADS, innermost_loops
from lowtune.lowering.analysis.hazards import pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Module, Op
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site


class LoopStages(Knob):
    """Pipeline depth of innermost loops, with or without a dot: loads are issued iterations ahead."""

    name = "loop_stages"
    accepted = range(1, 17)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        _safe_loops(site)
        return (3, 4, 2, 5, 6, 8) if site.target.vendor == "nvidia" else (2, 3, 4)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        loops = _safe_loops(site)

        def mark(_: Module) -> None:
            for loop in loops:
                loop.set_loop_attribute("tt.num_stages", f"{value} : i32")

        pipeline.ttir.append(mark)


def _safe_loops(site: Site) -> list[Op]:
    loops = [loop for loop in innermost_loops(site.ttir.kernel) if any(op.name in LOADS for op in loop.walk())]
    if not loops:
        raise KnobRefused("the kernel has no innermost `for` loop that loads")
    hazards = {loop: pipelining_hazard(site, loop) for loop in loops}
    if all(hazards.values()):
        raise KnobRefused(hazards[loops[0]])
    return [loop for loop in loops if hazards[loop] is None]
