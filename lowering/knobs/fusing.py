"""Readies a loop over programs for Triton's fusion with the loop inside it."""

import itertools
import re

from lowtune.lowering.analysis.affine import Evaluator
from lowtune.lowering.analysis.dataflow import DOTS, ancestors, inner_loops
from lowtune.lowering.analysis.hazards import is_flattened
from lowtune.lowering.analysis.programs import PURE
from lowtune.lowering.ir import Module, Op, Value
from lowtune.lowering.ir_types import tensor_types
from lowtune.lowering.site import Site


def can_fuse(site: Site, outer: Op) -> bool:
    """Whether the program is one loop over a dot, of a known length. Triton's fusion mistakes a negative length."""
    loops = inner_loops(outer)
    if len(loops) != 1 or (inner := loops[0]).name != "scf.for" or inner.parent is not outer:
        return False
    # Fusion puts what comes before the loop in a branch, out of which Triton cannot pass a descriptor's buffer.
    before = itertools.takewhile(lambda op: op is not inner, outer.walk())
    if any(op.name in ("tt.descriptor_load", "tt.descriptor_gather") for op in before):
        return False
    evaluator = Evaluator(site)
    is_fixed = evaluator.number(inner.operands[0]) is not None and (evaluator.trip_count(inner) or 0) > 1
    is_unrolled = (inner.loop_attribute("tt.loop_unroll_factor") or 1) > 1
    return is_fixed and not is_unrolled and any(op.name in DOTS for op in inner.walk())


def recompute_indices(module: Module) -> None:
    """Has the inner loop, and what follows it, compute their own tiles of indices from scalars.

    The fused loop would carry those tiles, starting from zeros. Triton then no longer knows that they are contiguous,
    and neither vectorises nor pipelines the accesses that they address or mask.
    """
    for outer in (op for op in module.kernel.regions[0].ops if op.name == "scf.for" and is_flattened(op)):
        ops = list(outer.regions[0].ops)
        for at, inner in ((at, op) for at, op in enumerate(ops) if op.name == "scf.for"):
            indices = [op for op in ops[:at] if _makes_indices(op)]
            _copy_for(module, indices, [*inner.walk()])
            _copy_for(module, indices, [each for op in ops[at + 1 :] for each in (op, *op.walk())])


def _makes_indices(op: Op) -> bool:
    tiles = tensor_types(op.types)
    return op.name.startswith(PURE) and bool(tiles) and all(re.match(r"i\d|!tt.ptr", tile.element) for tile in tiles)


def _copy_for(module: Module, indices: list[Op], users: list[Op]) -> None:
    def step(value: Value) -> list[Value]:
        return value.owner.operands if value.owner in indices else []

    needed = {value.owner for value in ancestors((value for op in users for value in op.operands), step)}
    originals = [op for op in indices if op in needed]
    names = {value.name: module.fresh_name() for op in originals for value in op.results}
    copies = [Op(op.text, op.name) for op in originals]
    for op in (*copies, *users):
        op.rename_uses(names)
    if copies:
        users[0].insert_before(*(op.text.removesuffix(op.location) for op in copies))
