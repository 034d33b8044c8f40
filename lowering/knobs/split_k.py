"""Shares a program's accumulating loop among several programs. One binary is launched twice.

total = first                      ->    if the grid has 4 times its layers along axis 2:
for k in range(0, n, 64):                    total = 0
    total += f(p, k)                         for k in this program's quarter of range(0, n, 64):
    p += step                                    total += f(p, k)        # p starts where the quarter does
store(Out, g(total))                             p += step
                                             store(workspace[part, program], total)
                                             return
                                         total = first + workspace[0, program] + ... + workspace[3, program]
                                         store(Out, g(total))

The first launch writes only the workspace. The second has the kernel's own grid, and runs all of it but the loop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.accumulators import Stride, additions, invariant_ops, strides
from lowtune.lowering.analysis.dataflow import DOTS
from lowtune.lowering.analysis.programs import GRID_READS, sharing_hazard
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.branches import blocks_of
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.ir.signatures import UNKNOWN, type_of
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.ir.types import TensorType, bit_width
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.launch_plan import ALIGNMENT, LARGEST_WORKSPACE, MOST_LAYERS, Parts
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

# Programs for each unit: the most that a kernel may have, the likeliest after the split, and the most searched.
FEW_PROGRAMS, LIKELIEST_PROGRAMS, MOST_SEARCHED = 4, 2, 16
# Iterations that are worth a program.
SHORTEST_PART = 2
# Registers of a thread that the second launch may fill with partial sums. The first launch has to reserve them too.
SUMMED_AT_ONCE = 32


class SplitK(Knob):
    """A program's accumulating loop is shared among several programs.

    Each leaves its partial sum in a workspace. A second launch adds them in a fixed order, and runs the rest of the
    kernel. It is for a long loop in a kernel with too few programs to fill the GPU.
    """

    name = "split_k"
    accepted = range(2, 33)
    # Its edit comes last, so that it shares out the loop as the other knobs have left it.
    phase = Phase.PROGRAM_FUSION
    # The second launch has neither the loop's layouts nor its barriers.
    moves_elements = reshapes_tiles = True
    # It adds a call of the allocator and one of the launcher. A kernel this short already waits for the host.
    shortest_us = 20
    # Unpacking weights keeps more programs busy only once each word is loaded once.
    joint_moves = ({"split_k": 4, "index_split": "on"},)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        shared, units = _shared_loop(site), site.target.units
        programs, trips = math.prod(site.facts.grid or [1]), Prover(site).trip_count(shared.loop)
        if programs > FEW_PROGRAMS * units:
            raise KnobRefused(f"its {programs} programs already fill the GPU's {units} units")
        if trips is not None and trips < 2 * SHORTEST_PART:
            raise KnobRefused(f"its loop has fewer than {2 * SHORTEST_PART} iterations")
        # This refuses a kernel whose least workspace is too large.
        _parts(site, shared, 2)
        most = min(MOST_SEARCHED * units, LARGEST_WORKSPACE // sum(shared.sizes)) // max(1, programs)
        counts = [n for n in (2, 4, 8, 16, 32) if n <= most and (trips is None or n * SHORTEST_PART <= trips)]
        return sorted(counts, key=lambda n: abs(math.log(n * max(1, programs) / (LIKELIEST_PROGRAMS * units))))

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def share(module: Module) -> None:
            if pipeline.plan.groups or pipeline.plan.blocks:
                raise KnobRefused("split_k makes more programs, and program_fusion and persistent make fewer")
            _Sharing(site.at(module), int(value)).run()

        pipeline.plan = pipeline.plan._replace(parts=_parts(site, _shared_loop(site), int(value)))
        pipeline.add(Phase.LOOP_SHARING, share)


@dataclass(frozen=True)
class _SharedLoop:
    loop: ForOp
    # Both go by their places among the carried values.
    sums: dict[int, TensorType]
    advancing: dict[int, list[Stride]]
    # The first operation of each block that an early return leads to, in place of the loop.
    bypasses: list[Op]

    @property
    def sizes(self) -> list[int]:
        """Of each sum, in bytes."""
        return [math.prod(kind.shape) * bit_width(kind.element) // 8 for kind in self.sums.values()]


def _parts(site: Site, shared: _SharedLoop, count: int) -> Parts:
    most = min(FEW_PROGRAMS * site.target.units, MOST_LAYERS // count, LARGEST_WORKSPACE // (count * sum(shared.sizes)))
    if math.prod(site.facts.grid or [1]) > most:
        raise KnobRefused(f"{count} partial sums for each program would take over {LARGEST_WORKSPACE >> 20} MiB")
    return Parts(count, shared.sizes, most)


def _shared_loop(site: Site) -> _SharedLoop:
    """The first that can be shared."""
    loops = [op for op in site.module.kernel.body.ops if isinstance(op, ForOp) and op.results]
    if not loops:
        raise KnobRefused("the kernel has no `for` loop that carries a sum, outside other loops and branches")
    if hazard := sharing_hazard(site):
        raise KnobRefused(hazard)
    refusals = []
    for loop in loops:
        try:
            return _examined(site, loop)
        except KnobRefused as refusal:
            refusals.append(f"the loop at line {site.module.source_line(loop)} {refusal}")
    raise KnobRefused(refusals[0])


def _examined(site: Site, loop: ForOp) -> _SharedLoop:
    if loop.is_unsigned or any(each.is_warp_specialized for each in (loop, *loop.loops)):
        raise KnobRefused("has unsigned bounds, or specialised warps")
    before, bypasses = _ways_to(site.module, loop)
    writes = {access.op: access for access in find_accesses(site) if access.writes}
    for op in (each for outer in (*before, loop) for each in (outer, *outer.walk())):
        place = "holds" if op.is_inside(loop) else "follows"
        if op in writes:
            raise KnobRefused(f"{place} a write to {writes[op].label}, and only the second launch may write")
        if op.is_volatile or op.name == "tt.call" or op.name.endswith(".barrier"):
            raise KnobRefused(f"{place} a barrier, a `volatile` load or a `noinline` call")
    advancing = {index: found for index in range(len(loop.results)) if (found := strides(loop, index)) is not None}
    sums = {index: _sum_type(loop, index) for index in range(len(loop.results)) if index not in advancing}
    if not sums:
        raise KnobRefused("carries no sum")
    if UNKNOWN in map(type_of, [*loop.initial, *(stride.amount for each in advancing.values() for stride in each)]):
        raise KnobRefused("takes a start or a step straight from a descriptor or a branch that returns")
    return _SharedLoop(loop, sums, advancing, bypasses)


def _sum_type(loop: ForOp, index: int) -> TensorType:
    if (ops := additions(loop, index)) is None:
        raise KnobRefused(
            "carries a value that is neither a plain sum nor advanced by a fixed step, as a running maximum or an "
            "online softmax does"
        )
    if (kind := type_of(loop.results[index])).element not in ("f32", "f64", "i32", "i64"):
        raise KnobRefused(f"sums in {kind.element}, where the order of the terms changes the result too much")
    if any(op.name in DOTS and (op.name != "tt.dot" or op.tiles[0].element.startswith("f8")) for op in ops):
        raise KnobRefused("sums fp8 or scaled products within a dot, which may keep fewer than 32 bits")
    return kind


def _ways_to(module: Module, loop: ForOp) -> tuple[list[Op], list[Op]]:
    """The outermost operations that may run before the loop, and the starts of the blocks that branch off them."""
    blocks = {label: [op for op in ops if op.name != "label"] for label, ops in blocks_of(module).items()}
    own = next(label for label, ops in blocks.items() if loop in ops)
    leading = [own]
    for target in leading:
        leading += [label for label, ops in blocks.items() if target in ops[-1].labels and label not in leading]
    before = [*(op for label in leading[1:] for op in blocks[label]), *blocks[own][: blocks[own].index(loop)]]
    targets = dict.fromkeys(target for label in leading[1:] for target in blocks[label][-1].labels)
    starts = (blocks[label][0] for label in targets if label not in leading)
    return before, [op for op in starts if op.name != "tt.return"]


class _Sharing:
    def __init__(self, site: Site, count: int) -> None:
        self._site, self._module, self._shared, self._count = site, site.module, _shared_loop(site), count
        self._loop = self._shared.loop

    def run(self) -> None:
        module, loop, sums = self._module, self._loop, self._shared.sums
        build = TileBuilder(module, module.kernel.body.ops[0], like=loop)
        # AMD's buffer instructions need the range.
        hints = {"workspace": 1, "divisibility": ALIGNMENT, "pointer_range": 32}
        homes = {index: build.parameter(f"!tt.ptr<{kind.element}>", **hints) for index, kind in sums.items()}
        layers, layer = build.parameter("i32", grid_axis=2), build.program_id(2)
        is_second = build.compare("eq", launched := build.num_programs(2), layers)
        part, own_layer = build.arith("divui", layer, layers), build.arith("remui", layer, layers)
        # The first launch's programs are numbered part by part, so a number is also a place in the workspace.
        number, programs = layer, layers
        for axis in (1, 0):
            number = build.arith("addi", build.arith("muli", number, build.num_programs(axis)), build.program_id(axis))
            programs = build.arith("muli", programs, build.num_programs(axis))
        for op in self._shared.bypasses:
            TileBuilder(module, op).return_unless(is_second)
        build = TileBuilder(module, loop, loop.bits)
        trips, copies = self._trips(build), self._hoisted(build)
        end = build.return_unless(is_second)
        share = self._share(TileBuilder(module, end, loop.bits), part, trips, copies)
        for index, home in homes.items():
            build = TileBuilder(module, end)
            build.store(_tile_at(build, home, number, sums[index]), share.results[index])
        results = self._summed(homes, number, programs)
        build = TileBuilder(module, loop)
        results |= {index: self._advanced(build, index, trips, copies) for index in self._shared.advancing}
        loop.replace_by(*(results[index] for index in sorted(results)))
        # Last, since the copies of the loop and of its strides may read the grid too.
        for op in module.kernel.find(*GRID_READS):
            if op.axis == 2 and op.result not in (layer, launched):
                op.replace_by(own_layer if op.name == "tt.get_program_id" else layers)

    def _trips(self, build: TileBuilder) -> Value:
        """As an unsigned number, which cannot overflow."""
        loop = self._loop
        span = build.arith("subi", build.arith("maxsi", loop.upper, loop.lower), loop.lower)
        step = build.arith("maxsi", loop.step, 1)
        whole, rest = build.arith("divui", span, step), build.arith("remui", span, step)
        return build.arith("addi", whole, build.arith("minui", rest, 1))

    def _hoisted(self, build: TileBuilder) -> dict[Value, Value]:
        """Copies of the strides that are computed within the loop."""
        copies: dict[Value, Value] = {}
        for stride in (stride for each in self._shared.advancing.values() for stride in each):
            for op in invariant_ops(stride.amount, self._loop) or ():
                build.copy(op, copies)
        return copies

    def _share(self, build: TileBuilder, part: Value, trips: Value, copies: dict[Value, Value]) -> Op:
        """A copy of the loop for one part. The first parts have one more iteration, if some are left over."""
        loop, own = self._loop, build.resized(part, 32)
        each, rest = build.arith("divui", trips, self._count), build.arith("remui", trips, self._count)
        first, last = (
            build.arith("addi", build.arith("muli", n, each), build.arith("minui", n, rest))
            for n in (own, build.arith("addi", own, 1))
        )
        # Multiples of the step, so that Triton still knows the alignment of the addresses.
        bounds = [build.arith("addi", build.arith("muli", n, loop.step), loop.lower) for n in (first, last)]
        initial = {index: build.number(kind, 0) for index, kind in self._shared.sums.items()}
        initial |= {index: self._advanced(build, index, first, copies) for index in self._shared.advancing}
        share = build.copy(loop)
        for position, value in (*enumerate(bounds), *((3 + index, value) for index, value in initial.items())):
            share.set_operand(position, value)
        return share

    def _advanced(self, build: TileBuilder, index: int, iterations: Value, copies: dict[Value, Value]) -> Value:
        """A carried value after some iterations. A pointer's steps may add up to more than 32 bits."""
        value = self._loop.initial[index]
        for op, amount in self._shared.advancing[index]:
            operation, amount = op.name, copies.get(amount, amount)
            amount = build.converted(amount, "i64") if operation == "tt.addptr" else amount
            kind = type_of(amount)
            times = build.stretched(build.converted(iterations, kind.element, is_signed=False), kind.shape)
            gain = build.apply("arith.muli", amount, times)
            value = build.offset(value, gain) if operation == "tt.addptr" else build.apply(operation, value, gain)
        return value

    def _summed(self, homes: dict[int, Value], number: Value, programs: Value) -> dict[int, Value]:
        """Each sum's initial value plus its parts, in their order."""
        build, initial = TileBuilder(self._module, self._loop), [self._loop.initial[index] for index in homes]
        loop = build.carrying_loop(self._count, initial)
        inside = TileBuilder(self._module, end := loop.body.ops[-1])
        place = inside.arith("addi", inside.arith("muli", loop.counter, programs), number)
        for position, (home, total) in enumerate(zip(homes.values(), loop.carried, strict=True)):
            kind = type_of(total)
            part = inside.loaded(_tile_at(inside, home, place, kind))
            end.set_operand(position, inside.apply(f"arith.add{kind.element[0]}", total, part))
        # Unrolled, its loads are in flight together.
        threads = self._site.options["num_warps"] * self._site.target.warp_size
        together = max(1, SUMMED_AT_ONCE * 4 * threads // sum(self._shared.sizes))
        loop.set_attribute("tt.loop_unroll_factor", min(self._count, together))
        return dict(zip(homes, loop.results, strict=True))


def _tile_at(build: TileBuilder, home: Value, place: Value, kind: TensorType) -> Value:
    """Pointers to one of a row of tiles. `LARGEST_WORKSPACE` keeps their offsets within 32 bits."""
    start = build.offset(home, build.arith("muli", place, math.prod(kind.shape)))
    offsets = build.number(replace(kind, element="i32"), 0)
    for axis, length in enumerate(kind.shape):
        along = build.apply("arith.muli", build.range(length), math.prod(kind.shape[axis + 1 :]))
        for other in (other for other in range(len(kind.shape)) if other != axis):
            along = build.expanded(along, other)
        offsets = build.apply("arith.addi", offsets, build.stretched(along, kind.shape))
    return build.offset(build.stretched(start, kind.shape), offsets)
