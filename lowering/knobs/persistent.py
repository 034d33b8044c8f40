"""Runs the kernel's programs in a loop, on a fixed number of blocks.

w = load(W)                      ->    w = load(W)
work(program_id(0), w)                 for program in range(program_id(0), programs, blocks):
                                           work(program, w)

An early return becomes a branch in that loop.
"""

import itertools
import math
import re
from collections.abc import Sequence

from lowtune.lowering.analysis.dataflow import DOTS, LOADS, ancestors, inner_loops
from lowtune.lowering.analysis.programs import GRID_READS, PURE, common_ops, looping_hazard, may_load_ahead
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.branches import nest_blocks, returns_early
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.ir.types import bit_width, pointee
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.knobs.hopper_warps import PREPARED
from lowtune.lowering.launch_plan import MOST_PROGRAMS, Blocks
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

# The part of a unit's shared memory that loads issued ahead may fill. Reductions and conversions need the rest.
PREFETCH_SHARE = 0.75


class Persistent(Knob):
    """Blocks to launch for each SM or CU; each then runs many of the kernel's programs, in a loop.

    A program's loads are issued while the one before it still computes or stores, and what all programs load alike is
    loaded once.
    """

    name = "persistent"
    accepted = range(1, 33)
    phase = Phase.PERSISTENCE
    # A block that has a unit to itself needs more stages to hide latency, and has the shared memory for them.
    joint_moves = (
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
        if any(loop.is_warp_specialized and not loop.has(PREPARED) for loop in site.module.root.loops):
            raise KnobRefused("its warps are specialised")
        likeliest = (1, 2, 4) if site.module.find(*DOTS) else (4, 8, 2, 16)
        return [count for count in likeliest if count * site.target.units < programs] or [1]

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        grid, groups = site.facts.grid, pipeline.plan.groups
        blocks = Blocks(int(value) * site.target.units, groups.grid(grid) if groups and grid else grid)
        if blocks.grid and blocks.number >= math.prod(blocks.grid):
            raise KnobRefused(f"the grid has no more programs than {blocks.number} blocks")

        def loop_over_programs(module: Module) -> None:
            has_branched = returns_early(module)
            nest_blocks(module)
            loop = _looped(site, blocks)
            if has_branched:
                # Triton neither fuses a loop nor issues a load ahead from inside a branch.
                loop.set_attribute("tt.num_stages", 1)
            else:
                _overlap_programs(site, loop, int(value))

        pipeline.plan = pipeline.plan._replace(blocks=blocks)
        pipeline.add(self.phase, loop_over_programs)
        pipeline.add(Phase.LOOP_FUSION, _recompute_indices)


def _looped(site: Site, blocks: Blocks) -> ForOp:
    """Block b runs programs b, b + number, and so on: the order in which the hardware would start them."""
    module, common, reads = site.module, common_ops(site), site.module.find(*GRID_READS)
    *body, end = module.kernel.body.ops
    before = Builder(module, body[0], like=module.kernel)
    sizes = [*map(before.constant, blocks.grid or ())] or [before.parameter("i32", grid_axis=n) for n in range(3)]
    first, step, zero = before.program_id(0), before.constant(blocks.number), before.constant(0)
    total = before.arith("muli", before.arith("muli", sizes[0], sizes[1]), sizes[2])
    loop = Builder(module, end, like=module.kernel).loop(first, total, step)
    inside, ids, rest = Builder(module, loop.body.ops[-1]), [], loop.counter
    for axis, size in enumerate(sizes):
        # The last axis in use needs no division, which keeps its addresses affine.
        is_last = math.prod(blocks.grid[axis + 1 :]) == 1 if blocks.grid else axis == 2
        ids.append(rest if is_last else inside.arith("remui", rest, size))
        rest = zero if is_last else inside.arith("divui", rest, size)
    for op in (op for op in body if op not in common):
        op.move_before(loop.body.ops[-1])
    for op in reads:
        op.replace_by((ids if op.name == "tt.get_program_id" else sizes)[op.axis])
    return loop


def _overlap_programs(site: Site, loop: ForOp, per_unit: int) -> None:
    is_safe, prover = may_load_ahead(site, loop), Prover(site)
    if is_safe and _can_fuse(loop, prover):
        loop.set_attribute("tt.flatten", True)
        return
    # A loop of one iteration goes away once its bounds are folded in.
    is_innermost = all(isinstance(op, ForOp) and prover.trip_count(op) == 1 for op in inner_loops(loop))
    # Always stated: unasked, Triton pipelines any innermost loop with a dot.
    loop.set_attribute("tt.num_stages", _stages(site, loop, per_unit) if is_safe and is_innermost else 1)


def _stages(site: Site, loop: ForOp, per_unit: int) -> int:
    tiles = [tile for op in loop.walk() if op.name in LOADS for tile in op.tiles[-1:]]
    size = sum(math.prod(tile.shape) * bit_width(pointee(tile.element) or tile.element) // 8 for tile in tiles)
    ahead = int(PREFETCH_SHARE * site.target.shared_per_unit / per_unit / max(1, size))
    if site.target.vendor == "nvidia" and any(op.name in DOTS for op in loop.walk()):
        # A dot may read its operands straight from shared memory, so the current program's need buffers too.
        ahead = min(ahead, max(0, site.target.shared_per_program // max(1, size) - 1))
    return 1 + min(ahead, 2 if site.target.vendor == "nvidia" else 1)


def _can_fuse(outer: ForOp, prover: Prover) -> bool:
    """Whether the program is one loop over a dot, of a known length. Triton's fusion mistakes a negative length."""
    loops = inner_loops(outer)
    if len(loops) != 1 or not isinstance(inner := loops[0], ForOp) or inner.parent is not outer:
        return False
    # Fusion puts what comes before the loop in a branch, out of which Triton cannot pass a descriptor's buffer.
    before = itertools.takewhile(lambda op: op is not inner, outer.walk())
    if any(op.name in ("tt.descriptor_load", "tt.descriptor_gather") for op in before):
        return False
    is_fixed = prover.scalar(inner.lower).number is not None and (prover.trip_count(inner) or 0) > 1
    is_unrolled = (inner.integer("tt.loop_unroll_factor") or 1) > 1
    return is_fixed and not is_unrolled and any(op.name in DOTS for op in inner.walk())


def _recompute_indices(module: Module) -> None:
    """Has the inner loop, and what follows it, compute their own tiles of indices from scalars.

    The fused loop would carry those tiles, starting from zeros. Triton then no longer knows that they are contiguous,
    and neither vectorises nor pipelines the accesses that they address or mask.
    """
    for outer in (op for op in module.kernel.body.ops if isinstance(op, ForOp) and op.is_flattened):
        ops = list(outer.regions[0].ops)
        for at, inner in ((at, op) for at, op in enumerate(ops) if op.name == "scf.for"):
            indices = [op for op in ops[:at] if _makes_indices(op)]
            _copy_for(module, indices, [*inner.walk()])
            _copy_for(module, indices, [each for op in ops[at + 1 :] for each in (op, *op.walk())])


def _makes_indices(op: Op) -> bool:
    tiles = op.tiles
    return op.name.startswith(PURE) and bool(tiles) and all(re.match(r"i\d|!tt.ptr", tile.element) for tile in tiles)


def _copy_for(module: Module, indices: list[Op], users: list[Op]) -> None:
    def step(value: Value) -> list[Value]:
        return value.owner.operands if value.owner in indices else []

    needed = {value.owner for value in ancestors((value for op in users for value in op.operands), step)}
    copies: dict[Value, Value] = {}
    for op in (op for op in indices if op in needed):
        Builder(module, users[0]).copy(op, copies)
    for user in users:
        for value in copies.keys() & set(user.operands):
            user.replace_operand(value, copies[value])
