from collections.abc import Sequence

from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.knobs.vendors import only_nvidia
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target


class RegisterLevel(Knob):
    """How freely ptxas spends registers on faster code; its default is 5."""

    name = "register_level"
    accepted = range(0, 11)

    def lacking(self, target: Target) -> str | None:
        return only_nvidia(target)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        return (10, 0, 3)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        pipeline.ptxas_flags.append(f"--register-usage-level={value}")
