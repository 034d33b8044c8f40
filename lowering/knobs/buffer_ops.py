from collections.abc import Sequence

from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target


class BufferOps(Knob):
    """Whether accesses may use buffer instructions, which take 32-bit offsets and mask in hardware.

    With `on`, Triton still converts only the accesses whose offsets it can prove to fit.
    """

    name = "buffer_ops"
    accepted = ("on", "off")

    def lacking(self, target: Target) -> str | None:
        return None if target.vendor == "amd" else "only AMD GPUs have buffer instructions"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        return ("off", "on")

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        pipeline.amd_switches["use_buffer_ops"] = value == "on"
