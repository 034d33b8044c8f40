import re
from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.dataflow import innermost_loops, numbered_loops
from lowtune.lowering.analysis.hazards import is_flattened, pipelining_hazard, shares_written_storage
from lowtune.lowering.analysis.symbolic import Symbolic
from lowtune.lowering.analysis.tails import Settled, longest_tail, settled_comparisons
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import NAME, Module, Op
from lowtune.lowering.ir_types import tensor_types
from lowtune.lowering.knob import Choice, KnobValue, ScopedKnob
from lowtune.lowering.knobs.arithmetic import Arithmetic
from lowtune.lowering.knobs.loops import BOUNDS
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site


class LoopSplit(ScopedKnob):
    """Splits an innermost loop into a body without the masks that follow its counter, and a tail with them.

    Such are the mask on a product's K or on a row's columns, and a causal mask. With sizes that leave no tail, the
    masks just go.
    """

    name = "loop_split"
    accepted = ("on", "off")
    per = "loop"

    def scopes(self, site: Site) -> Sequence[str]:
        if not (innermost := innermost_loops(site.ttir.kernel)):
            raise KnobRefused("the kernel has no innermost `for` loop")
        return [number for number, loop in numbered_loops(site.ttir).items() if loop in innermost]

    def offer(self, site: Site) -> Sequence[KnobValue]:
        super().offer(site)
        return ("on",)

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        loop, symbolic = numbered_loops(site.ttir)[scope], Symbolic(site, is_guarded=False)
        if " unsigned " in loop.text or (symbolic.loop_range(loop)[2].number or 0) < 1:
            raise KnobRefused("the loop's step is not known, or its bounds are unsigned")
        if not settled_comparisons(loop, symbolic):
            raise KnobRefused("no mask provably holds for whole tiles until the loop nears its end")
        if hazard := _hazard(site, loop):
            raise KnobRefused(hazard)
        return ("on", "off")

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        loops, symbolic = numbered_loops(site.ttir), Symbolic(site, is_guarded=False)
        chosen = [loops[number] for number in self.safe_scopes(site) if choice.of([number]) == "on"]
        settled = {loop: settled_comparisons(loop, symbolic) for loop in chosen}
        tails = {loop: longest_tail(loop, settled[loop], symbolic) for loop in chosen}

        def split_all(_: str) -> str:
            for loop in chosen:
                if "tt.warp_specialize" in loop.regions[0].closer:
                    raise KnobRefused("loop_split does not apply to a loop with specialised warps")
                if tails[loop]:
                    _add_tail(site.ttir, loop, settled[loop], tails[loop], symbolic)
                for each in settled[loop]:
                    mask = replace(tensor_types(each.op.types)[0], element="i1")
                    answer = str(each.answer).lower()
                    each.op.replace(f"{each.op.results[0].name} = arith.constant dense<{answer}> : {mask}")
            return str(site.ttir)

        # After the other knobs' edits of the module, so that the tail has them too, and before any edit of its text.
        pipeline.ttir_text.insert(0, split_all)


def _hazard(site: Site, loop: Op) -> str | None:
    around = [outer for outer in site.ttir.find("scf.for") if loop.is_inside(outer)]
    if any(is_flattened(each) or "tt.warp_specialize" in each.regions[0].closer for each in (*around, loop)):
        return "the author has Triton flatten or specialise the loop"
    if site.options["num_ctas"] > 1:
        return "Triton spreads only a single dot over a cluster"
    for own in find_accesses(site):
        if own.op.is_inside(loop) and shares_written_storage(site, own):
            return f"the tail may get another layout, and the kernel touches written storage of {own.label} twice"
    if around and (hazard := pipelining_hazard(site, around[-1])):
        return f"with both parts folded away Triton may pipeline the loop around them, where {hazard}"
    return None


def _add_tail(module: Module, loop: Op, settled: list[Settled], iterations: int, symbolic: Symbolic) -> None:
    """Ends the loop early. A copy goes on from there, and takes over the names of its results."""
    bounds, counter = BOUNDS.search(loop.text), loop.regions[0].arguments[0]
    bits, step = symbolic.width(counter), symbolic.loop_range(loop)[2].number
    assert bounds and bits and step
    wide, own = Arithmetic(module, bits=64), Arithmetic(module, bits=bits)
    start, end = (wide.converted(bounds[name], bits) for name in ("start", "stop"))
    for each in settled:
        ahead = wide("maxsi", wide("subi", wide.evaluated(each.room, symbolic), wide("muli", start, each.rate)), 0)
        end = wide("minsi", end, wide("addi", start, wide("divsi", wide("addi", ahead, each.rate - 1), each.rate)))
    trips = wide("divsi", wide("addi", wide("maxsi", wide("subi", end, start), 0), step - 1), step)
    # A multiple of the step, so that Triton still knows the alignment of the tail's addresses.
    middle = own("addi", own("muli", own.converted(trips, 64), step), bounds["start"])
    stop = own("maxsi", bounds["stop"], middle)
    loop.insert_before(*wide.lines, *own.lines)

    head = loop.text.replace(bounds[0], f" = {middle} to {stop} step ")
    loop.text = loop.text.replace(bounds[0], f" = {bounds['start']} to {middle} step ")
    if count := len(loop.results):
        name = module.fresh_name()
        loop.text = f"{name}:{count} = {loop.text.partition(' = ')[2]}"
        results = (f"{name}#{position}" for position in range(count))
        before, marker, carried = head.partition("iter_args(")
        head = before + marker + re.sub(rf"= {NAME}(#\d+)?", lambda _: f"= {next(results)}", carried)
    tail = loop.followed_by_copy(head)
    if iterations == 1:
        tail.set_loop_attribute("tt.num_stages", "1 : i32")
        tail.set_loop_attribute("tt.loop_unroll_factor", None)
