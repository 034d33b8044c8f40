import re
from collections.abc import Sequence

from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

# Bit 62 of a buffer descriptor, just above its 14-bit stride.
SWIZZLE_ENABLE = 0x4000
LARGEST_STRIDE = 8192
_DESCRIPTOR_STRIDE = re.compile(r"(call .*@llvm\.amdgcn\.make\.buffer\.rsrc[\w.]*\(.*?, i16) 0,")


class CacheSwizzleStride(Knob):
    """Row pitch, in bytes, by which buffer instructions spread rows over the L1 cache's sets; 0 is off."""

    name = "cache_swizzle_stride"
    accepted = range(0, LARGEST_STRIDE + 1)

    def lacking(self, target: Target) -> str | None:
        has_swizzle = target.arch in ("gfx942", "gfx950")
        return None if has_swizzle else "only AMD's CDNA3 and CDNA4 GPUs have a cache swizzle"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        pitches = [pitch for pitch in site.facts.row_pitches.values() if 0 < pitch <= LARGEST_STRIDE]
        return list(dict.fromkeys([*pitches, 8192, 4096, 2048, 1024, 512, 256, 128, 64, 0]))

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def set_stride(llir: str) -> str:
            edited, count = _DESCRIPTOR_STRIDE.subn(rf"\1 {SWIZZLE_ENABLE | int(value)},", llir)
            if not count:
                raise KnobRefused("cache_swizzle_stride needs buffer instructions, and this binary has none")
            return edited

        if value:
            pipeline.llir.append(set_stride)
