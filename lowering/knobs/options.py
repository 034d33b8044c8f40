"""Triton's own launch options, described as knobs so that they are searched with the others."""

from collections.abc import Sequence

from lowtune.lowering.analysis.dataflow import LOADS, innermost_loops
from lowtune.lowering.analysis.hazards import PIPELINED_BY_DEFAULT, pipelining_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import MAX_THREADS, Target


class Option(Knob):
    is_option = True

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        """Triton reads the option itself."""


class NumWarps(Option):
    """Warps in a program."""

    name = "num_warps"
    accepted = (1, 2, 4, 8, 16, 32)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        shipped = site.options["num_warps"]
        fitting = [warps for warps in self.accepted if warps * site.target.warp_size <= MAX_THREADS]
        return sorted(fitting, key=lambda warps: max(warps / shipped, shipped / warps))


class NumStages(Option):
    """Pipeline depth of loops that feed a dot."""

    name = "num_stages"
    accepted = range(0, 17)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        loops = [
            loop
            for loop in innermost_loops(site.ttir.kernel)
            if any(op.name in PIPELINED_BY_DEFAULT for op in loop.walk())
            and any(op.name in LOADS for op in loop.walk())
        ]
        if not loops:
            raise KnobRefused("no loop feeds a dot; loop_stages pipelines other loops")
        for loop in loops:
            if hazard := pipelining_hazard(site, loop):
                raise KnobRefused(hazard)
        return (4, 3, 2, 5, 6, 1) if site.target.vendor == "nvidia" else (2, 1, 3)


class MaxNReg(Option):
    """Most registers that a thread may use; fewer let more programs share an SM."""

    name = "maxnreg"
    accepted = range(24, 256)

    def lacking(self, target: Target) -> str | None:
        return None if target.vendor == "nvidia" else "only NVIDIA GPUs have it; AMD's counterpart is waves_per_eu"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        # The largest counts at which an SM holds 16, 32, 12, 24, 20, 48, 64 and 8 warps.
        threads = site.options["num_warps"] * site.target.warp_size
        counts = (128, 64, 168, 80, 96, 40, 32, 255)
        return [count for count in counts if count * threads <= site.target.registers_per_unit]


class WavesPerEu(Option):
    """Waves that each SIMD should hold; more leave each wave fewer registers."""

    name = "waves_per_eu"
    accepted = range(0, 9)

    def lacking(self, target: Target) -> str | None:
        return None if target.vendor == "amd" else "only AMD GPUs have it; NVIDIA's counterpart is maxnreg"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        return (2, 3, 4, 1, 6, 8)
