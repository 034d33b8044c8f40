"""Finds divisions that Triton gets wrong below zero.

Triton takes `(16 * k + arange(16)) // 16` to be one number, and the remainders to be contiguous. Both are false for a
negative k, as division rounds towards zero. Whether that shows depends on how many of the elements a thread holds.
"""

from lowtune.lowering.analysis.dataflow import ancestors, sources
from lowtune.lowering.analysis.polynomials import Axis, product_of
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.site import Site

_NEVER_NEGATIVE = ("tt.get_program_id", "tt.get_num_programs", "arith.extui", "arith.remui", "math.absi")
_KEEP_SIGN = (
    *("tt.splat", "tt.broadcast", "tt.expand_dims", "arith.extsi", "arith.trunci"),
    *("arith.addi", "arith.muli", "arith.minsi", "scf.for", "scf.while"),
)


def misjudged_divisions(site: Site) -> list[Op]:
    """Those of an aligned run of integers, which may be negative, by an even number."""
    prover, found = Prover(site, is_guarded=True), []
    for op in site.module.find("arith.divsi", "arith.remsi"):
        numerator, divisor = map(prover.form, op.operands)
        if numerator is None or divisor is None or "tensor<" not in op.types:
            continue
        starts = [numerator - product_of(Axis(axis)) for axis in range(len(op.shape))]
        is_hinted = any(each.hint("tt.divisibility") for each in ancestors(op.operands) if not each.is_argument)
        is_aligned = any(
            Axis(axis) not in start.atoms
            and (is_hinted or prover.divisor(start) % 2 == prover.divisor(divisor) % 2 == 0)
            for axis, start in enumerate(starts)
        )
        if is_aligned and _may_be_negative(op.operands[0], prover, set()):
            found.append(op)
    return found


def _may_be_negative(value: Value, prover: Prover, open_values: set[Value]) -> bool:
    """`open_values` are those under way: a loop that only adds to a value keeps its sign."""
    op, form = value.owner, prover.form(value)
    if value in open_values or op.name in _NEVER_NEGATIVE:
        return False
    if form is not None and not op.regions and prover.bounds(form, op.shape)[0] >= 0:
        return False
    if op.name == "tt.func" and form is not None and prover.bounds(form)[0] >= 0:
        return False
    if op.name == "scf.for" and value.is_argument and value.index == 0:
        # Its start and its step.
        parts = op.operands[:3:2]
    elif op.name in ("arith.divsi", "arith.remsi", "arith.shrsi", "arith.shli"):
        parts = op.operands[:1]
    elif op.name in ("arith.select", "scf.if"):
        parts = sources(value)[1:]
    elif op.name in (*_KEEP_SIGN, "arith.maxsi", "arith.andi"):
        parts = sources(value)
    else:
        return op.literal is None or op.literal < 0
    either = all if op.name in ("arith.maxsi", "arith.andi") else any
    return either(_may_be_negative(part, prover, open_values | {value}) for part in parts)
