"""Where values come from, through loops and branches."""

from collections.abc import Callable, Iterable

from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, FuncOp, IfOp, Op, Value

LOADS: tuple[str, ...] = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")
STORES: tuple[str, ...] = ("tt.store", "tt.descriptor_store", "tt.descriptor_scatter")
ATOMICS: tuple[str, ...] = ("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce")
# Triton 3.9 has these too. Like the others, they are taken to both read and write.
SIGNALS = ("tt.atomic_load", "tt.atomic_store", "tt.atomic_poll")
ATOMICS += SIGNALS
# What Triton's later passes turn these into.
COPIES_TO_SHARED = ("ttg.async_copy_global_to_local", "amdg.buffer_load_to_local")
LOADS += (*COPIES_TO_SHARED, "amdg.buffer_load", "ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather")
STORES += ("amdg.buffer_store", "ttng.async_tma_copy_local_to_global", "ttng.async_tma_scatter")
ATOMICS += ("amdg.buffer_atomic_rmw", "amdg.buffer_atomic_cas", "ttng.async_tma_reduce")
DOTS = ("tt.dot", "tt.dot_scaled")
DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
ELEMENTWISE = ("arith.", "math.", "tt.fp_to_fp", "tt.bitcast", "tt.clampf", "tt.precise_", "tt.mulhiui")
ELEMENTWISE_CALLS = ("tt.extern_elementwise", "tt.elementwise_inline_asm")


def is_loaded(value: Value) -> bool:
    return value.owner.name in LOADS + ATOMICS


def address(op: Op) -> Value:
    """An access's pointers, base pointer or descriptor. The last two are printed before brackets."""
    return next((operand for operand in op.operands if f"{operand.name}[" in op.text), op.operands[0])


def elementwise_sources(value: Value) -> list[Value]:
    """The operands, where each element of the value comes from the same element of theirs."""
    return value.owner.operands if value.owner.name.startswith(ELEMENTWISE + ELEMENTWISE_CALLS) else []


def unexpanded(value: Value) -> Value:
    """What it repeats, over new axes or along its own."""
    while value.owner.name in ("tt.splat", "tt.broadcast", "tt.expand_dims"):
        value = value.owner.operands[0]
    return value


def sources_until_loads(value: Value) -> list[Value]:
    return [] if is_loaded(value) else sources(value)


def sources(value: Value) -> list[Value]:
    """The values that flow directly into this one."""
    op = value.owner
    if isinstance(op, FuncOp):
        branches = [inner for inner in op.regions[0].ops if inner.name.startswith("cf.")]
        return [] if value in op.parameters else [operand for branch in branches for operand in branch.operands]
    if isinstance(op, ForOp):
        carried = value.index - value.is_argument
        if carried < 0:
            return op.operands[:3]
        return [op.initial[carried], op.yielded[carried]]
    if isinstance(op, IfOp):
        return [op.condition, *op.yielded(value)]
    if op.name == "scf.while":
        before, after = op.regions
        if value in before.arguments:
            return [op.operands[value.index], after.ops[-1].operands[value.index]]
        return [before.ops[-1].operands[1 + value.index]]
    if op.name.startswith(("partition", "ttng.warp_group_dot_wait")):
        return [op.operands[value.index]]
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


def call_bindings(module: Module, call: Op) -> dict[Value, Value]:
    """The callee's parameters, each with what this call passes."""
    symbol = call.text.partition("@")[2].partition("(%")[0]
    callees = [function for function in module.find("tt.func") if f"@{symbol}(" in function.text]
    return {
        each: operand
        for callee in callees
        for each, operand in zip(callee.regions[0].arguments, call.operands, strict=False)
    }


def numbered_loops(module: Module) -> dict[str, ForOp]:
    """The kernel's `for` loops, counted from 1 in the order in which they start."""
    return {str(number): loop for number, loop in enumerate(module.kernel.loops, 1)}


def innermost_loops(root: Op) -> list[ForOp]:
    """The `for` loops that hold no other loop: the only ones that Triton pipelines."""
    return [loop for loop in root.loops if not inner_loops(loop)]


def inner_loops(root: Op) -> list[Op]:
    return root.find("scf.for", "scf.while")
