"""The float32 functions that a target can approximate, where an error of a few bits stays an error of a few bits."""

from lowtune.lowering.analysis.accesses import OPAQUE, find_accesses, may_overlap
from lowtune.lowering.analysis.dataflow import DIVISIONS, ancestors, sources
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.site import Site

# The most by which each approximation is off, as a share of its result. For a logarithm, of its result or of 1.
ERRORS = {"exp": 2.0**-16, "tanh": 2.0**-11} | dict.fromkeys(("exp2", "log", "log2", "div", "sqrt", "rsqrt"), 2.0**-21)
# By an operation's name or its library function's. What Triton already lowers to one instruction is left out.
_COMMON = {"math.log": "log", "math.log2": "log2", "arith.divf": "div", "tt.precise_divf": "div"}
_FUNCTIONS = {
    "nvidia": {"__nv_fdiv_rn": "div", "__nv_fsqrt_rn": "sqrt"}
    | {f"__nv_{name}f": name for name in ("exp", "log", "log2", "tanh")},
    "amd": {"math.exp": "exp"} | {f"__ocml_{name}_f32": name for name in ERRORS},
}
# The least change of an operand can change their result by a whole step.
_STEPWISE = ("fptosi", "fptoui", "bitcast", "floor", "ceil", "trunc", "round", "rint", "nearbyint", "mod", "remain")


def approximable(site: Site) -> dict[Op, str]:
    """Each operation of the kernel, with its function's name in `ERRORS`."""
    functions = _COMMON | {"tt.precise_sqrt": "sqrt"} | _FUNCTIONS[site.target.vendor]
    found = {op: functions[name] for op in site.module.kernel.walk() if (name := op.symbol or op.name) in functions}
    found = {op: name for op, name in found.items() if type_of(op.result).element == "f32"}
    exact = _needed_exactly(site) if found else set()
    return {op: name for op, name in found.items() if op.result not in exact}


def approximation_error(site: Site) -> float:
    """The sum of the errors of the functions that would be approximated."""
    return sum(ERRORS[name] for name in sorted({*approximable(site).values()}))


def _needed_exactly(site: Site) -> set[Value]:
    """Whatever leads to an address, a mask, control flow, a stored integer or a rounding to whole numbers."""
    kernel, accesses = site.module.kernel, {each.op: each for each in find_accesses(site)}

    def step(value: Value) -> list[Value]:
        op, load = value.owner, accesses.get(value.owner)
        writes = [each.op for each in accesses.values() if load and each.writes and may_overlap(site, load, each)]
        combined = op.regions[0].ops[-1].operands if op.name in ("tt.reduce", "tt.scan") else []
        return [*sources(value), *combined, *(operand for write in writes for operand in write.operands)]

    needed = [value for op in kernel.walk() if _is_stepwise(op) for value in op.operands]
    needed += [bound for loop in kernel.loops for bound in loop.operands[:3]]
    needed += [op.operands[0] for op in kernel.find("scf.if", "cf.cond_br", "scf.condition", "llvm.intr.assume")]
    needed += [op.operands[0] for op in kernel.find("tt.assert", "tt.histogram")]
    needed += [op.operands[1] for op in kernel.find("tt.gather", *DIVISIONS)]
    needed += [value for op in accesses for value in op.operands if op.name in OPAQUE or not _is_float(value)]
    return ancestors(needed, step)


def _is_stepwise(op: Op) -> bool:
    if op.name in ("tt.call", "tt.elementwise_inline_asm"):
        return True
    if op.symbol:
        return not _is_float(op.result) or any(word in op.symbol for word in _STEPWISE)
    return op.name.partition(".")[2] in (*_STEPWISE, "remf", "roundeven")


def _is_float(value: Value) -> bool:
    return type_of(value).element.startswith(("f", "bf"))
