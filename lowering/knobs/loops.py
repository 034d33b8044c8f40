"""The knobs that set an attribute of a `for` loop, which Triton's own passes then act on.

scf.for %i = %a to %b step %s {...}    ->    scf.for %i = %a to %b step %s {...} {tt.num_stages = 4}
"""

from abc import abstractmethod
from collections.abc import Sequence

from lowtune.lowering.analysis.accesses import find_accesses, may_overlap
from lowtune.lowering.analysis.buffers import idle_barriers
from lowtune.lowering.analysis.dataflow import LOADS, innermost_loops, is_loaded, numbered_loops
from lowtune.lowering.analysis.hazards import pipeline_depth, pipelining_hazard, programs_wait
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.knobs.hopper_warps import PREPARED, is_matrix, obstacle, specialise
from lowtune.lowering.knobs.tma import describable
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

_SPECIALIZED: dict[str, KnobValue] = {"warp_specialize": "on", "tma": "on", "specialize": "on", "num_warps": 4}


class LoopKnob(ScopedKnob):
    """Sets an attribute on loops of the TTIR, as an author can with `tl.range`."""

    per = "loop"

    @abstractmethod
    def values_for(self, loop: ForOp, site: Site) -> Sequence[KnobValue]:
        """Raises `KnobRefused` where the loop must stay as it is."""

    @abstractmethod
    def mark(self, loop: ForOp, value: KnobValue, site: Site) -> None:
        """Edits the loop."""

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        return self.values_for(numbered_loops(site.module)[scope], site)

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        loops = numbered_loops(site.module)
        chosen = {loops[number]: choice.of([number]) for number in self.safe_scopes(site)}

        def mark_all(_: Module) -> None:
            for loop, value in chosen.items():
                if value != AUTO:
                    self.mark(loop, value, site)

        pipeline.add(self.phase, mark_all)


class LoopStages(LoopKnob):
    """Pipeline depth of innermost loops, with or without a dot: loads are issued iterations ahead."""

    name = "loop_stages"
    accepted = range(1, 17)

    def scopes(self, site: Site) -> Sequence[str]:
        loading = [loop for loop in innermost_loops(site.module.kernel) if any(op.name in LOADS for op in loop.walk())]
        if not loading:
            raise KnobRefused("the kernel has no innermost `for` loop that loads")
        return [number for number, loop in numbered_loops(site.module).items() if loop in loading]

    def values_for(self, loop: ForOp, site: Site) -> Sequence[KnobValue]:
        if hazard := pipelining_hazard(site, loop):
            raise KnobRefused(hazard)
        return (3, 4, 2, 5, 6, 8) if site.target.vendor == "nvidia" else (2, 3, 4)

    def mark(self, loop: ForOp, value: KnobValue, site: Site) -> None:
        loop.set_attribute("tt.num_stages", int(value))


class LoopUnroll(LoopKnob):
    """Iterations of an innermost loop that are laid side by side."""

    name = "loop_unroll"
    accepted = range(1, 17)

    def scopes(self, site: Site) -> Sequence[str]:
        if not (innermost := innermost_loops(site.module.kernel)):
            raise KnobRefused("the kernel has no innermost `for` loop")
        return [number for number, loop in numbered_loops(site.module).items() if loop in innermost]

    def values_for(self, loop: ForOp, site: Site) -> Sequence[KnobValue]:
        if pipeline_depth(site, loop) > 1 and (hazard := pipelining_hazard(site, loop)):
            raise KnobRefused(f"the loop is pipelined, and {hazard}")
        around = [*loop.outer_loops, loop]
        if any(each.is_flattened or each.is_warp_specialized for each in around):
            raise KnobRefused("the author has Triton flatten or specialise the loop")
        if site.options["num_ctas"] > 1:
            raise KnobRefused("Triton spreads only a single dot over a cluster")
        if loop.is_unsigned:
            raise KnobRefused("the loop's bounds are unsigned")
        trips = Prover(site).trip_count(loop)
        if trips is not None and trips < 2:
            raise KnobRefused("the loop runs at most once")
        if trips is not None and around[:-1] and (hazard := pipelining_hazard(site, around[-2])):
            raise KnobRefused(f"with this loop unrolled Triton may pipeline the one around it, where {hazard}")
        return [factor for factor in (2, 4, 8) if trips is None or factor <= trips]

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        super().steer_each(choice, site, pipeline)
        loops = [loop for number, loop in numbered_loops(site.module).items() if choice.of([number]) not in (AUTO, 1)]
        for reduction in site.module.find("tt.reduce"):
            of_a_tile = len(reduction.tiles[0].shape) > 1 and is_loaded(reduction.operands[0])
            if of_a_tile and reduction.parent in loops:
                # This pass moves such a sum out of its loop, and aborts if the loop holds several.
                pipeline.skipped_passes.add("optimize_thread_locality")

    def mark(self, loop: ForOp, value: KnobValue, site: Site) -> None:
        # MLIR's unroller runs iterations of a loop whose end lies before its start.
        loop.upper = Builder(site.module, loop, loop.bits).arith("maxsi", loop.upper, loop.lower)
        loop.set_attribute("tt.loop_unroll_factor", int(value))


class WarpSpecialize(LoopKnob):
    """Whether some warps only load, while others only compute.

    A kernel that is written with pointers needs `tma=on` too. On Hopper it needs `num_warps=4`, and takes the whole
    kernel: 4 warps load, and 8 compute if the dots have 128 rows or more, or else 4.
    """

    name = "warp_specialize"
    phase = Phase.LOOPS
    moves_elements = True
    accepted = ("on", "off")
    joint_moves = (
        _SPECIALIZED | {"num_stages": 3, "persistent": 1, "program_order": "grouped"},
        _SPECIALIZED | {"num_stages": 2, "program_order": "grouped_reversed"},
        _SPECIALIZED | {"num_stages": 4, "program_order": "grouped_reversed"},
        # With one computing group, two programs then fit on an SM.
        _SPECIALIZED | {"num_stages": 3, "maxnreg": 128},
    )

    def lacking(self, target: Target) -> str | None:
        return None if target.arch in ("sm90", "sm100") else "Triton specialises warps only on sm90 and sm100"

    def scopes(self, site: Site) -> Sequence[str]:
        def feeds_a_dot(loop: ForOp) -> bool:
            loads = loop.find("tt.load") if site.target.arch == "sm90" else []
            tiles = [op for op in loads if is_matrix(op)]
            if loop.find("tt.dot") and tiles:
                return {*tiles} <= {*describable(site)}
            return bool(loop.find("tt.dot") and loop.find("tt.descriptor_load"))

        numbered = numbered_loops(site.module).items()
        loops = {
            number: loop
            for number, loop in numbered
            if loop.is_warp_specialized or any(map(feeds_a_dot, innermost_loops(loop) or [loop]))
        }
        if not loops:
            raise KnobRefused("no loop feeds a dot from tensor descriptors, or from tiles that `tma` can all move")
        return [number for number, loop in loops.items() if not any(loop.is_inside(outer) for outer in loops.values())]

    def values_for(self, loop: ForOp, site: Site) -> Sequence[KnobValue]:
        if _is_specialized(loop):
            return ("off",)
        if site.options["num_ctas"] > 1:
            raise KnobRefused("Triton does not specialise the warps of a cluster")
        if programs_wait(site):
            raise KnobRefused("programs wait for each other, and the loading warps would not")
        accesses = find_accesses(site)
        for write in (access for access in accesses if access.writes):
            if any(access.reads and may_overlap(site, access, write) for access in accesses):
                raise KnobRefused(f"the loading warps would run ahead of writes to {write.label}")
        if site.target.arch == "sm90" and (reason := obstacle(site)):
            raise KnobRefused(reason)
        return ("on",)

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        super().steer_each(choice, site, pipeline)
        loops = numbered_loops(site.module)
        added = [loops[n] for n in self.safe_scopes(site) if choice.of([n]) == "on" and not _is_specialized(loops[n])]
        if not all(loop.find("tt.descriptor_load") for loop in added):
            raise KnobRefused("the loop loads through pointers, so it needs tma=on")
        if added and site.target.arch == "sm90":
            specialise(site, pipeline)
        pipeline.add(Phase.BARRIERS, _drop_idle_barriers)

    def mark(self, loop: ForOp, value: KnobValue, site: Site) -> None:
        if value == "off":
            for op in (loop, *loop.loops):
                op.set_attribute("tt.warp_specialize", False)
        elif any((op.integer("tt.loop_unroll_factor") or 1) > 1 for op in (loop, *loop.loops)):
            raise KnobRefused("warp_specialize does not apply to an unrolled loop")
        elif not _is_specialized(loop):
            loop.set_attribute("tt.warp_specialize", True)
            loop.set_attribute(PREPARED, site.target.arch == "sm90")


def _is_specialized(loop: ForOp) -> bool:
    return any(op.is_warp_specialized for op in (loop, *loop.loops))


def _drop_idle_barriers(module: Module) -> None:
    for op in idle_barriers(module):
        op.erase()
