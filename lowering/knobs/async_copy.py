"""Loads through registers, where Triton chose an asynchronous copy.

%t = async_copy_global_to_local %p, %buffer    ->    %x = tt.load %p
async_commit_group tokens %t                         local_store %x, %buffer
                                                     async_commit_group
"""

from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.analysis.accesses import Access, arguments_of, find_accesses
from lowtune.lowering.analysis.dataflow import innermost_loops
from lowtune.lowering.analysis.hazards import pipeline_depth, pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.layouts import pointer_tile
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, Op
from lowtune.lowering.ir.types import pointee
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.triton_compat.functions import POLICY_IS_ATTRIBUTE


class AsyncCopy(ScopedKnob):
    """Whether a loop's loads go straight to shared memory, or through registers.

    That is `cp.async` on NVIDIA, and a load to LDS on AMD. A copy needs a pipeline, so `on` gives
    two stages to a loop that has none. On AMD it is set for the whole kernel only.
    """

    name = "async_copy"
    accepted = never_won = ("on", "off")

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
                if loop.integer("tt.num_stages") is None and pipeline_depth(site, loop) < 2:
                    loop.set_attribute("tt.num_stages", 2)

        def through_registers(module: Module) -> None:
            for access in find_accesses(site.at(module)):
                if access.op.name == "ttg.async_copy_global_to_local" and choice.of(access.arguments) == "off":
                    _load_then_store(module, access.op)

        if loops:
            pipeline.add(Phase.LOOPS, give_stages)
        if site.target.vendor == "nvidia":
            pipeline.add(Phase.COPIES, through_registers)
        elif choice.wide != AUTO:
            pipeline.amd_switches["use_async_copy"] = choice.wide == "on"


def _looped_loads(site: Site) -> dict[Access, ForOp]:
    loads = [access for access in find_accesses(site) if access.is_tiled and access.op.name == "tt.load"]
    return {load: loop for loop in innermost_loops(site.module.kernel) for load in loads if load.op.is_inside(loop)}


def _load_then_store(module: Module, copy: Op) -> None:
    """Triton places the barriers later. The waits stay, and find empty groups."""
    (pointers, buffer, *rest), tile, build = copy.operands, pointer_tile(copy), Builder(module, copy)
    assert tile is not None
    # A copy fills what it masks with zeros.
    load = build.load(pointers, tile, rest[0] if copy.has("mask") else None, copy.is_volatile)
    if policy := copy.cache_policy:
        load.set_cache_policy(policy, POLICY_IS_ATTRIBUTE)
    data = replace(tile, element=str(pointee(tile.element)))
    build.local_store(load.result, data, buffer, "!ttg.memdesc" + copy.types.partition(" -> ")[2])
    if module.find("ttng.warp_group_dot", "ttng.tc_gen5_mma", "ttng.tc_gen5_mma_scaled"):
        # The tensor cores read shared memory through another proxy than plain stores write it.
        build.fence_async_shared()
    for commit in list(copy.result.users):
        if commit.name != "ttg.async_commit_group":
            raise KnobRefused(f"async_copy cannot be turned off where {commit.name} takes a copy's token")
        commit.replace_by(
            Builder(module, commit).commit_group([each for each in commit.operands if each.owner is not copy])
        )
    copy.erase()
