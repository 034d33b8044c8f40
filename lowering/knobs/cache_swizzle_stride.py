"""Sets the stride field of AMD's buffer descriptors, in the LLVM IR.

make.buffer.rsrc(%base, i16 0, ...)    ->    make.buffer.rsrc(%base, i16 (0x4000 | stride), ...)
"""

from collections.abc import Sequence

from lowtune.lowering.analysis.accesses import arguments_of, find_accesses
from lowtune.lowering.buffer_descriptors import SWIZZLE_ENABLE, with_stride_fields
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

LARGEST_STRIDE = 8192
_POWERS = (8192, 4096, 2048, 1024, 512, 256, 128, 64, 0)


class CacheSwizzleStride(ScopedKnob):
    """Row pitch, in bytes, by which buffer instructions spread rows over the L1 cache's sets; 0 is off.

    Triton turned it off because the hardware's constraints on it are unknown, so it is applied only to the sizes and
    strides that were checked. The arguments' real pitches and powers of two are searched.
    """

    name = "cache_swizzle_stride"
    accepted = range(0, LARGEST_STRIDE + 1)
    needs_sizes = True

    def lacking(self, target: Target) -> str | None:
        has_swizzle = target.arch in ("gfx942", "gfx950")
        return None if has_swizzle else "only AMD's CDNA3 and CDNA4 GPUs have a cache swizzle"

    def scopes(self, site: Site) -> Sequence[str]:
        return arguments_of(site, (access for access in find_accesses(site) if access.is_tiled))

    def offer(self, site: Site) -> Sequence[KnobValue]:
        _require_sizes(site)
        return _strides(*site.facts.row_pitches.values())

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        _require_sizes(site)
        return _strides(site.facts.row_pitches.get(scope, 0))

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        def set_strides(llir: str) -> str:
            reached: set[str] = set()

            def stride_field(arguments: frozenset[str]) -> int:
                reached.update(arguments or [""])
                stride = choice.of(arguments)
                return 0 if stride in (AUTO, 0) else SWIZZLE_ENABLE | int(stride)

            edited = with_stride_fields(llir, list(site.argument_names.values()), stride_field)
            missed = [name for name, stride in choice.scoped.items() if stride and name not in reached]
            if missed or not reached:
                owner = missed[0] if missed else "this binary"
                raise KnobRefused(f"cache_swizzle_stride needs buffer instructions, and {owner} has none")
            return edited

        if {choice.wide, *choice.scoped.values()} - {AUTO, 0}:
            pipeline.llir.append(set_strides)


def _require_sizes(site: Site) -> None:
    """No proof can stand in for the check. Every range leaves the grid open."""
    if site.facts.grid is None:
        raise KnobRefused(
            "Triton turned the cache swizzle off because the hardware's constraints on it are unknown, "
            "so it is applied only to the sizes and strides that were checked"
        )


def _strides(*pitches: int) -> list[int]:
    return list(dict.fromkeys([*(pitch for pitch in pitches if 0 < pitch <= LARGEST_STRIDE), *_POWERS]))
