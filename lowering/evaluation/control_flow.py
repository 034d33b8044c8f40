"""Takes a kernel's loops, branches, early returns and calls once each, for all programs and iterations at a time."""

import functools
import graphlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtune.lowering.evaluation.domains import Conditions, conditions_of, conjuncts
from lowtune.lowering.evaluation.formulas import Formula, Index, alone, apply, number, substitute, tabulated, unknown
from lowtune.lowering.evaluation.tiles import Tile, chosen, holds, negation
from lowtune.lowering.evaluation.trace import Scope, Trace
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import NAME, Op, Region, Value

_TERMINATORS = ("scf.yield", "scf.condition", "tt.return", "cf.br", "cf.cond_br")
_MAX_TRIPS, _MAX_UNROLLED = 2**40, 32
# One iteration: from the carried values to the next ones.
Body = Callable[[list[Tile], Scope], list[Tile]]
# A way into a block: where it is taken, and the values that it passes.
Edge = tuple[Conditions, list[Tile]]


class Walk:
    def __init__(self, module: Module, trace: Trace) -> None:
        self._module, self._trace = module, trace
        self._tiles: dict[Value, Tile] = {}
        self._loop_names = (f"loop {count}" for count in itertools.count())

    def function(self, function: Op, arguments: list[Tile], scope: Scope) -> list[Tile]:
        """Early returns make several blocks, which never form a cycle."""
        (body,) = function.regions
        blocks: dict[str, list[Op]] = {"": []}
        parameters = {"": body.arguments[: len(arguments)]}
        for op in body.ops:
            if op.name == "label":
                label = re.findall(r"\^\w+", op.text)[0]
                blocks[label], parameters[label] = [], [each for each in body.arguments if f"{each.name}: " in op.text]
            else:
                blocks[next(reversed(blocks))].append(op)
        jumps = {label: re.findall(r"(\^\w+)(\(.*? : )?", ops[-1].text) for label, ops in blocks.items()}
        last_first = graphlib.TopologicalSorter({label: [to for to, _ in each] for label, each in jumps.items()})
        edges: dict[str | None, list[Edge]] = defaultdict(list, {"": [(scope.conditions, arguments)]})
        for label in reversed(list(last_first.static_order())):
            if not edges[label]:
                continue
            conditions, passed = _merged(edges[label])
            operands = self._block(blocks[label], parameters[label], passed, replace(scope, conditions=conditions))
            flags = [number(1)]
            if blocks[label][-1].name == "cf.cond_br":
                flags, operands = [operands[0].formula, negation(operands[0].formula)], operands[1:]
            for flag, (to, values) in zip(flags, jumps[label] or [(None, "")], strict=True):
                count = len(re.findall(NAME, values)) if to else len(operands)
                edges[to].append(((*conditions, *conditions_of(flag)), operands[:count]))
                operands = operands[count:]
        return _merged(edges[None])[1]

    def _region(self, region: Region, arguments: list[Tile], scope: Scope) -> list[Tile]:
        return self._block([op for op in region.ops if op.name != "label"], region.arguments, arguments, scope)

    def _block(self, ops: list[Op], parameters: list[Value], arguments: list[Tile], scope: Scope) -> list[Tile]:
        """Gives the operands of its last operation."""
        self._tiles.update(zip(parameters, arguments, strict=True))
        steps = {"scf.for": self._for, "scf.while": self._while, "scf.if": self._if, "tt.call": self._call}
        for op in ops:
            operands = [self._tiles[operand] for operand in op.operands]
            if op.name in _TERMINATORS:
                return operands
            results = steps.get(op.name, self._trace.run)(op, operands, scope)
            self._tiles.update(zip(op.results, results, strict=False))
        return []

    def _call(self, op: Op, tiles: list[Tile], scope: Scope) -> list[Tile]:
        symbol = re.findall(r'@(?:"[^"]*"|[\w.$]+)', op.text)[0]
        callee = next(function for function in self._module.find("tt.func") if f"{symbol}(" in function.text)
        return self.function(callee, tiles, scope)

    def _if(self, op: Op, tiles: list[Tile], scope: Scope) -> list[Tile]:
        flag = tiles[0].formula
        arms = [
            self._region(region, [], scope.given(conditions_of(taken)))
            for region, taken in zip(op.regions, (flag, negation(flag)), strict=False)
        ]
        return [chosen(flag, first, second) for first, second in zip(arms[0], arms[-1], strict=True)]

    def _for(self, op: Op, tiles: list[Tile], scope: Scope) -> list[Tile]:
        (start, stop, step), initial = (tile.formula for tile in tiles[:3]), tiles[3:]
        step = apply("max", step, number(1))
        trips = apply("max", apply("div", stop - start + step - 1, step), number(0))
        index = self._loop_index(trips)
        counter = start + alone(index) * step

        def body(carried: list[Tile], inside: Scope) -> list[Tile]:
            return self._region(op.regions[0], [Tile(counter), *carried], inside)

        inside = replace(scope, loops=(*scope.loops, index)).given(conjuncts([stop - counter - 1]))
        _, increments = self._rehearse(body, initial, inside)
        yielded = body(_advanced(initial, increments, alone(index), inside), inside)
        results = zip(_advanced(initial, increments, trips, scope), yielded, strict=True)
        return [replace(result, masks=last.masks_without(index)) for result, last in results]

    def _while(self, op: Op, initial: list[Tile], scope: Scope) -> list[Tile]:
        before, after = op.regions
        tested: list[Tile] = []

        def body(carried: list[Tile], inside: Scope) -> list[Tile]:
            tested[:] = self._region(before, carried, inside)
            return self._region(after, tested[1:], inside)

        endless = self._loop_index(number(_MAX_TRIPS))
        rehearsal = replace(scope, loops=(*scope.loops, endless))
        stand_ins, increments = self._rehearse(body, initial, rehearsal)
        flag, *forwarded = tested
        values = zip(stand_ins, _advanced(initial, increments, alone(endless), rehearsal), strict=True)
        conditions = substitute(conditions_of(flag.formula), {old.formula.nodes[0]: new.formula for old, new in values})
        if (counted := _trips(conditions, endless)) is None and (results := self._unrolled(op, initial, scope)):
            return results
        trips = counted or unknown(scope.indices(()))
        index = self._loop_index(trips)
        bounded = substitute(conditions, {endless: alone(index)}) if trips.is_known else [trips]
        inside = replace(scope, loops=(*scope.loops, index)).given(conjuncts(bounded))
        body(_advanced(initial, increments, alone(index), inside), inside)
        finals = dict(zip(stand_ins, _advanced(initial, increments, trips, scope), strict=True))
        return [finals.get(tile) or scope.anything(tile.shape) for tile in forwarded]

    def _unrolled(self, op: Op, carried: list[Tile], scope: Scope) -> list[Tile] | None:
        """Takes a short loop on known integers, such as a binary search, one iteration at a time."""
        (before, after), trace, results = op.regions, self._trace, None
        self._trace, inside = trace.blank(), scope
        for _ in range(_MAX_UNROLLED):
            flag, *forwarded = self._region(before, carried, inside)
            if (goes_on := tabulated(flag.formula)) is None:
                break
            if goes_on is number(0):
                results = forwarded
                trace.keep(self._trace)
                break
            yielded = self._region(after, forwarded, inside := scope.given(conditions_of(goes_on)))
            carried = [chosen(goes_on, new, old) for new, old in zip(yielded, carried, strict=True)]
            carried = [replace(each, formula=tabulated(each.formula) or each.formula) for each in carried]
        self._trace = trace
        return results

    def _loop_index(self, trips: Formula) -> Index:
        # An index of size 1 would vanish from the formulas, and with it the sign that a value changes in the loop.
        return Index(next(self._loop_names), min(max(2, trips.tight_bounds[1]), _MAX_TRIPS))

    def _rehearse(self, body: Body, initial: list[Tile], inside: Scope) -> tuple[list[Tile], list[Formula | None]]:
        """Runs the body off the record on stand-ins. Gives those, and what each gains where that is always the same."""
        stand_ins = [_forgotten(tile, inside) for tile in initial]
        trace, self._trace = self._trace, Trace(self._trace.memory)
        gains = [new.formula - old.formula for old, new in zip(stand_ins, body(stand_ins, inside), strict=True)]
        self._trace = trace
        return stand_ins, [None if inside.loops[-1] in gain.indices else gain for gain in gains]


def _advanced(initial: list[Tile], increments: list[Formula | None], trips: Formula, scope: Scope) -> list[Tile]:
    return [
        replace(tile, formula=tile.formula + trips * increment) if increment else _forgotten(tile, scope)
        for tile, increment in zip(initial, increments, strict=True)
    ]


def _forgotten(tile: Tile, scope: Scope) -> Tile:
    return replace(scope.anything(tile.shape), described=tile.described)


def _trips(conditions: Sequence[Formula], index: Index) -> Formula | None:
    """Of a `while` loop, if each of its conditions is fixed or runs out at a steady rate."""
    limits = []
    for condition in conditions:
        rate = -condition.terms.get(index, 0)
        room = condition + alone(index) * rate
        if rate < 0 or index in room.indices:
            return None
        limits.append(apply("div", room, number(rate)) + 1 if rate else holds(room) * _MAX_TRIPS)
    if not any(index in condition.indices for condition in conditions):
        return None
    return apply("max", functools.reduce(functools.partial(apply, "min"), limits), number(0))


def _merged(edges: list[Edge]) -> Edge:
    conditions, values = edges[0]
    for other_conditions, other_values in edges[1:]:
        common = tuple(each for each in conditions if each in other_conditions)
        ours, theirs = ([each for each in side if each not in common] for side in (conditions, other_conditions))
        flag, other_flag = (
            functools.reduce(functools.partial(apply, "min"), map(holds, side), number(1)) for side in (ours, theirs)
        )
        are_opposite = len(ours) == len(theirs) == 1 and ours[0] + theirs[0] is number(-1)
        conditions = common if are_opposite else common + conditions_of(apply("max", flag, other_flag))
        values = [chosen(other_flag, new, old) for new, old in zip(other_values, values, strict=True)]
    return conditions, values
