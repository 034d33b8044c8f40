"""A summary of what a kernel reads, writes and rounds, for whoever checks its output."""

import re
from dataclasses import dataclass

from lowtune.lowering.analysis.accesses import find_accesses, has_foreign_addresses
from lowtune.lowering.analysis.dataflow import (
    ATOMICS,
    DOTS,
    LOADS,
    STORES,
    ancestors,
    depends_on_data,
    is_loaded,
    sources_until_loads,
)
from lowtune.lowering.ir import NAME, Op, Value
from lowtune.lowering.site import Site


@dataclass(frozen=True)
class Effects:
    read: frozenset[str]
    written: frozenset[str]
    # Float types, by their IR names, that sums are kept in, and that are rounded to before a dot.
    summed_in: frozenset[str]
    rounded_to: frozenset[str]
    # Loaded integers feed an address, a mask, a loop bound or a choice.
    data_steers: bool
    foreign_addresses: bool


def find_effects(site: Site) -> Effects:
    accesses = find_accesses(site)
    steering = [access.op.operands[0] for access in accesses]
    steering += [access.mask for access in accesses if access.mask is not None]
    steering += [bound for loop in site.ttir.find("scf.for") for bound in loop.operands[:3]]
    steering += [op.operands[0] for op in site.ttir.find("scf.condition", "scf.if", "cf.cond_br")]
    for op in site.ttir.find(*(name for name in LOADS + STORES + ATOMICS if "descriptor" in name)):
        # The coordinates are printed in brackets.
        coordinates = re.findall(NAME + r"(?:#\d+)?", op.text.partition("[")[2].partition("]")[0])
        steering += [operand for operand in op.operands if operand.name in coordinates]
    choices = ancestors(op.operands[0] for op in site.ttir.find("arith.select"))
    steering += [value for value in choices if is_loaded(value) and not _result_floats([value.owner])]
    dot_inputs = ancestors(
        (operand for dot in site.ttir.find(*DOTS) for operand in dot.operands[:2]),
        sources_until_loads,
    )
    return Effects(
        read=frozenset(name for access in accesses if access.reads for name in access.arguments),
        written=frozenset(name for access in accesses if access.writes for name in access.arguments),
        summed_in=_result_floats([op for op in site.ttir.root.walk() if _accumulates(op)]),
        rounded_to=_result_floats([value.owner for value in dot_inputs if _rounds(value)]),
        data_steers=depends_on_data(steering),
        foreign_addresses=has_foreign_addresses(site),
    )


def _rounds(value: Value) -> bool:
    return value.owner.name in ("arith.truncf", "tt.fp_to_fp")


def _accumulates(op: Op) -> bool:
    if op.name in DOTS or (op.name == "tt.atomic_rmw" and " fadd," in op.text):
        return True
    if op.name != "arith.addf" or op.parent is None:
        return False
    in_reduction = op.parent.name in ("tt.reduce", "tt.scan")
    return in_reduction or any(value.is_argument and value.owner.name == "scf.for" for value in op.operands)


def _result_floats(ops: list[Op]) -> frozenset[str]:
    found = (re.findall(r"(?:\b|x)(bf16|f16|f32|f64|f8\w+)\b", op.types) for op in ops)
    return frozenset(floats[-1] for floats in found if floats)
