"""Puts together what a report shows of one binary."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pydantic import InstanceOf

from lowtune.lowering.evaluation.launch_values import Contents
from lowtune.lowering.explain.activity import Activity, activity_of
from lowtune.lowering.explain.explanation import explain
from lowtune.lowering.explain.lowered import bare_assembly, bare_ir, lowered_of
from lowtune.lowering.explain.pictures import bank_maps, thread_maps
from lowtune.lowering.knob import KnobValue
from lowtune.lowering.resources import Resources, assembly, find_resources
from lowtune.lowering.site import Site
from lowtune.lowering.triton_compat.compiling import Specialization
from lowtune.lowering.triton_compat.functions import own_functions, written_source
from lowtune.profiles.anatomy import Anatomy, BankPicture, LayoutPicture, Listing, Note

_INSTRUCTIONS = {
    "matrix": "Matrix instructions",
    "async_copy": "Asynchronous copies",
    "global": "Global memory instructions",
    "spill": "Spill instructions",
    "shuffle": "Shuffles",
    "shared": "Shared memory instructions",
    "barrier": "Barriers",
    "fence": "Memory fences",
    "special": "Special functions",
    "conversion": "Type conversions",
    "float": "Float arithmetic",
    "integer": "Integer arithmetic",
    "other": "Moves, branches and others",
}


class Examined(Anatomy):
    """With what a diagnosis reads. A run stores only the anatomy."""

    activity: InstanceOf[Activity] | None = None


def anatomy_of(
    kernel: Specialization,
    compiled: Any,
    site: Site,
    knobs: Mapping[str, KnobValue],
    contents: Contents,
    with_findings: bool,
) -> Examined:
    anatomy = Examined(
        facts=_facts(find_resources(compiled, site.target)),
        ttgir=bare_ir(compiled.asm["ttgir"]),
        assembly=bare_assembly(assembly(compiled, site.target)),
        listings=_listings(kernel),
    )
    if not with_findings:
        return anatomy
    # An odd kernel may defeat either part, and the report is still worth having without it.
    with contextlib.suppress(Exception):
        explanation = explain(compiled, site, knobs)
        anatomy.notes = [
            Note(file=finding.source.file, line=finding.source.line, text=str(finding), is_costly=finding.is_costly)
            for finding in explanation.findings
            if finding.source
        ]
        anatomy.activity = activity_of(compiled, site, explanation, contents)
    with contextlib.suppress(Exception):
        lowered = lowered_of(compiled, site, knobs)
        anatomy.layouts = [LayoutPicture(**vars(each)) for each in thread_maps(lowered)]
        anatomy.banks = [BankPicture(**vars(each)) for each in bank_maps(lowered)]
    return anatomy


def _facts(resources: Resources) -> dict[str, int | float | str]:
    return {
        "Warps": resources.num_warps,
        "Registers a thread": resources.registers,
        "Spilled bytes": resources.spill_bytes,
        "Shared memory bytes": resources.shared_bytes,
        "Occupancy": f"{resources.occupancy:.0%}",
        "Occupancy limited by": resources.limited_by,
        "Instructions": sum(resources.instructions.values()),
        "Instructions in loops": sum(resources.looped.values()),
        **{_INSTRUCTIONS[kind]: count for kind, count in resources.instructions.items()},
    }


def _listings(kernel: Specialization) -> list[Listing]:
    """The kernel first, then the user's functions that it names or is passed."""
    sources = map(written_source, own_functions([kernel.kernel, *kernel.constexprs.values()]) or [kernel.kernel])
    return [Listing(file=file, first_line=first_line, text="".join(lines)) for file, first_line, lines in sources]
