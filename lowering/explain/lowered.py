"""One compiled kernel, with all that its findings are read from."""

from collections.abc import Mapping
from dataclasses import dataclass

from lowtune.lowering.explain.emitted import Emitted
from lowtune.lowering.internals import LayoutAlgebra
from lowtune.lowering.knob import AUTO, KnobValue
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
