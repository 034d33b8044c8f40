from collections.abc import Sequence

from lowtune.lowering.analysis.hazards import fence_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Module, Op
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site

FENCED, RELAXED = ", acq_rel, ", ", relaxed, "


class AtomicOrder(Knob):
    """Whether atomics that only accumulate floats keep the fences that Triton gives them by default.

    Each such fence waits for the program's earlier accesses, and empties the L1 cache.
    """

    name = "atomic_order"
    accepted = ("relaxed",)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not _fenced(site.ttir):
            raise KnobRefused("the kernel has no atomic with Triton's default order")
        if hazard := fence_hazard(site):
            raise KnobRefused(hazard)
        return self.accepted

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def relax(module: Module) -> None:
            for op in _fenced(module):
                op.text = op.text.replace(FENCED, RELAXED, 1)

        pipeline.ttir.append(relax)


def _fenced(module: Module) -> list[Op]:
    return [op for op in module.find("tt.atomic_rmw") if FENCED in op.text]
