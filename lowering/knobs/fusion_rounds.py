"""Prepares a kernel for `program_fusion`, where a loop must see the same values in all the programs that run it.

That is a `while` loop, or a loop whose matmuls are to share their right side, such as a page of keys or an expert's
weights. Whether neighbours agree on those values, the *keys*, may depend on loaded data. So the loop runs in rounds.
In each, one program leads, and those that agree with it run the loop together, on the leader's keys.

for k in range(n):                ->    while any(pending):
    s += dot(q, load(K[seq] + k))           key = leaders(seq)
                                            if pending and seq == key:
                                                for k in range(n):
                                                    s += dot(q, load(K[key] + k))
                                                pending = False

Programs may also differ in where the loop ends, and in masks that matter only near that end. They then run together for
as long as no such mask matters to any, and finish in later rounds.
"""

import functools
from collections.abc import Iterable, Sequence

from lowtune.lowering.analysis.dataflow import DOTS, ancestors, sources
from lowtune.lowering.analysis.divergence import Divergence, free_values
from lowtune.lowering.analysis.programs import PURE
from lowtune.lowering.analysis.prover import Prover, varies_in
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.ir.types import TensorType
from lowtune.lowering.knobs.loop_split import Settled, settled_comparisons, settled_end, steps
from lowtune.lowering.site import Site

# A key is taken before these, so that Triton still knows the alignment of what they give.
_ALIGNING = ("arith.addi", "arith.subi", "arith.muli", "arith.shli", "arith.extsi", "arith.extui", "arith.trunci")
_REPEATABLE = (*PURE, "tt.load", "tt.fp_to_fp")
UNSHARED = "neighbouring programs multiply by different tiles, so their matmuls cannot be one"


def add_rounds(site: Site, size: int) -> Divergence:
    """For groups of `size` programs. Gives what then differs between them, or raises `KnobRefused`."""
    done: dict[Op, _Rounds] = {}
    while not (divergence := Divergence(site)).obstacle and divergence.unshared:
        # The last goes first, since an earlier loop's rounds would hide its results from the prover.
        last = divergence.unshared[-1]
        loop = last if last.name == "scf.while" else next(reversed(last.outer_loops), None)
        if loop is None or loop in done:
            raise KnobRefused(UNSHARED)
        done[loop] = _Rounds(site, divergence, loop)
        done[loop].add(size)
        _drop_unused(site.module.kernel)
    if divergence.obstacle:
        raise KnobRefused(divergence.obstacle)
    alone = [loop for loop, rounds in done.items() if any(key.owner.name == "tt.get_program_id" for key in rounds.keys)]
    dots = site.module.find(*DOTS)
    if dots and all(any(map(dot.is_inside, alone)) for dot in dots):
        raise KnobRefused(UNSHARED)
    return divergence


def _drop_unused(kernel: Op) -> None:
    for op in reversed([*kernel.walk()]):
        if op.name.startswith(_REPEATABLE) and not any(result.users for result in op.results):
            op.erase()


class _Rounds:
    def __init__(self, site: Site, divergence: Divergence, loop: Op) -> None:
        self._module, self._divergence, self._loop, self._prover = site.module, divergence, loop, Prover(site)
        self._keys_of = functools.cache(self._find_keys)
        self._leaders: dict[Value, Value] = {}
        # The comparisons that may differ between programs near the loop's end, and the keys that those need.
        self._settled: list[Settled] = []
        self._late_keys: list[Value] = []
        self._is_resumed = False
        self.keys = self._matmul_keys(loop) if isinstance(loop, ForOp) else self._while_keys(loop)

    def _while_keys(self, loop: Op) -> list[Value]:
        keys = self._keys_for(free_values(loop))
        if keys is None or any("!" in str(type_of(each)) for each in loop.results):
            raise KnobRefused("a `while` loop takes a tile that differs between programs, or gives a pointer")
        return keys

    def _matmul_keys(self, loop: ForOp) -> list[Value]:
        rights = [op.operands[1] for op in loop.find(*DOTS)]
        needed = self._feeding(rights)
        # A pointer that advances could not be taken up again where another round has left it.
        self._is_resumed = (
            needed.isdisjoint(loop.carried) and not loop.is_unsigned and (loop.step.owner.literal or 0) > 0
        )
        if self._is_resumed:
            masks = (each for each in settled_comparisons(loop, self._prover) if each.op.result in needed)
            found = {each: self._keys_for(self._feeding([each.op.result])) for each in masks}
            self._settled = [each for each, keys in found.items() if keys and self._is_plain(each.op)]
            self._late_keys = [key for each in self._settled for key in found[each] or ()]
            needed = self._feeding(rights, [each.op.result for each in self._settled])
            self._is_resumed = bool(self._late_keys) or loop.upper in self._divergence.values
        keys = self._keys_for([*needed, loop.lower, *([] if self._is_resumed else [loop.upper, loop.step])])
        if keys is None:
            raise KnobRefused(UNSHARED)
        return keys

    def _feeding(self, values: Iterable[Value], ends: Sequence[Value] = ()) -> set[Value]:
        """What they are made of within the loop, and what that takes from outside."""

        def step(value: Value) -> list[Value]:
            is_counter = value.is_argument and value.owner is self._loop and not value.index
            return sources(value) if varies_in(value, self._loop) and not is_counter and value not in ends else []

        return ancestors(values, step)

    def _is_plain(self, comparison: Op) -> bool:
        """Whether it can be made again from the counter and from keys."""
        inner = (each for each in self._feeding([comparison.result]) if varies_in(each, self._loop))
        return all(each.owner is self._loop or each.owner.name.startswith(PURE) for each in inner)

    def _keys_for(self, values: Iterable[Value]) -> list[Value] | None:
        """For those that come from outside the loop, in the kernel's order. None if keys cannot give one."""
        found = [self._keys_of(value) for value in values if not varies_in(value, self._loop)]
        keys = {key for each in found for key in each or ()}
        return None if None in found else [each for each in _values(self._module.kernel) if each in keys]

    def _find_keys(self, value: Value) -> frozenset[Value] | None:
        op = value.owner
        if value not in self._divergence.values:
            return frozenset()
        if str(type_of(value)) in ("i32", "i64") and op.name not in _ALIGNING:
            return frozenset([value])
        found = [*map(self._keys_of, op.operands)]
        if not op.name.startswith(_REPEATABLE) or op in self._divergence.on_written_storage or None in found:
            return None
        return frozenset(key for each in found for key in each or ())

    def add(self, size: int) -> None:
        loop, build = self._loop, TileBuilder(self._module, self._loop)
        self._id, results = build.program_id(0), [each for each in loop.results if each.users or self._is_resumed]
        if isinstance(loop, ForOp):
            state = [loop.initial[each.index] for each in results]
        else:
            state = [build.number(type_of(each), 0) for each in results]
        if isinstance(loop, ForOp) and self._is_resumed:
            progress = self._first_progress(loop)
        else:
            progress = [build.number(TensorType((), "i1"), 1)]
        # A round ends a program's loop, or the part of it that others can share.
        rounds = build.carrying_loop(size * (1 + self._is_resumed), [*progress, *state])
        for result, outcome in zip(results, rounds.results[len(progress) :], strict=True):
            result.replace_uses(outcome)
        build = TileBuilder(self._module, rounds.body.ops[-1], like=loop)
        leader = build.most(build.select(rounds.carried[0], self._id, -1))
        turn = build.branch(build.compare("sge", leader, 0), rounds.carried)
        _set_yield(rounds.body.ops[-1], turn.results)
        self._build = TileBuilder(self._module, end := turn.regions[0].ops[-1], like=loop)
        self._is_leader = self._build.compare("eq", self._id, leader)
        progress, state = rounds.carried[: len(progress)], rounds.carried[len(progress) :]
        _set_yield(end, self._round(progress, state, results, end))

    def _round(self, progress: list[Value], state: list[Value], results: list[Value], end: Op) -> list[Value]:
        loop, build = self._loop, self._build
        joins = self._agreeing(progress[0], [*self.keys, *progress[1:]])
        self._take_leaders_values()
        if isinstance(loop, ForOp) and self._is_resumed:
            joins, progress = self._resume(loop, joins, progress, state)
        else:
            progress = [build.apply("arith.xori", progress[0], joins)]
        if not isinstance(loop, ForOp):
            loop.move_before(end)
            return [*progress, *(build.select(joins, new, old) for new, old in zip(results, state, strict=True))]
        own = build.branch(joins, state)
        loop.move_before(own.regions[0].ops[-1])
        _set_yield(own.regions[0].ops[-1], results)
        return [*progress, *own.results]

    def _first_progress(self, loop: ForOp) -> list[Value]:
        """Whether a program has iterations left, and how many it has run."""
        wide = TileBuilder(self._module, loop, 64)
        self._start, self._stop = (wide.resized(bound, loop.bits) for bound in (loop.lower, loop.upper))
        self._shared_stop = settled_end(loop, self._settled, self._prover, wide)
        return [wide.compare("slt", self._start, self._stop), wide.constant(0)]

    def _resume(
        self, loop: ForOp, joins: Value, progress: list[Value], state: list[Value]
    ) -> tuple[Value, list[Value]]:
        """Gives the loop this round's iterations. Returns the programs that run them, and the progress after them."""
        build, (pending, trips), step = self._build, progress, loop.step.owner.literal or 1
        wide, narrow = (build.with_bits(bits) for bits in (64, loop.bits))
        reached = wide.arith("addi", wide.arith("muli", trips, step), self._start)
        can_share = build.compare("slt", reached, self._shared_stop)
        is_shared = build.compare("ne", self._picked(build.converted(can_share, "i32", is_signed=False)), 0)
        ends_alike = self._agreeing(joins, [*self._late_keys, self._stop])
        joins = build.select(is_shared, build.apply("arith.andi", joins, can_share), ends_alike)
        limit = build.select(is_shared, self._shared_stop, self._stop)
        stop = build.inverted(build.most(build.or_least(joins, build.inverted(limit))))
        # A multiple of the step, so that Triton still knows the alignment of the loop's addresses.
        ahead = narrow.arith("muli", narrow.resized(self._picked(trips), 64), step)
        loop.lower = narrow.arith("addi", ahead, loop.lower)
        loop.upper = narrow.resized(stop, 64)
        for position, value in enumerate(state, 3):
            loop.set_operand(position, value)
        is_done = build.apply("arith.andi", joins, build.compare("sge", stop, self._stop))
        after = build.select(joins, steps(wide, wide.arith("subi", stop, self._start), step), trips)
        return joins, [build.apply("arith.xori", pending, is_done), after]

    def _take_leaders_values(self) -> None:
        """In the loop, for whatever follows from the keys alone, and for the masks that do not matter yet."""
        for mask in self._settled:
            mask.op.replace_by(self._remade(mask.op.result, TileBuilder(self._module, mask.op), {}))
        for value in free_values(self._loop):
            if (keys := self._keys_of(value)) is not None and keys <= {*self.keys}:
                for user in [op for op in dict.fromkeys(value.users) if op is self._loop or op.is_inside(self._loop)]:
                    user.replace_operand(value, self._leaders_value(value))

    def _remade(self, value: Value, build: TileBuilder, copies: dict[Value, Value]) -> Value:
        if not varies_in(value, self._loop):
            return self._leaders_value(value)
        if value.owner is not self._loop and value not in copies:
            copies |= {each: self._remade(each, build, copies) for each in value.owner.operands}
            build.copy(value.owner, copies)
        return copies.get(value, value)

    def _leaders_value(self, value: Value) -> Value:
        if value not in self._divergence.values:
            return value
        if value in (self._keys_of(value) or ()):
            return self._picked(value)
        if value not in self._leaders:
            copies = {each: self._leaders_value(each) for each in value.owner.operands}
            self._leaders[value] = self._build.copy(value.owner, copies).results[value.index]
        return self._leaders[value]

    def _picked(self, key: Value) -> Value:
        if key not in self._leaders:
            divisor = None if key.owner.regions else key.hint("tt.divisibility")
            self._leaders[key] = self._build.most(self._build.or_least(self._is_leader, key), divisor)
        return self._leaders[key]

    def _agreeing(self, among: Value, keys: Iterable[Value]) -> Value:
        for key in dict.fromkeys(keys):
            among = self._build.apply("arith.andi", among, self._build.compare("eq", key, self._picked(key)))
        return among


def _values(kernel: Op) -> list[Value]:
    return [each for op in kernel.walk() for each in (*op.results, *(a for r in op.regions for a in r.arguments))]


def _set_yield(end: Op, values: Sequence[Value]) -> None:
    for position, value in enumerate(values):
        end.set_operand(position, value)
