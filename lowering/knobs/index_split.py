"""Splits an axis of a flat index in two, so that what is the same along the inner one is computed or loaded once.

at = first + arange(1024)            ->    start = first + 64 * arange(16)           [16, 1]
channel = at % 64                          channel = start % 64 + arange(64)         [16, 64]
scale = load(S + at // 64 % 112)           scale = load(S + start // 64 % 112)       [16, 1]
store(Y + at, scale * channel)             store(Y + start + arange(64), ...)        [16, 64]

The new axes follow a quotient through elementwise operations and accesses. Any other operation gets its tile back in
the old shape, with the same elements in the same order.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.dataflow import ELEMENTWISE
from lowtune.lowering.analysis.hazards import shares_written_storage
from lowtune.lowering.analysis.intervals import index_intervals, tile_divisions
from lowtune.lowering.analysis.runs import Runs
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.signatures import drop_hints, has_plain_types, retype, type_of
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.ir.types import Shape
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.knobs.unsigned_indices import drop_signs
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

# Triton makes vectors along one axis only, so a shorter inner axis would narrow the accesses. Beyond the second
# length, a longer one does not widen them.
SHORTEST_RUN, WIDEST_VECTOR = 4, 16
_MOVES = ("tt.broadcast", "tt.expand_dims")


class IndexSplit(Knob):
    """Whether an index that is divided and taken modulo becomes two axes, so that each quotient is used once.

    Examples: a generated kernel's flat index, and the row of a matrix of packed integers. It includes
    `unsigned_indices`.
    """

    name = "index_split"
    accepted = ("on", "off")
    phase = Phase.INDEX_SPLIT
    moves_elements = reshapes_tiles = True

    def offer(self, site: Site) -> Sequence[KnobValue]:
        _choose_split(site, Runs(site, index_intervals(site)))
        if site.options["num_ctas"] > 1:
            raise KnobRefused("Triton may fail to reshape a tile that a cluster shares")
        return ("on",)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        if value == "on":
            intervals = index_intervals(site)
            split = _choose_split(site, runs := Runs(site, intervals))
            pipeline.add(self.phase, lambda module: _Splitting(site.at(module), runs, split).run())
            drop_signs(site, pipeline, intervals.largest_grid)


@dataclass(frozen=True)
class _Split:
    """An axis of `outer * inner` elements becomes two."""

    outer: int
    inner: int
    # Those that gain from it, each with its axis.
    divisions: dict[Op, int]


def _choose_split(site: Site, runs: Runs) -> _Split:
    found = [(op, axis, runs.undivided(op, axis)) for op in tile_divisions(site) for axis in range(len(op.shape))]
    gains = Counter[tuple[int, int]]()
    for length, inner in sorted(
        {(op.shape[axis], run) for op, axis, run in found if run >= SHORTEST_RUN}, reverse=True
    ):
        served = sum(op.shape[axis] == length and run >= inner for op, axis, run in found)
        gains[length, inner] = served * min(inner, WIDEST_VECTOR)
    if not gains:
        raise KnobRefused(f"no index that provably counts up from 0 or more is divided by a multiple of {SHORTEST_RUN}")
    ((length, inner), _), *_ = gains.most_common()
    divisions = {op: axis for op, axis, run in found if op.shape[axis] == length and run >= inner}
    return _Split(length // inner, inner, divisions)


class _Splitting:
    """Builds each split operation beside the old one. A new axis has length 1 where nothing varies along it."""

    def __init__(self, site: Site, runs: Runs, split: _Split) -> None:
        self._module, self._runs, self._split = site.module, runs, split
        # Only threads' own order protects these, so they keep one shape.
        self._pinned = {each.op for each in find_accesses(site) if shares_written_storage(site, each)}
        # By the old value, its axis and its split tile.
        self._done: dict[Value, tuple[int, Value]] = {}
        # What was built for the operation at hand.
        self._built: dict[tuple[Value, int, bool], Value] = {}

    def run(self) -> None:
        replaced = []
        for op in list(self._module.kernel.walk()):
            if (axis := self._axis_of(op)) is not None:
                self._built.clear()
                results = self._rebuilt(TileBuilder(self._module, op), op, axis, False)
                self._done |= {old: (axis, new) for old, new in zip(op.results, results, strict=True)}
                replaced.append(op)
        for op in reversed(replaced):
            for old in (old for old in op.results if old.users):
                build, (axis, new), shape = TileBuilder(self._module, op), self._done[old], type_of(old).shape
                old.replace_uses(build.reshaped(build.stretched(new, self._whole(shape, axis)), shape))
            op.erase()

    def _axis_of(self, op: Op) -> int | None:
        """None for an operation that stays as it is."""
        if op in self._split.divisions:
            return self._split.divisions[op]
        is_access = op.name in ("tt.load", "tt.store", "tt.atomic_rmw") and not (op in self._pinned or op.is_volatile)
        if not (is_access or op.name in ("tt.assert", *_MOVES) or _is_elementwise(op)):
            return None
        axis = next((self._done[each][0] for each in op.operands if each in self._done), None)
        return None if axis is None else axis + (op.name == "tt.expand_dims" and op.axis <= axis)

    def _tile(self, build: TileBuilder, value: Value, axis: int, starts_only: bool = False) -> Value:
        """The value, split. With `starts_only`, of a value that counts up, it is each run's first element."""
        op, kind = value.owner, type_of(value)
        starts_only = starts_only and self._runs.length(value, axis) >= self._split.inner
        if not kind.shape:
            return value
        if not starts_only and value in self._done and self._done[value][0] == axis:
            return self._done[value][1]
        if (key := (value, axis, starts_only)) not in self._built:
            is_index = _is_elementwise(op) and kind.element[0] in "i!"
            if kind.shape[axis] == 1:
                self._built[key] = build.expanded(value, axis)
            elif not value.is_argument and (
                is_index or op.name in ("tt.make_range", "tt.splat", "arith.constant", *_MOVES)
            ):
                (self._built[key],) = self._rebuilt(build, op, axis, starts_only)
            else:
                self._built[key] = build.reshaped(value, self._whole(kind.shape, axis))
        return self._built[key]

    def _rebuilt(self, build: TileBuilder, op: Op, axis: int, starts_only: bool) -> list[Value]:
        if op.name == "tt.make_range":
            rows = build.apply("arith.muli", build.range(self._split.outer), self._split.inner)
            starts = build.expanded(build.apply("arith.addi", rows, op.integer("start") or 0), 1)
            return [starts if starts_only else self._counted_up(build, starts, 0)]
        if op.name == "tt.expand_dims":
            source = self._tile(build, op.operands[0], axis - (op.axis < axis), starts_only)
            return [build.expanded(source, op.axis + (op.axis > axis))]
        if op.name == "tt.broadcast":
            source = self._tile(build, op.operands[0], axis, starts_only)
            return [build.stretched(source, _replaced(op.shape, axis, type_of(source).shape[axis : axis + 2]))]
        if self._runs.undivided(op, axis) >= self._split.inner:
            result = self._copied(build, op, axis, True)
            if op.name != "arith.remsi" or starts_only:
                return result
            # This changes no value. Triton forgets a remainder's alignment on an axis of length 1, and would load
            # an element at a time.
            starts = build.apply("arith.divsi", result[0], self._split.inner)
            return [self._counted_up(build, build.apply("arith.muli", starts, self._split.inner), axis)]
        return self._copied(build, op, axis, starts_only)

    def _copied(self, build: TileBuilder, op: Op, axis: int, starts_only: bool) -> list[Value]:
        """The same operation on its split operands, in the least shape that holds them all."""
        tiles = {each: self._tile(build, each, axis, starts_only) for each in op.operands}
        parts = [shape[axis : axis + 2] for each in tiles.values() if (shape := type_of(each).shape)]
        shape = _replaced(op.shape, axis, tuple(map(max, zip((1, 1), (1, 1), *parts, strict=True))))
        if op.name in ("tt.store", "tt.atomic_rmw"):
            shape = self._whole(op.shape, axis)
        operands = {old: build.stretched(new, shape) for old, new in tiles.items() if type_of(new).shape}
        copy = build.copy(op, operands)
        drop_hints(copy)
        retype(copy, lambda kind: replace(kind, shape=kind.shape and shape))
        return copy.results

    def _counted_up(self, build: TileBuilder, starts: Value, axis: int) -> Value:
        """Whole runs, from their first elements."""
        kind, places = type_of(starts), build.range(self._split.inner)
        for other in (other for other in range(len(kind.shape)) if other != axis + 1):
            places = build.expanded(places, other)
        shape = _replaced(kind.shape, axis + 1, (self._split.inner,))
        places = build.stretched(build.converted(places, kind.element), shape)
        return build.apply("arith.addi", build.stretched(starts, shape), places)

    def _whole(self, shape: Shape, axis: int) -> Shape:
        return _replaced(shape, axis, (self._split.outer, self._split.inner))


def _replaced(shape: Shape, axis: int, lengths: Shape) -> Shape:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _is_elementwise(op: Op) -> bool:
    is_pure_call = op.name == "tt.extern_elementwise" and op.word("pure") == "true" and "ptr" not in op.types
    is_known = is_pure_call or op.name.startswith((*ELEMENTWISE, "tt.addptr"))
    return is_known and len(op.results) == 1 and has_plain_types(op)
