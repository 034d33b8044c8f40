import re
from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.analysis.accesses import Access, arguments_of, at_stage, find_accesses
from lowtune.lowering.analysis.dataflow import innermost_loops
from lowtune.lowering.analysis.hazards import pipeline_depth, pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import NAME, Module, Op
from lowtune.lowering.ir_types import pointee
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.layouts import pointer_tile
from lowtune.lowering.pipeline import END, Pipeline, Rewrite
from lowtune.lowering.site import Site


class AsyncCopy(ScopedKnob):
    """Whether a loop's loads go straight to shared memory, or through registers.

    That is `cp.async` on NVIDIA, and a load to LDS on AMD. A copy needs a pipeline, so `on` gives
    two stages to a loop that has none. On AMD it is set for the whole kernel only.
    """

    name = "async_copy"
    accepted = ("on", "off")

    def scopes(self, site: Site) -> Sequence[str]:
        if not (loads := _looped_loads(site)):
            raise KnobRefused("no innermost `for` loop loads a tile of pointers")
        return arguments_of(site, loads)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        self.scopes(site)
        hazards = {loop: pipelining_hazard(site, loop) for loop in _looped_loads(site).values()}
        # Either value moves the loads of a loop that is pipelined already.
        pipelined = [hazard for loop, hazard in hazards.items() if hazard and pipeline_depth(site, loop) > 1]
        if pipelined or all(hazards.values()):
            raise KnobRefused([*pipelined, *hazards.values()][0])
        return ("off", "on")

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        if site.target.vendor == "amd":
            raise KnobRefused("Triton's AMD pipeliner takes all of a kernel's loads the same way")
        hazards = [
            pipelining_hazard(site, loop) for load, loop in _looped_loads(site).items() if scope in load.arguments
        ]
        if all(hazards):
            raise KnobRefused(hazards[0])
        return ("off", "on")

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        wanted = [loop for load, loop in _looped_loads(site).items() if choice.of(load.arguments) == "on"]
        loops = [loop for loop in dict.fromkeys(wanted) if not pipelining_hazard(site, loop)]

        def give_stages(_: Module) -> None:
            for loop in loops:
                if loop.loop_attribute("tt.num_stages") is None and pipeline_depth(site, loop) < 2:
                    loop.set_loop_attribute("tt.num_stages", "2 : i32")

        def through_registers(module: Module) -> None:
            for access in find_accesses(at_stage(site, module)):
                if access.op.name == "ttg.async_copy_global_to_local" and choice.of(access.arguments) == "off":
                    _load_then_store(module, access.op)

        if loops:
            pipeline.ttir.append(give_stages)
        if site.target.vendor == "nvidia":
            # First, so that the other knobs' last edits see the loads.
            pipeline.ttgir.insert(0, Rewrite(END, through_registers))
        elif choice.wide != AUTO:
            pipeline.amd_switches["use_async_copy"] = choice.wide == "on"


def _looped_loads(site: Site) -> dict[Access, Op]:
    loads = [access for access in find_accesses(site) if access.is_tiled and access.op.name == "tt.load"]
    return {load: loop for loop in innermost_loops(site.ttir.kernel) for load in loads if load.op.is_inside(loop)}


def _cache_attributes(copy: Op) -> str:
    words = "".join(re.findall(r" (?:cacheModifier|evictionPolicy) = \w+", copy.text))
    entries = re.findall(r"cachePolicy = #[^>]*>|isVolatile = true", copy.text)
    return words + (f" {{{', '.join(entries)}}}" if entries else "")


def _load_then_store(module: Module, copy: Op) -> None:
    """Triton places the barriers later. The waits stay, and find empty groups."""
    pointers, buffer = (operand.name for operand in copy.operands[:2])
    tile = pointer_tile(copy)
    assert tile is not None
    data = replace(tile, element=str(pointee(tile.element)))
    zeros, loaded = module.fresh_name(), module.fresh_name()
    mask = re.search(rf" mask ({NAME}(?:#\d+)?)", copy.text)
    # A copy fills what it masks with zeros.
    masking = f", {mask[1]}, {zeros}" if mask else ""
    lines = [
        f"{zeros} = arith.constant dense<{'0' if data.element.startswith('i') else '0.0'}> : {data}",
        f"{loaded} = tt.load {pointers}{masking}{_cache_attributes(copy)} : {tile}",
        f"ttg.local_store {loaded}, {buffer} : {data} -> !ttg.memdesc{copy.types.partition(' -> ')[2]}",
    ]
    if module.find("ttng.warp_group_dot", "ttng.tc_gen5_mma", "ttng.tc_gen5_mma_scaled"):
        # The tensor cores read shared memory through another proxy than plain stores write it.
        lines.append("ttng.fence_async_shared {bCluster = false}")
    copy.replace(*lines)
    token = copy.results[0]
    for op in module.root.walk():
        if token in op.operands:
            if op.name != "ttg.async_commit_group":
                raise KnobRefused(f"async_copy cannot be turned off where {op.name} takes a copy's token")
            kept = [name for name in re.findall(NAME, op.text.partition(" tokens ")[2]) if name != token.name]
            op.text = op.text.partition(" tokens ")[0] + (f" tokens {', '.join(kept)}" if kept else "") + op.location
