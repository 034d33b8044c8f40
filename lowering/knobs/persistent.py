import math
from collections.abc import Sequence

from lowtune.lowering.analysis.accesses import at_stage
from lowtune.lowering.analysis.affine import Evaluator
from lowtune.lowering.analysis.dataflow import DOTS, LOADS, inner_loops
from lowtune.lowering.analysis.programs import GRID_READS, common_ops, looping_hazard, may_load_ahead
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Module, Op
from lowtune.lowering.ir_types import bit_width, pointee, tensor_types
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.knobs.arithmetic import Arithmetic
from lowtune.lowering.knobs.fusing import can_fuse, recompute_indices
from lowtune.lowering.pipeline import MOST_PROGRAMS, Blocks, Pipeline, Rewrite
from lowtune.lowering.site import GRID_AXIS, Site

# The part of a unit's shared memory that loads issued ahead may fill. Reductions and conversions need the rest.
PREFETCH_SHARE = 0.75


class Persistent(Knob):
    """Blocks to launch for each SM or CU; each then runs many of the kernel's programs, in a loop.

    A program's loads are issued while the one before it still computes or stores, and what all programs load alike is
    loaded once.
    """

    name = "persistent"
    accepted = range(1, 33)
    # A block that has a unit to itself needs more stages to hide latency, and has the shared memory for them.
    teams = (
        {"persistent": 1, "tma": "on", "specialize": "on"},
        {"persistent": 1, "tma": "on", "specialize": "on", "num_stages": 5},
        {"persistent": 2, "tma": "on", "specialize": "on"},
    )

    def offer(self, site: Site) -> Sequence[KnobValue]:
        programs = math.prod(site.facts.grid or [MOST_PROGRAMS - 1])
        if not site.target.units < programs < MOST_PROGRAMS:
            raise KnobRefused(f"it needs more programs than the GPU's {site.target.units} units, and under 2^30")
        if hazard := looping_hazard(site):
            raise KnobRefused(hazard)
        likeliest = (1, 2, 4) if site.ttir.find(*DOTS) else (4, 8, 2, 16)
        return [count for count in likeliest if count * site.target.units < programs] or [1]

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        blocks = pipeline.blocks = Blocks(int(value) * site.target.units, site.facts.grid)
        if blocks.grid and blocks.count >= math.prod(blocks.grid):
            raise KnobRefused(f"the grid has no more programs than {blocks.count} blocks")

        def loop_over_programs(text: str) -> str:
            edited = at_stage(site, Module(text))
            if hazard := looping_hazard(edited):
                raise KnobRefused(f"persistent does not apply: {hazard}")
            if any("tt.warp_specialize" in loop.regions[0].closer for loop in edited.ttir.find("scf.for")):
                raise KnobRefused("persistent does not apply to specialised warps")
            looped = at_stage(site, Module(_looped(edited, blocks)))
            _overlap_programs(looped, int(value))
            return str(looped.ttir)

        # On the text, so that it comes after the other knobs' edits, which see the author's loops and ids.
        pipeline.ttir_text.append(loop_over_programs)
        pipeline.ttgir.append(Rewrite("fuse_nested_loops", recompute_indices, ahead=True))


def _looped(site: Site, blocks: Blocks) -> str:
    """Block b runs programs b, b + count, and so on: the order in which the hardware would start them."""
    module, common = site.ttir, common_ops(site)
    *body, end = module.kernel.regions[0].ops
    before, inside, program = Arithmetic(module), Arithmetic(module), module.fresh_name()
    sizes = [before.emit(f"arith.constant {size}") for size in blocks.grid] if blocks.grid else _grid_arguments(module)
    first, step = before.emit("tt.get_program_id x"), before.emit(f"arith.constant {blocks.count}")
    total = before("muli", before("muli", sizes[0], sizes[1]), sizes[2])
    ids, rest = [], program
    for axis, size in enumerate(sizes):
        # The last axis in use needs no division, which keeps its addresses affine.
        is_last = math.prod(blocks.grid[axis + 1 :]) == 1 if blocks.grid else axis == 2
        ids.append(rest if is_last else inside("remui", rest, size))
        rest = before.zero if is_last else inside("divui", rest, size)
    for op in module.find(*GRID_READS):
        source = (ids if op.name == "tt.get_program_id" else sizes)[op.grid_axis]
        op.text = f"{op.results[0].name} = arith.addi {source}, {before.zero} : i32{op.location}"
    location = module.kernel.location
    module.kernel.regions[0].ops = [
        *(Op(line + location, "") for line in before.lines),
        *common,
        Op(f"scf.for {program} = {first} to {total} step {step} : i32 {{", ""),
        *(Op(line + location, "") for line in inside.lines),
        *(op for op in body if op not in common),
        Op("}" + location, ""),
        end,
    ]
    return str(module)


def _grid_arguments(module: Module) -> list[str]:
    names = [module.fresh_name() for _ in "xyz"]
    added = ", ".join(f"{name}: i32 {{{GRID_AXIS} = {axis} : i32}}" for axis, name in enumerate(names))
    head, end, tail = module.kernel.text.rpartition(") attributes {")
    module.kernel.text = head + ("" if head.endswith("(") else ", ") + added + end + tail
    return names


def _overlap_programs(site: Site, per_unit: int) -> None:
    loop = site.ttir.kernel.regions[0].ops[-2]
    is_safe, evaluator = may_load_ahead(site, loop), Evaluator(site)
    if is_safe and can_fuse(site, loop):
        loop.set_loop_attribute("tt.flatten", "unit")
        return
    # A loop of one iteration goes away once its bounds are folded in.
    is_innermost = all(op.name == "scf.for" and evaluator.trip_count(op) == 1 for op in inner_loops(loop))
    # Always stated: unasked, Triton pipelines any innermost loop with a dot.
    stages = _stages(site, loop, per_unit) if is_safe and is_innermost else 1
    loop.set_loop_attribute("tt.num_stages", f"{stages} : i32")


def _stages(site: Site, loop: Op, per_unit: int) -> int:
    tiles = [tile for op in loop.walk() if op.name in LOADS for tile in tensor_types(op.types)[-1:]]
    size = sum(math.prod(tile.shape) * bit_width(pointee(tile.element) or tile.element) // 8 for tile in tiles)
    ahead = int(PREFETCH_SHARE * site.target.shared_per_unit / per_unit / max(1, size))
    if site.target.vendor == "nvidia" and any(op.name in DOTS for op in loop.walk()):
        # A dot may read its operands straight from shared memory, so the current program's need buffers too.
        ahead = min(ahead, max(0, site.target.shared_per_program // max(1, size) - 1))
    return 1 + min(ahead, 2 if site.target.vendor == "nvidia" else 1)
