"""Indices that wrap or are clamped, as in `rows % m`, where nobody sees what is loaded past the end."""

from collections.abc import Iterator
from dataclasses import dataclass

from lowtune.lowering.analysis.dataflow import DIVISIONS, ancestors, inner_loops, is_loaded
from lowtune.lowering.analysis.polynomials import Axis, Polynomial
from lowtune.lowering.analysis.prover import Prover, conjuncts, fits, moved_axes, varies_in
from lowtune.lowering.ir.ops import ForOp, Op, Value
from lowtune.lowering.site import Site

_IN_PLACE = ("arith.", "math.", "tt.addptr", "tt.broadcast", "tt.fp_to_fp", "tt.bitcast", "tt.clampf")


@dataclass(frozen=True)
class Wrap:
    """`index` equals `whole` where `condition`, which is in the axes of a load's tile, is negative."""

    index: Value
    whole: Polynomial
    condition: Polynomial


def unseen_wraps(pointers: Value, site: Site, prover: Prover) -> Iterator[Wrap]:
    """The wraps behind a load's pointers, where nothing that comes of a wrapped element is ever stored."""
    behind, loops = ancestors([pointers]), inner_loops(site.module.kernel)
    for op in site.module.find("arith.remsi", "arith.minsi", "arith.select"):
        if (index := op.result) not in behind or not op.shape or prover.form(index):
            continue
        if not prover.width(index) or (clamp := prover.clamp(op)) is None:
            continue
        whole, condition = clamp
        if not fits(prover.bounds(condition, op.shape), 64):
            continue
        axes = [atom for atom in condition.atoms if isinstance(atom, Axis)]
        # A store's mask must speak of the same values.
        if len(axes) != 1 or any(varies_in(atom, loop) for atom in condition.atoms for loop in loops):
            continue
        reached = _reached(index, axes[0], condition, site, prover)
        if pointers in reached:
            yield Wrap(index, whole, condition.renamed({axes[0]: reached[pointers]}))


def _reached(index: Value, first: Axis, condition: Polynomial, site: Site, prover: Prover) -> dict[Value, Axis]:
    """Each tile that follows from the index, with the axis that it runs along there. Empty if a wrap can be seen."""
    reached, pending = {index: first}, [index]
    while pending:
        axis = reached[value := pending.pop()]
        for op, position in (
            (user, at) for user in value.users for at, each in enumerate(user.operands) if each is value
        ):
            if op.name in ("tt.store", "tt.atomic_rmw"):
                parts = conjuncts(op.operands[2]) if op.operands[2:] else []
                masks = [each.renamed(axes) for part, axes in parts for each in prover.conditions(part) or ()]
                if condition.renamed({first: axis}) not in masks:
                    return {}
            if (followers := _followers(op, position, axis)) is None:
                return {}
            moved = moved_axes(op).get(axis, axis)
            assert isinstance(moved, Axis)
            pending += [each for each in followers if each not in reached]
            if any(reached.setdefault(each, moved) != moved for each in followers):
                return {}
    return reached


def _followers(op: Op, position: int, axis: Axis) -> list[Value] | None:
    """The values that this operand flows into. None unless its slices along the axis stay apart."""
    if isinstance(op, ForOp):
        return [op.carried[position - 3], op.results[position - 3]]
    if op.name == "scf.yield" and op.parent and op.parent.name == "scf.for":
        return _followers(op.parent, position + 3, axis)
    if op.name == "scf.yield" and op.parent and op.parent.name == "scf.if":
        return [op.parent.results[position]]
    if op.name == "tt.dot":
        # The first operand's rows and the second's columns.
        is_apart = position == 2 or axis.number == len(op.shape) - 2 + position
    elif op.name == "tt.load":
        # Zeros must not become an address. No scalar follows from the index.
        is_apart = not any(is_loaded(each) and each.owner.shape for each in ancestors([op.operands[position]]))
    else:
        # Zeros could make a division undefined.
        is_apart = op.name.startswith(_IN_PLACE) and op.name not in DIVISIONS
        is_apart |= op.name in ("tt.expand_dims", "tt.trans", "tt.store", "tt.atomic_rmw")
    return op.results if is_apart else None
