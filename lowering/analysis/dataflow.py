"""Where values come from, through loops and branches."""

from collections.abc import Callable, Iterable

from lowtune.lowering.ir import Op, Value

LOADS = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")
STORES = ("tt.store", "tt.descriptor_store", "tt.descriptor_scatter")
ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce")
DOTS = ("tt.dot", "tt.dot_scaled")


def is_loaded(value: Value) -> bool:
    return value.owner.name in LOADS + ATOMICS


def sources(value: Value) -> list[Value]:
    """The values that flow directly into this one."""
    op = value.owner
    if op.name == "tt.func":
        branches = [inner for inner in op.regions[0].ops if inner.name.startswith("cf.")]
        is_parameter = f"{value.name}: " in op.text
        return [] if is_parameter else [operand for branch in branches for operand in branch.operands]
    if op.name == "scf.for":
        carried = value.index - value.is_argument
        if carried < 0:
            return op.operands[:3]
        return [op.operands[3 + carried], op.regions[0].ops[-1].operands[carried]]
    if op.name == "scf.if":
        return [op.operands[0], *(region.ops[-1].operands[value.index] for region in op.regions)]
    if op.name == "scf.while":
        before, after = op.regions
        if value in before.arguments:
            return [op.operands[value.index], after.ops[-1].operands[value.index]]
        return [before.ops[-1].operands[1 + value.index]]
    return op.operands


def ancestors(start: Iterable[Value], step: Callable[[Value], list[Value]] = sources) -> set[Value]:
    """The values reached by stepping back from `start`, itself included."""
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = set(step(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen


def depends_on_data(values: Iterable[Value]) -> bool:
    return any(is_loaded(value) for value in ancestors(values))


def innermost_loops(root: Op) -> list[Op]:
    """The `for` loops that hold no other loop: the only ones that Triton pipelines."""
    return [
        op
        for op in root.walk()
        if op.name == "scf.for" and not any(inner.name in ("scf.for", "scf.while") for inner in op.walk())
    ]
