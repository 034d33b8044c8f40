"""The values that a loop carries and whose iterations can be taken apart: sums, and values that advance steadily."""

from typing import NamedTuple

from lowtune.lowering.analysis.dataflow import ancestors, sources
from lowtune.lowering.analysis.divergence import may_divide_by_zero
from lowtune.lowering.analysis.programs import PURE
from lowtune.lowering.analysis.prover import varies_in
from lowtune.lowering.ir.ops import ForOp, IfOp, Op, Value

# For each operation that may pass a sum on, the sets of its `sources` that may hold the sum.
_PASSED_ON = {
    **dict.fromkeys(("arith.addf", "arith.addi"), ({0}, {1})),
    **dict.fromkeys(("arith.subf", "arith.subi", "tt.reshape"), ({0},)),
    **dict.fromkeys(("tt.dot", "tt.dot_scaled", "math.fma"), ({2},)),
    **dict.fromkeys(("arith.select", "scf.if"), ({1, 2},)),
    "scf.for": ({0, 1},),
}


class Stride(NamedTuple):
    """Each iteration applies the operation, such as a `tt.addptr`, with the same amount."""

    op: Op
    amount: Value


def additions(loop: ForOp, index: int) -> set[Op] | None:
    """The operations that pass the carried value on. None unless the loop only adds to it, and reads it nowhere."""
    start, inner = loop.carried[index], [value for op in loop.walk() for value in op.results]
    inner += [value for each in (loop, *loop.loops) for value in each.body.arguments]
    readers: dict[Value, list[Value]] = {}
    for value in inner:
        for source in sources(value):
            readers.setdefault(source, []).append(value)
    chain = ancestors([start], lambda value: readers.get(value, []))
    owners = {value.owner for value in chain - {start}}

    def passes_on(value: Value) -> bool:
        places = {place for place, source in enumerate(sources(value)) if source in chain}
        return places in _PASSED_ON.get(value.owner.name, ()) and not value.owner.has("allow_reorder")

    def is_link(user: Op) -> bool:
        return user in owners or (user.name == "scf.yield" and isinstance(user.parent, ForOp | IfOp))

    is_closed = all(is_link(user) for value in chain for user in value.users)
    return owners if is_closed and loop.yielded[index] in chain and all(map(passes_on, chain - {start})) else None


def strides(loop: ForOp, index: int) -> list[Stride] | None:
    """None unless the carried pointers or integers gain the same in each iteration."""
    latest, found = loop.yielded[index], []
    while latest is not loop.carried[index]:
        op = latest.owner
        if op.name not in ("tt.addptr", "arith.addi", "arith.subi") or not op.is_inside(loop):
            return None
        is_swapped = op.name == "arith.addi" and invariant_ops(op.operands[0], loop) is not None
        latest, amount = op.operands[:: -1 if is_swapped else 1]
        if invariant_ops(amount, loop) is None:
            return None
        found.append(Stride(op, amount))
    return found


def invariant_ops(value: Value, loop: ForOp) -> list[Op] | None:
    """The loop's operations that make the value, in order. None unless they could all run before the loop."""
    history = ancestors([value], lambda each: each.owner.operands if varies_in(each, loop) else [])
    ops = {each.owner for each in history if varies_in(each, loop)}
    if any(not op.name.startswith(PURE) or may_divide_by_zero(op) for op in ops):
        return None
    return [op for op in loop.walk() if op in ops]
