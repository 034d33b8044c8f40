"""What the knobs on `for` loops have in common."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from lowtune.lowering.analysis.dataflow import numbered_loops
from lowtune.lowering.ir import Module, Op
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site

BOUNDS = re.compile(r" = (?P<start>%\S+) to (?P<stop>%\S+) step ")


class LoopKnob(ScopedKnob):
    """Sets an attribute on loops of the TTIR, as an author can with `tl.range`."""

    per = "loop"

    @abstractmethod
    def values_for(self, loop: Op, site: Site) -> Sequence[KnobValue]:
        """Raises `KnobRefused` where the loop must stay as it is."""

    @abstractmethod
    def mark(self, loop: Op, value: KnobValue, site: Site) -> None:
        """Edits the loop."""

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        return self.values_for(numbered_loops(site.ttir)[scope], site)

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        loops = numbered_loops(site.ttir)
        chosen = {loops[number]: choice.of([number]) for number in self.safe_scopes(site)}

        def mark_all(_: Module) -> None:
            for loop, value in chosen.items():
                if value != AUTO:
                    self.mark(loop, value, site)

        pipeline.ttir.append(mark_all)
