"""The knobs that edit no IR: Triton's launch options, a flag of ptxas, and two switches of AMD's pipeline."""

from collections.abc import Sequence
from typing import ClassVar

from lowtune.lowering.analysis.accesses import find_accesses, may_overlap
from lowtune.lowering.analysis.dataflow import DOTS, LOADS, innermost_loops
from lowtune.lowering.analysis.hazards import PIPELINED_BY_DEFAULT, pipelining_hazard, programs_wait
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knob import Knob, KnobValue, only_amd, only_nvidia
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
    moves_elements = True
    accepted = (1, 2, 4, 8, 16, 32)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if site.source.reads_num_warps:
            raise KnobRefused("the kernel reads its number of warps, so another number is another program")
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
            for loop in innermost_loops(site.module.kernel)
            if any(op.name in PIPELINED_BY_DEFAULT for op in loop.walk())
            and any(op.name in LOADS for op in loop.walk())
        ]
        if not loops:
            raise KnobRefused("no loop feeds a dot; loop_stages pipelines other loops")
        for loop in loops:
            if hazard := pipelining_hazard(site, loop):
                raise KnobRefused(hazard)
        return (4, 3, 2, 5, 6, 1) if site.target.vendor == "nvidia" else (2, 1, 3)


class NumCtas(Option):
    """Thread blocks that share one program's tile, as a cluster."""

    name = "num_ctas"
    never_won = (2,)
    moves_elements = True
    accepted = (1, 2, 4, 8, 16)

    def lacking(self, target: Target) -> str | None:
        return None if target.arch in ("sm90", "sm100") else "only sm90 and sm100 have clusters"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if len(site.module.find(*DOTS)) != 1:
            raise KnobRefused("Triton spreads a program over a cluster only around a single dot")
        if site.module.find("tt.reduce", "tt.scan", "tt.gather", "tt.histogram", "tt.call"):
            raise KnobRefused("a reduction, scan, gather or call would span thread blocks")
        accesses = find_accesses(site)
        writes = [access for access in accesses if access.writes]
        if programs_wait(site) or any(may_overlap(site, write, a) for write in writes for a in accesses if a.reads):
            raise KnobRefused("the kernel reads storage that it writes, and a cluster's blocks are not ordered")
        return (2,)


class MaxNReg(Option):
    """Most registers that a thread may use; fewer let more programs share an SM."""

    name = "maxnreg"
    keeps_shared_memory = True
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
    keeps_shared_memory = True
    accepted = range(0, 9)

    def lacking(self, target: Target) -> str | None:
        return None if target.vendor == "amd" else "only AMD GPUs have it; NVIDIA's counterpart is maxnreg"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        return (2, 3, 4, 1, 6, 8)


class MatrixInstrNonKDim(Option):
    """The M and N of the matrix instruction; 0 leaves the choice to Triton."""

    name = "matrix_instr_nonkdim"
    moves_elements = True
    accepted = (0, 16, 32)

    def lacking(self, target: Target) -> str | None:
        return only_amd(target)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not site.module.find(*DOTS):
            raise KnobRefused("the kernel has no dot")
        return (16, 32)


class KPack(Option):
    """Matrix instructions whose operands one read of shared memory brings."""

    name = "kpack"
    accepted = (1, 2)

    def lacking(self, target: Target) -> str | None:
        return "Triton keeps it at 1 on gfx950" if target.arch == "gfx950" else only_amd(target)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not site.module.find(*DOTS):
            raise KnobRefused("the kernel has no dot")
        return (2, 1)


class RegisterLevel(Knob):
    """How freely ptxas spends registers on faster code; its default is 5."""

    name = "register_level"
    is_minor = True
    never_won = (3,)
    keeps_shared_memory = True
    accepted = range(0, 11)

    def lacking(self, target: Target) -> str | None:
        return only_nvidia(target)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        return (10, 0, 3)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        pipeline.ptxas_flags.append(f"--register-usage-level={value}")


class DotLoopSwitch(Knob):
    accepted = ("on", "off")
    switch: ClassVar[str]

    def lacking(self, target: Target) -> str | None:
        return only_amd(target)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        loops = [loop for loop in innermost_loops(site.module.kernel) if any(op.name in DOTS for op in loop.walk())]
        if not loops:
            raise KnobRefused("no loop feeds a dot")
        for loop in loops:
            if hazard := pipelining_hazard(site, loop):
                raise KnobRefused(hazard)
        return ("off", "on")

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        pipeline.amd_switches[self.switch] = value == "on"


class PingPong(DotLoopSwitch):
    """Whether two waves on a SIMD take turns at memory and matrix work. Triton does it only for some tile shapes."""

    name = "ping_pong"
    switch = "use_block_pingpong"


class InThreadTranspose(DotLoopSwitch):
    """Whether a dot's operand is transposed in registers, so that shared memory is read along K."""

    name = "in_thread_transpose"
    switch = "use_in_thread_transpose"
