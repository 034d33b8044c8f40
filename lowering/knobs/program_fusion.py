"""Runs neighbouring programs as one. Whatever differs between them gains a first axis, with a place for each.

id = program_id(0)                          ->    id = program_id(0) * 16 + arange(16)          [16]
x = load(X + id * 128 + arange(128))              live = id < programs                          [16]
w = load(W + arange(128))                         x = load(X + id * 128 + arange(128), live)    [16, 128]
if flag(id):                                      w = load(W + arange(128))                     [128]
    store(Y + id, sum(x * w))                     store(Y + id, sum(x * w, 1), live & flag(id))

A branch that programs take differently becomes a mask, and a loop runs as long as its longest program needs. A program
that is masked off touches no memory, fails no assertion, and divides only by 1.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.analysis.dataflow import DOTS
from lowtune.lowering.analysis.divergence import ACCESSES, Divergence, may_divide_by_zero
from lowtune.lowering.analysis.hazards import listens
from lowtune.lowering.analysis.programs import sharing_hazard
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, IfOp, Op, Value
from lowtune.lowering.ir.signatures import mask_of, retype, set_mask, set_result_types, shift_axes, type_of
from lowtune.lowering.ir.stacking import merged, stack_rows
from lowtune.lowering.ir.tile_builder import MOST, TileBuilder
from lowtune.lowering.ir.types import Shape, TensorType
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.knobs.fusion_rounds import add_rounds
from lowtune.lowering.launch_plan import MOST_PROGRAMS, Groups
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

# Elements of a fused tile: the most that are searched, and the most that compile in a reasonable time.
LARGEST_OFFERED, LARGEST_TILE = 2**14, 2**17
# The rows of a fused matmul that are searched. A warp group's instruction takes 64.
MATMUL_ROWS = (64, 128, 32)


class ProgramFusion(Knob):
    """Neighbouring programs along axis 0 that run as one, on tiles with one more axis.

    It gives work to programs that have too little, even where the host fixes the grid. What they all compute or load
    alike is done once. Matmuls that share their right side become one, with more rows.
    """

    name = "program_fusion"
    accepted = range(2, 65)
    phase = Phase.PROGRAM_FUSION
    moves_elements = reshapes_tiles = True
    # With fewer programs, it matters more that the longest start first.
    joint_moves = ({"program_fusion": 4, "specialize": "on", "num_stages": 3, "program_order": "grouped_reversed"},)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        programs = site.facts.grid[0] if site.facts.grid else MOST_PROGRAMS - 1
        if not 1 < programs < MOST_PROGRAMS:
            raise KnobRefused("it needs several programs along axis 0, and under 2^30")
        if hazard := sharing_hazard(site):
            raise KnobRefused(hazard)
        if listens(site.module.kernel) or any(op.is_volatile for op in site.module.find("tt.load")):
            raise KnobRefused("an atomic's result or a volatile load may be a signal from another program")
        divergence = add_rounds(site.at(Module(str(site.module))), 2)
        if 2 * (size := _largest_tile(divergence)) > LARGEST_TILE:
            raise KnobRefused(f"each program already has a tile of {size} elements")
        rows = max((op.shape[0] for op in divergence.own_ops if op.name in DOTS), default=0)
        if not (counts := [each // rows for each in MATMUL_ROWS if each > rows] if rows else [8, 16, 4, 32, 2, 64]):
            raise KnobRefused(f"each program's matmul already has {rows} rows")
        return [each for each in counts if each <= min(programs, LARGEST_OFFERED // size, self.accepted[-1])] or [2]

    def follows_tables(self, site: Site) -> bool:
        # On an H100, paged attention gained 2.3x on two long sequences, and took 2.4 times as long on 64 of one query.
        return bool(site.module.find(*DOTS)) and any(op.name in DOTS for op in Divergence(site).unshared)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        groups = Groups(int(value), site.facts.grid and site.facts.grid[0])
        pipeline.plan = pipeline.plan._replace(groups=groups)

        def fuse(module: Module) -> None:
            _Fusion(site.at(module), groups).run()
            if site.target.vendor == "amd" and any("x!tt.ptr" in op.types for op in module.find("arith.select")):
                # Triton's search for buffer accesses aborts on a choice between pointers for each element.
                pipeline.amd_switches["use_buffer_ops"] = False

        pipeline.add(self.phase, fuse)


def _largest_tile(divergence: Divergence) -> int:
    # A dot's right side is shared.
    return max((math.prod(op.shape) for op in divergence.own_ops), default=1)


class _Fusion:
    """Edits operations in place, in order. `live` masks the programs that run one; None stands for all."""

    def __init__(self, site: Site, groups: Groups) -> None:
        self._module, self._groups, self._divergence = site.module, groups, add_rounds(site, groups.size)
        if (size := _largest_tile(self._divergence) * groups.size) > LARGEST_TILE:
            raise KnobRefused(f"program_fusion does not apply: a tile would have {size} elements")
        self._length = 1 << (groups.size - 1).bit_length()
        # The values that have the new axis.
        self._fused = set(self._divergence.values)
        self._spans = self._equal_spans(site)

    def run(self) -> None:
        kernel, (size, programs) = self._module.kernel, self._groups
        ops, counts = list(kernel.body.ops), [op for op in kernel.find("tt.get_num_programs") if op.axis == 0]
        build = TileBuilder(self._module, ops[0], like=kernel)
        count = build.constant(programs) if programs else build.parameter("i32", grid_axis=0)
        # Counting from 1 hides that the first id is aligned. Triton would take every `n - id` to be aligned too.
        before = build.arith("subi", build.arith("muli", build.program_id(0), size), 1)
        places = build.range(self._length, start=1)
        self._ids = build.apply("arith.addi", build.stretched(before, (self._length,)), places)
        self._fused.add(self._ids)
        live = build.compare("sle", places, size) if size < self._length else None
        if not programs or programs % size:
            live = _both(build, live, build.compare("slt", self._ids, build.stretched(count, (self._length,))))
        self._blocks(ops, live)
        for op in counts:
            op.replace_by(count)
        if dots := [op for op in kernel.find(*DOTS) if op in self._divergence.own_ops]:
            stack_rows(self._module, dots, [op for op in kernel.find("tt.store") if op in self._divergence.own_ops])

    def _equal_spans(self, site: Site) -> dict[ForOp, Value]:
        """Computed before any type changes."""
        loops = [loop for loop in site.module.kernel.loops if loop in self._divergence.recounted]
        spans = {loop: span for loop in loops if (span := self._divergence.span(loop)) is not None}
        prover = Prover(site)
        return {loop: prover.built(span, TileBuilder(self._module, loop, loop.bits)) for loop, span in spans.items()}

    def _blocks(self, ops: list[Op], live: Value | None) -> None:
        """Early returns cut the kernel into blocks. They run one after another, each for the programs that reach it."""
        reaching: dict[str, Value] = {}
        self._at(ops[-1]).copy(next(op for op in ops if op.name == "tt.return")).move_after(ops[-1])
        for op in ops:
            build = self._at(op)
            if op.name.startswith("cf."):
                taken = self._spread(build, op.operands[0] if op.operands else build.number(TensorType((), "i1"), 1))
                for label, way in zip(op.labels, (taken, build.negated(taken)), strict=False):
                    way = _both(build, live, way)
                    reaching[label] = build.apply("arith.ori", reaching[label], way) if label in reaching else way
            elif op.name == "label":
                live = reaching[op.labels[0]]
            elif op.name != "tt.return":
                self._step(op, live)
                continue
            op.erase()

    def _step(self, op: Op, live: Value | None) -> None:
        if isinstance(op, ForOp):
            self._loop(op, live)
        elif isinstance(op, IfOp):
            (self._masked_branch if op.condition in self._fused else self._common_branch)(op, live)
        elif op.name == MOST:
            build = self._at(op)
            values = self._spread(build, op.operands[0])
            values = build.or_least(live, values) if live else values
            op.replace_by(build.maximum(values, op.integer("tt.divisibility")))
        elif op in self._divergence.own_ops:
            self._own(op, live)

    def _own(self, op: Op, live: Value | None) -> None:
        build = self._at(op)
        if op.name == "llvm.intr.assume":
            op.erase()
        elif op.name == "tt.get_program_id":
            op.replace_by(self._ids)
        elif op.name == "tt.splat":
            self._replace(op, self._across(build, op.operands[0], (self._length, *op.shape)))
        elif op.name == "tt.unsplat":
            self._replace(op, build.reshaped(op.operands[0], (self._length,)))
        elif op.name in DOTS:
            self._stacked_dot(op, build)
        elif op.name == "arith.select":
            self._replace(op, self._select(build, self._spread(build, op.operands[0]), *op.operands[1:]))
        else:
            is_guarded = op in self._divergence.speculated or op.operands[-1] in self._fused
            may_fail = op.name == "tt.gather" or (is_guarded and may_divide_by_zero(op))
            for position, operand in enumerate(op.operands):
                op.set_operand(position, self._spread(build, operand))
            shift_axes(op)
            retype(op, lambda kind: replace(kind, shape=(self._length, *kind.shape)))
            if live and may_fail:
                mask = self._across(build, live, op.shape)
                op.set_operand(1, build.select(mask, op.operands[1], op.name != "tt.gather"))
            elif live and op.name == "tt.assert":
                idle = self._across(build, build.negated(live), op.shape)
                op.set_operand(0, build.apply("arith.ori", op.operands[0], idle))
            elif live and op.name in ACCESSES:
                set_mask(op, _both(build, mask_of(op), self._across(build, live, op.shape)))

    def _stacked_dot(self, dot: Op, build: TileBuilder) -> None:
        """The programs' rows lie under each other, and share the right side."""
        shape, shapes = (self._length, *dot.shape), [each.shape for each in dot.tiles]
        for position in (0, 2):
            shapes[position] = merged((self._length, *shapes[position]))
            dot.set_operand(position, build.reshaped(self._spread(build, dot.operands[position]), shapes[position]))
        retype(dot, lambda kind: replace(kind, shape=shapes.pop(0)))
        users = list(dict.fromkeys(dot.result.users))
        self._fused.add(result := build.reshaped(dot.result, shape))
        result.owner.move_after(dot)
        for user in users:
            user.replace_operand(dot.result, result)

    def _common_branch(self, branch: IfOp, live: Value | None) -> None:
        for arm in branch.regions:
            for op in list(arm.ops):
                if op.name != "scf.yield":
                    self._step(op, live)
        if fused := [result for result in branch.results if result in self._fused]:
            for end, result in ((arm.ops[-1], result) for arm in branch.regions for result in fused):
                end.set_operand(result.index, self._spread(self._at(end), end.operands[result.index]))
            set_result_types(branch, [*map(type_of, branch.regions[0].ops[-1].operands)])

    def _masked_branch(self, branch: IfOp, live: Value | None) -> None:
        build = self._at(branch)
        for arm, taken in zip(branch.regions, (branch.condition, build.negated(branch.condition)), strict=False):
            inside = _both(build, live, taken)
            for op in [op for op in arm.ops if op.name != "scf.yield"]:
                # The arms may use the same names.
                op.rename(self._module.fresh_name())
                op.move_before(branch)
                self._step(op, inside)
        self._replace(branch, *(self._select(build, branch.condition, *branch.yielded(r)) for r in branch.results))

    def _loop(self, loop: ForOp, live: Value | None) -> None:
        body = [op for op in loop.body.ops if op.name != "scf.yield"]
        fused = [result.index for result in loop.results if result in self._fused]
        for index in fused:
            loop.set_operand(3 + index, self._spread(self._at(loop), loop.initial[index]))
        if fused:
            set_result_types(loop, [*map(type_of, loop.initial)])
        if loop in self._divergence.recounted:
            live = self._recount(loop, live)
        for op in body:
            self._step(op, live)
        for index in fused:
            build = self._at(end := loop.body.ops[-1])
            latest = self._spread(build, loop.yielded[index])
            if live and loop in self._divergence.uneven and loop.results[index].users:
                self._fused.add(latest)
                latest = self._select(build, live, latest, loop.carried[index])
            end.set_operand(index, latest)

    def _recount(self, loop: ForOp, live: Value | None) -> Value | None:
        """Makes it count from 0 to the longest span. Gives the programs that run an iteration."""
        before, start, readers = self._at(loop), loop.lower, list(dict.fromkeys(loop.counter.users))
        if not (span := self._spans.get(loop)):
            lower, upper = self._spread(before, start), self._spread(before, loop.upper)
            span = before.apply("arith.subi", before.apply("arith.maxsi", upper, lower), lower)
            self._fused.add(span)
        is_common = span not in self._fused and loop not in self._divergence.speculated
        if not is_common:
            span = self._spread(before, span)
            span = before.select(live, span, 0) if live else span
        loop.lower, loop.upper = before.number(type_of(loop.counter), 0), span if is_common else before.maximum(span)
        if loop in self._divergence.speculated:
            loop.set_operand(2, before.apply("arith.maxsi", loop.step, 1))
        inside = TileBuilder(self._module, loop.body.ops[0], like=loop)
        counter = inside.apply("arith.addi", start, inside.stretched(loop.counter, type_of(start).shape))
        if start in self._fused:
            self._fused.add(counter)
        for reader in readers:
            reader.replace_operand(loop.counter, counter)
        return live if is_common else inside.compare("slt", inside.stretched(loop.counter, (self._length,)), span)

    def _spread(self, build: TileBuilder, value: Value) -> Value:
        """With the new axis, if it has none."""
        if value in self._fused:
            return value
        shape = type_of(value).shape
        return build.stretched(build.expanded(value, 0) if shape else value, (self._length, *shape))

    def _across(self, build: TileBuilder, value: Value, shape: Shape) -> Value:
        """Each program's scalar, over its part of a fused tile."""
        for axis in range(len(type_of(value).shape), len(shape)):
            value = build.expanded(value, axis)
        return build.stretched(value, shape)

    def _select(self, build: TileBuilder, condition: Value, chosen: Value, other: Value) -> Value:
        """The condition has the new axis already."""
        chosen, other = self._spread(build, chosen), self._spread(build, other)
        return build.select(self._across(build, condition, type_of(chosen).shape), chosen, other)

    def _replace(self, op: Op, *values: Value) -> None:
        self._fused.update(values)
        op.replace_by(*values)

    def _at(self, op: Op) -> TileBuilder:
        return TileBuilder(self._module, op)


def _both(build: TileBuilder, first: Value | None, second: Value) -> Value:
    return build.apply("arith.andi", first, second) if first else second
