"""What a kernel reads, writes and rounds, and which arguments steer it, for whoever checks its output."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lowtune.lowering.analysis.accesses import OPAQUE, Access, find_accesses, has_foreign_addresses, may_overlap
from lowtune.lowering.analysis.approximations import approximation_error
from lowtune.lowering.analysis.dataflow import DIVISIONS, DOTS, ancestors, sources, sources_until_loads
from lowtune.lowering.analysis.polynomials import product_of
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.ir.ops import AtomicOp, Op, Value
from lowtune.lowering.ir.types import bit_width, pointee
from lowtune.lowering.site import Site

# By pointer argument, the bytes around it that may be touched.
Reach = Mapping[str, range]


@dataclass(frozen=True)
class Effects:
    read: frozenset[str]
    written: frozenset[str]
    # Float types, by their IR names, that sums are kept in, and that are rounded to before a dot.
    summed_in: frozenset[str]
    rounded_to: frozenset[str]
    foreign_addresses: bool
    steering: Mapping[str, Reach | None] = field(default_factory=dict)
    # The error that `fast_math` states for this kernel.
    approximation_error: float = 0.0
    # By argument, the pointers whose addresses it enters.
    addressing: Mapping[str, set[str]] = field(default_factory=dict)


def find_effects(site: Site) -> Effects:
    accesses = find_accesses(site)
    dot_inputs = ancestors(
        (operand for dot in site.module.find(*DOTS) for operand in dot.operands[:2]), sources_until_loads
    )
    return Effects(
        read=frozenset(name for access in accesses if access.reads for name in access.arguments),
        written=frozenset(name for access in accesses if access.writes for name in access.arguments),
        summed_in=_result_floats([op for op in site.module.root.walk() if _accumulates(op)]),
        rounded_to=_result_floats([value.owner for value in dot_inputs if _rounds(value)]),
        foreign_addresses=has_foreign_addresses(site),
        steering=find_steering(site),
        approximation_error=approximation_error(site),
        addressing=_addressing(site),
    )


def _addressing(site: Site) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for access in find_accesses(site):
        for value in ancestors(_address_operands(access), sources_until_loads) & site.argument_names.keys():
            found.setdefault(site.argument_names[value], set()).update(access.arguments)
    return found


def _rounds(value: Value) -> bool:
    return value.owner.name in ("arith.truncf", "tt.fp_to_fp")


def _accumulates(op: Op) -> bool:
    if op.name in DOTS or (isinstance(op, AtomicOp) and op.kind == "fadd"):
        return True
    if op.name != "arith.addf" or op.parent is None:
        return False
    in_reduction = op.parent.name in ("tt.reduce", "tt.scan")
    return in_reduction or any(value.is_argument and value.owner.name == "scf.for" for value in op.operands)


def _result_floats(ops: list[Op]) -> frozenset[str]:
    found = (re.findall(r"(?:\b|x)(bf16|f16|f32|f64|f8\w+)\b", op.types) for op in ops)
    return frozenset(floats[-1] for floats in found if floats)


def find_steering(site: Site) -> dict[str, Reach | None]:
    """Scalars, and pointers for what they point to. With other values for those left out, the kernel stays in bounds.

    One that only masks accesses or takes branches comes with the most that it could let the kernel touch.
    """
    module, accesses, prover = site.module, find_accesses(site), Prover(site)
    branches = [op.operands[0] for op in module.find("scf.if", "cf.cond_br")]
    steering: dict[str, Reach | None] = {}
    for access in accesses:
        reach = _reach(access, site, prover)
        for name in _origins([*branches, *filter(None, [access.mask])], branches, site):
            known = steering.get(name, {})
            steering[name] = None if known is None or reach is None else _joined(known, reach)
    addresses = [value for access in accesses for value in _address_operands(access)]
    limits = [bound for loop in module.root.loops for bound in loop.operands[:3]]
    limits += [op.operands[0] for op in module.find("scf.condition", "tt.assert", "llvm.intr.assume", "tt.histogram")]
    limits += [op.operands[1] for op in module.find("tt.gather", *DIVISIONS)]
    return steering | dict.fromkeys(_origins([*addresses, *limits], branches, site))


def _address_operands(access: Access) -> list[Value]:
    op = access.op
    if op.name in OPAQUE:
        return op.operands
    # A descriptor's coordinates follow it, and come before what is stored.
    return op.operands[: len(op.operands) - access.writes] if "descriptor" in op.name else op.operands[:1]


def _origins(values: Iterable[Value], branches: list[Value], site: Site) -> set[str]:
    """The arguments that the values are computed from, also by way of memory that the kernel writes."""
    accesses = {access.op: access for access in find_accesses(site)}

    def step(value: Value) -> list[Value]:
        load = accesses.get(value.owner)
        writes = [each.op for each in accesses.values() if load and each.writes and may_overlap(site, load, each)]
        return [*sources(value), *(operand for op in writes for operand in (*op.operands, *branches))]

    found, names = ancestors(values, step), site.argument_names
    scalars = {names[value] for value in found & names.keys() if "!tt." not in value.type}
    return scalars.union(*(accesses[value.owner].arguments for value in found if value.owner in accesses))


def _reach(access: Access, site: Site, prover: Prover) -> Reach | None:
    pointer = next((value for value, name in site.argument_names.items() if {name} == access.arguments), None)
    element, address = pointee(access.op.types), prover.form(access.op.operands[0])
    if not (pointer and element and address) or address.factor_of(pointer).number != 1 or access.op.name in OPAQUE:
        return None
    (low, high), size = prover.bounds(address - product_of(pointer), access.shape), bit_width(element) // 8
    return {site.argument_names[pointer]: range(low * size, (high + 1) * size)}


def _joined(first: Reach, second: Reach) -> Reach:
    both = {name: [each[name] for each in (first, second) if name in each] for name in {**first, **second}}
    return {name: range(min(s.start for s in spans), max(s.stop for s in spans)) for name, spans in both.items()}
