"""Prepares a kernel for Triton's Hopper pass for specialised warps, and checks what the pass made of it.

q = load(Q)                  ->    producer:          for k in ...: wait(empty); copy(K[k] -> buffer, full)
for k in ...:                      consumer 0 and 1:  q = load(own half of Q)
    acc += dot(q, load(K[k]))                         for k in ...: wait(full); acc += dot(q, buffer); arrive(empty)
store(acc)                                            store(own half of acc)

The pass takes the whole kernel. Left to choose for itself, it has these faults in Triton 3.6 and 3.9:
- It does nothing with other than 4 warps, with one stage, or with an `else`.
- It aborts on a `tl.assume`, on a scan, and on a dot before the loop.
- It aborts if it gives the producer a load through pointers.
- It aborts on a loop after a loop, so a short one is unrolled first. Example: the diagonal of causal attention.
- It aborts if it halves a row's reduction, or a tile that a loop carries, that does not follow from the first dot.
- It aborts if it halves a loop that stores, and that puts a number which it computes for the producer into a tile.
  Example: the loop of `persistent`, once a K loop of one iteration is folded.
- It halves a tile that is one dot's first operand even for a dot that takes it as its second.
- Where it cannot halve the rows, both consumers do all the work.
- It adds the second half's offset to the first coordinate, whichever axis that is, and to other users of that value.
"""

from typing import NamedTuple

from lowtune.lowering.analysis.accesses import find_accesses
from lowtune.lowering.analysis.dataflow import ELEMENTWISE, ancestors, innermost_loops, is_loaded, sources
from lowtune.lowering.analysis.hazards import has_impure_code, is_ordered, shares_written_storage
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.branches import returns_early
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.ir.partitions import (
    add_stand_in,
    partitions,
    remove_stand_ins,
    set_stored_tile,
    set_tasks,
    tie,
    ties,
    tile_layout,
)
from lowtune.lowering.launch_plan import LARGEST_GRID
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

# Marks a loop that lowtune specialises, and not its author.
PREPARED = "tt.prepared"
# The rows of a warp group's matrix instruction.
GROUP_ROWS = 64
# What the pass asks for. With fewer to share out, Triton still has the producer ask for more than it was given.
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 24, 232
# An SM's registers, over a warp group's 128 threads. They are handed out in eights.
REGISTERS_PER_LANE = 512
# Each unrolled iteration gets buffers of its own.
MOST_UNROLLED = 2
_DOT = "ttng.warp_group_dot"
_DESCRIBED = ("tt.descriptor_load", "tt.descriptor_store")
_STORES = ("tt.store", "tt.descriptor_store")
_OBSTACLES = (
    *("scf.if", "scf.while", "tt.call", "tt.print", "tt.assert", "tt.dot_scaled"),
    *("tt.descriptor_gather", "tt.descriptor_scatter", "tt.scan", "tt.map_elementwise"),
)
_INDIRECT = "each tile that the loop loads must go from a descriptor straight to one dot"
# The pass halves these rightly.
_HALVED = (
    *(*ELEMENTWISE, *_DESCRIBED, _DOT, "scf.", "label", "tt.return", "tt.get_", "tt.make_", "tt.splat", "tt.broadcast"),
    *("tt.expand_dims", "tt.addptr", "tt.load", "tt.store", "tt.reduce", "tt.extern_elementwise", "tt.approx_divf"),
    *("ttg.convert_layout", "ttg.local_alloc", "ttg.memdesc_trans"),
)


class _Work(NamedTuple):
    """One consumer's."""

    rows_of_dots: list[int]
    stores: int
    ties: int

    @classmethod
    def of(cls, root: Op, consumers: int = 1) -> "_Work":
        return cls([dot.shape[0] // consumers for dot in root.find(_DOT)], len(root.find(*_STORES)), len(ties(root)))


def obstacle(site: Site) -> str | None:
    """Why the pass must not have this kernel, whatever its tiles and options."""
    if returns_early(site.module):
        return "on Hopper, Triton cannot specialise a kernel that returns early"
    if found := site.module.find(*_OBSTACLES):
        return f"on Hopper, Triton cannot specialise a kernel with {found[0].name}"
    if is_ordered(site) or has_impure_code(site) or site.options.get("launch_pdl"):
        return "the kernel may synchronise, and each group of warps would do so alone"
    if any(each.writes and shares_written_storage(site, each) for each in find_accesses(site)):
        return "the kernel touches what it stores elsewhere too, and groups of warps keep no order"
    for loop in (loop for loop in innermost_loops(site.module.kernel) if loop.find("tt.dot")):
        if not all(_is_operand(op.result) for op in loop.find("tt.load", "tt.descriptor_load") if is_matrix(op)):
            return f"on Hopper, {_INDIRECT}"
    return None


def _is_operand(tile: Value) -> bool:
    user = tile.users[0] if len(tile.users) == 1 else None
    if user and user.name in ("tt.trans", "tt.reshape"):
        return _is_operand(user.result)
    return bool(user and user.name == "tt.dot" and tile in user.operands[:2])


def specialise(site: Site, pipeline: Pipeline) -> None:
    if site.options["num_warps"] != 4 or site.options["num_stages"] < 2:
        raise KnobRefused("on Hopper it needs num_warps=4, and num_stages of 2 or more")
    # The producer runs on from one program into the next, so fusion would only bring an `else`.
    pipeline.skipped_passes.add("fuse_nested_loops")
    short = _short_loops(site, Prover(site, largest_grid=LARGEST_GRID if pipeline.plan.descriptors else None))
    expected: list[_Work] = []
    pipeline.add(Phase.LOOPS, lambda module: _unroll(module, short))
    pipeline.add(Phase.LOOPS, _drop_assumptions)
    pipeline.add(Phase.WARP_TASKS, lambda module: expected.extend(_assign_tasks(module, site.options["maxnreg"])))
    pipeline.add(Phase.PARTITIONS, lambda module: _check_partitions(module, expected))


def _drop_assumptions(module: Module) -> None:
    for op in module.find("llvm.intr.assume"):
        op.erase()


def _short_loops(site: Site, prover: Prover) -> dict[ForOp, int]:
    """With their iterations, the innermost loops to unroll. The first stays if all are short."""
    loops, short = innermost_loops(site.module.kernel), {}
    for loop in loops:
        start, stop, step = prover.loop_range(loop)
        span, stride = (stop - start).number or 0, step.number or 0
        if 0 < span <= MOST_UNROLLED * stride and not loop.is_unsigned:
            short[loop] = -(-span // stride)
    return {loop: trips for loop, trips in short.items() if len(short) < len(loops) or loop is not loops[0]}


def _unroll(module: Module, loops: dict[ForOp, int]) -> None:
    """Triton's unroller leaves no loop behind where the bounds are constants."""
    for loop, trips in loops.items():
        before, inside = (Builder(module, op, loop.bits) for op in (loop, loop.body.ops[0]))
        users = dict.fromkeys(loop.counter.users)
        counter = inside.arith("addi", inside.arith("muli", loop.counter, loop.step), loop.lower)
        for user in users:
            user.replace_operand(loop.counter, counter)
        for position, number in enumerate((0, trips, 1)):
            loop.set_operand(position, before.constant(number))
        loop.set_attribute("tt.loop_unroll_factor", trips)


def _assign_tasks(module: Module, maxnreg: int | None) -> list[_Work]:
    dots, loops = module.find(_DOT), module.kernel.loops
    if not dots or module.find("tt.dot"):
        raise KnobRefused(f"warp_specialize needs dots that warp groups run, with at least {GROUP_ROWS} rows")
    if len(innermost_loops(module.kernel)) != 1 or len(loops) > 2 or module.find("scf.if"):
        raise KnobRefused("warp_specialize needs just one loop of several iterations, in at most one other")
    if not dots[0].is_inside(inner := loops[-1]):
        raise KnobRefused("warp_specialize needs the kernel's first dot to be in its loop")
    accesses = module.find(*_DESCRIBED)
    produced = [op for op in accesses if op.name == "tt.descriptor_load" and _feeds_one_dot(module, op)]
    tiles = [op for op in inner.find("tt.load", "tt.descriptor_load") if is_matrix(op)]
    if not tiles or not {*tiles} <= {*produced}:
        raise KnobRefused(f"warp_specialize does not apply: {_INDIRECT}, in the layout that TMA writes")
    needed = ancestors(value for op in (*produced, *loops) for value in op.operands[: 3 if op in loops else None])
    if any(value.owner.name in (_DOT, *_DESCRIBED) for value in needed):
        raise KnobRefused("warp_specialize does not apply: the loading warps would need a dot's result or its tiles")
    hosts = [op for op in accesses if op.operands[0].owner is module.kernel and tile_layout(module, op)]
    for op in hosts:
        if op.name == "tt.descriptor_store":
            _store_as_matrix(op)
        add_stand_in(module, op)
    is_halved = _can_halve(module) and _tie_dots(module, inner) and _rows_follow_from(module, dots[0])
    consumers = (1, 2) if is_halved else (1,)
    shared = (op.operands[0] for op in inner.find("tt.splat") if op.operands[0] in needed)
    if is_halved and inner.find(*_STORES) and any(each.owner.is_inside(inner) for each in shared):
        raise KnobRefused("warp_specialize needs a loop over K of several iterations, or `tma` for every access")
    least = (PRODUCER_REGISTERS + CONSUMER_REGISTERS * len(consumers)) / (1 + len(consumers))
    if maxnreg and maxnreg < least:
        raise KnobRefused(f"with warp_specialize, the warps would wait for more registers than maxnreg={maxnreg} gives")
    if maxnreg and maxnreg > (most := REGISTERS_PER_LANE // (1 + len(consumers)) // 8 * 8):
        raise KnobRefused(f"with warp_specialize, an SM has registers only for a maxnreg of up to {most}")
    for op in accesses:
        for position in range(1, len(op.operands) - (not op.results)):
            op.set_operand(position, Builder(module, op).arith("addi", op.operands[position], 0))
        set_tasks(op, (0,) if op in produced else consumers)
    for op in (*dots, *module.find("tt.store")):
        set_tasks(op, consumers)
    for loop in loops:
        loop.set_attribute("tt.warp_specialize", True)
        loop.set_attribute("tt.num_stages", None)
    return [_Work.of(module.kernel, len(consumers))] * len(consumers)


def is_matrix(load: Op) -> bool:
    return sum(length > 1 for length in load.shape) > 1


def _feeds_one_dot(module: Module, load: Op) -> bool:
    """Whether one dot beside it reads the tile, in the layout that TMA writes."""
    if [op.name for op in load.result.users] != ["ttg.local_alloc"]:
        return False
    buffer = last = load.result.users[0]
    while len(last.result.users) == 1 and last.name in ("ttg.local_alloc", "ttg.memdesc_trans"):
        last = last.result.users[0]
        if not last.results or last.container is not load.container:
            return False
    return last.name == _DOT and module.aliases[buffer.buffers[0].layout] == tile_layout(module, load)


def _store_as_matrix(store: Op) -> None:
    """Without the reshape that gave its tile the descriptor's outer axes."""
    stored = store.operands[-1]
    if len(store.shape) == 2:
        return
    chain = ancestors([stored], lambda each: each.owner.operands if each.owner.name == "ttg.convert_layout" else [])
    reshape = next((each.owner for each in chain if each.owner.name == "tt.reshape"), None)
    if reshape is None or reshape.tiles[0].shape != store.shape[-2:] or reshape.has("allow_reorder"):
        raise KnobRefused("warp_specialize needs each descriptor to store a tile of two axes")
    set_stored_tile(store, reshape.operands[0], reshape.tiles[0])
    while stored in chain and not stored.users:
        op, stored = stored.owner, stored.owner.operands[0]
        op.erase()


def _can_halve(module: Module) -> bool:
    """Whether two consumers can each take half of the rows."""
    dots = module.find(_DOT)
    ops = [op for op in module.kernel.walk() if "unrealized" not in op.name and "reinterpret" not in op.name]
    if not all(op.name.startswith(_HALVED) and all(len(tile.shape) <= 2 for tile in op.tiles) for op in ops):
        return False
    # A dot's rows must stay rows: never summed up, turned into columns, or multiplied from the left.
    columns = [op.operands[0] for op in module.find("tt.expand_dims") if op.axis == 0]
    columns += [op.operands[-1] for op in module.find("ttg.memdesc_trans")]
    is_turned = any(each.owner.name == _DOT for each in ancestors([*columns, *(op.operands[1] for op in dots)]))
    left, right = (ancestors((dot.operands[side] for dot in dots), _sources_until_dots) for side in (0, 1))
    is_turned |= any(is_loaded(each) and is_matrix(each.owner) for each in left & right)
    is_across = not is_turned and all(op.axis == 1 and len(op.operands) == 1 for op in module.find("tt.reduce"))
    is_flat = all(len(op.operands) == 4 - len(op.results) and len(op.shape) == 2 for op in module.find(*_DESCRIBED))
    return is_across and is_flat and all(dot.shape[0] >= 2 * GROUP_ROWS for dot in dots)


def _sources_until_dots(value: Value) -> list[Value]:
    return [] if value.owner.name == _DOT else sources(value)


def _rows_follow_from(module: Module, dot: Op) -> bool:
    """Whether each reduction follows from the dot, and each tile of its rows that a loop carries from some dot."""
    carried = (each for loop in module.kernel.loops for each in loop.yielded if each.owner.shape[:1] == dot.shape[:1])
    is_reached = all(dot.result in ancestors(op.operands) for op in module.find("tt.reduce"))
    return is_reached and all(any(each.owner.name == _DOT for each in ancestors([tile])) for tile in carried)


def _tie_dots(module: Module, loop: ForOp) -> bool:
    """Has each dot after the loop seem to follow from it, until the pass is over. False if one cannot."""
    apart = (
        dot for dot in module.find(_DOT) if not dot.is_inside(loop) and not ancestors(dot.operands) & {*loop.results}
    )
    return all(tie(module, dot, loop) for dot in apart)


def _check_partitions(module: Module, expected: list[_Work]) -> None:
    found = [*map(_Work.of, partitions(module))]
    if found != expected or len(module.find(_DOT)) != sum(len(each.rows_of_dots) for each in expected):
        raise KnobRefused("warp_specialize does not apply: Triton did not share out the dots' rows among the warps")
    for op in ties(module.kernel):
        op.replace_by(op.operands[0])
    if not remove_stand_ins(module):
        raise KnobRefused("warp_specialize does not apply: one descriptor would move both whole and halved tiles")
