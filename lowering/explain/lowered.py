"""One compiled kernel, with all that its findings are read from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowtune.lowering.analysis.accesses import at_stage
from lowtune.lowering.explain.emitted import Emitted
from lowtune.lowering.internals import LayoutAlgebra, with_shared_offsets
from lowtune.lowering.ir import Module
from lowtune.lowering.knob import AUTO, KnobValue
from lowtune.lowering.resources import assembly
from lowtune.lowering.site import Site


@dataclass(frozen=True)
class Lowered:
    # The first holds the TTIR, and the second the final TTGIR.
    early: Site
    late: Site
    llir: str
    emitted: Emitted
    algebra: LayoutAlgebra
    knobs: Mapping[str, KnobValue]

    def setting(self, knob: str, arguments: frozenset[str]) -> KnobValue:
        scoped = (self.knobs[name] for argument in arguments if (name := f"{knob}.{argument}") in self.knobs)
        return next(scoped, self.knobs.get(knob, AUTO))


def lowered_of(compiled: Any, site: Site, knobs: Mapping[str, KnobValue]) -> Lowered:
    """`site` holds the binary's own TTIR."""
    ttgir = Module(with_shared_offsets(compiled.asm["ttgir"], site.target))
    emitted, algebra = Emitted(assembly(compiled, site.target), ttgir), LayoutAlgebra(ttgir, site.target)
    return Lowered(site, at_stage(site, ttgir), compiled.asm["llir"], emitted, algebra, knobs)
