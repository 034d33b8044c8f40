from collections.abc import Sequence

from lowtune.lowering.analysis.affine import Evaluator
from lowtune.lowering.analysis.dataflow import innermost_loops, is_loaded, numbered_loops
from lowtune.lowering.analysis.hazards import is_flattened, pipeline_depth, pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Op
from lowtune.lowering.ir_types import tensor_types
from lowtune.lowering.knob import AUTO, Choice, KnobValue
from lowtune.lowering.knobs.loops import BOUNDS, LoopKnob
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site


class LoopUnroll(LoopKnob):
    """Iterations of an innermost loop that are laid side by side."""

    name = "loop_unroll"
    accepted = range(1, 17)

    def scopes(self, site: Site) -> Sequence[str]:
        if not (innermost := innermost_loops(site.ttir.kernel)):
            raise KnobRefused("the kernel has no innermost `for` loop")
        return [number for number, loop in numbered_loops(site.ttir).items() if loop in innermost]

    def values_for(self, loop: Op, site: Site) -> Sequence[KnobValue]:
        if pipeline_depth(site, loop) > 1 and (hazard := pipelining_hazard(site, loop)):
            raise KnobRefused(f"the loop is pipelined, and {hazard}")
        around = [outer for outer in site.ttir.find("scf.for") if outer is loop or loop.is_inside(outer)]
        if any(is_flattened(each) or "tt.warp_specialize" in each.regions[0].closer for each in around):
            raise KnobRefused("the author has Triton flatten or specialise the loop")
        if site.options["num_ctas"] > 1:
            raise KnobRefused("Triton spreads only a single dot over a cluster")
        if " unsigned " in loop.text:
            raise KnobRefused("the loop's bounds are unsigned")
        trips = Evaluator(site).trip_count(loop)
        if trips is not None and trips < 2:
            raise KnobRefused("the loop runs at most once")
        if trips is not None and around[:-1] and (hazard := pipelining_hazard(site, around[-2])):
            raise KnobRefused(f"with this loop unrolled Triton may pipeline the one around it, where {hazard}")
        return [factor for factor in (2, 4, 8) if trips is None or factor <= trips]

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        super().steer_each(choice, site, pipeline)
        loops = [loop for number, loop in numbered_loops(site.ttir).items() if choice.of([number]) not in (AUTO, 1)]
        for reduction in site.ttir.find("tt.reduce"):
            of_a_tile = len(tensor_types(reduction.types)[0].shape) > 1 and is_loaded(reduction.operands[0])
            if of_a_tile and reduction.parent in loops:
                # This pass moves such a sum out of its loop, and aborts if the loop holds several.
                pipeline.skipped_passes.add("optimize_thread_locality")

    def mark(self, loop: Op, value: KnobValue, site: Site) -> None:
        bounds = BOUNDS.search(loop.text)
        assert bounds is not None, loop.text
        # MLIR's unroller runs iterations of a loop whose end lies before its start.
        stop, kind = site.ttir.fresh_name(), loop.text.rpartition(" : ")[2].removesuffix(" {")
        loop.insert_before(f"{stop} = arith.maxsi {bounds['stop']}, {bounds['start']} : {kind}")
        loop.text = loop.text.replace(bounds[0], f" = {bounds['start']} to {stop} step ")
        loop.set_loop_attribute("tt.loop_unroll_factor", f"{value} : i32")
