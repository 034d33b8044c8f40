"""Changes the layout of a buffer in shared memory, in every operation that names it.

!ttg.memdesc<64x64xf16, #swizzled_shared<vec = 8, maxPhase = 8>>    ->    <..., maxPhase = 4>
"""

import itertools
import re
from collections.abc import Sequence

from lowtune.lowering.analysis.accesses import arguments_of, find_accesses
from lowtune.lowering.analysis.buffers import Buffer, find_buffers
from lowtune.lowering.analysis.dataflow import COPIES_TO_SHARED, DOTS, ancestors, sources_until_loads
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.layouts import layout_field, with_fields
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.types import MemDesc, bit_width
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

WIDTHS = (32, 64, 128)
PADS = ("pad8", "pad16", "pad32", "pad64")
TRIPLES = tuple("x".join(map(str, triple)) for triple in itertools.product((1, 2, 4, 8, 16, 32), repeat=3))
# The bytes that one pass over the banks covers.
BANK_ROW = 128


class SharedSwizzle(ScopedKnob):
    """How a dot's operand is laid out in shared memory.

    A number is the swizzle's width in bytes. `8x2x4` gives vec, perPhase and maxPhase, and `padN`, on
    AMD, adds N bytes to each row instead. Hopper's warp-group dots take only a width. On AMD
    it turns `async_copy` off unless that is set. Buffers that a descriptor fills are left alone.
    """

    name = "shared_swizzle"
    never_won = ("none", 32, 64, 128)
    accepted = ("none", *WIDTHS, *PADS, *TRIPLES)

    @property
    def choices(self) -> str:
        return f"{AUTO}, none, {', '.join(map(str, (*WIDTHS, *PADS)))}, VxPxM with powers of two up to 32"

    def lacking_value(self, value: KnobValue, target: Target) -> str | None:
        return "only AMD GPUs take padding" if value in PADS and target.vendor != "amd" else None

    def scopes(self, site: Site) -> Sequence[str]:
        operands = [operand for dot in site.module.find(*DOTS) for operand in dot.operands[:2]]
        feeding = {value.owner for value in ancestors(operands, sources_until_loads)}
        if not (names := arguments_of(site, (a for a in find_accesses(site) if a.is_tiled and a.op in feeding))):
            raise KnobRefused("no dot takes an operand from a tile of pointers")
        return names

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        if site.target.vendor == "amd":
            return ("pad16", "pad8", "8x1x8", "pad32", "8x2x8", "4x2x16", 64, "none")
        return (64, 32) if site.target.arch in ("sm90", "sm100") else (64, "8x1x8", "8x2x4", 32, "none")

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        is_amd = site.target.vendor == "amd"

        def lay_out(module: Module) -> None:
            buffers = find_buffers(site.at(module))
            values = {
                view: value
                for buffer in buffers
                if not _is_fixed(buffer, is_amd) and (value := choice.of(buffer.arguments)) != AUTO
                for view in buffer.views
            }
            views = {view for buffer in buffers for view in buffer.views}
            for op in dict.fromkeys(op for buffer in buffers for op in buffer.users):
                # Types are printed for operands and then results, or once where both have the same.
                typed = [value for value in (*op.operands, *op.results) if value in views]
                if any(view in values for view in typed) and op.name == "ttg.warp_specialize":
                    raise KnobRefused("shared_swizzle cannot follow a buffer into a warp-specialised partition")
                layouts = {}
                for view, (position, kind) in zip(reversed(typed), reversed([*enumerate(op.buffers)]), strict=False):
                    old = module.aliases[kind.layout]
                    if view in values and (new := _laid_out(old, kind, values[view])) != old:
                        layouts[position] = new
                op.set_buffer_layouts(layouts)

        if is_amd:
            pipeline.amd_switches.setdefault("use_async_copy", False)
        pipeline.add(Phase.SWIZZLES, lay_out)


def _is_fixed(buffer: Buffer, is_amd: bool) -> bool:
    """A descriptor's swizzle, and the order in which AMD's lanes write to LDS, are settled elsewhere."""
    return any(
        "tma" in op.name or "barrier" in op.name or (is_amd and op.name in COPIES_TO_SHARED) for op in buffer.users
    )


def _laid_out(layout: str, kind: MemDesc, value: KnobValue) -> str:
    if layout.startswith("#ttg.nvmma_shared"):
        if value not in WIDTHS:
            raise KnobRefused("shared_swizzle of a warp-group dot's operand must be 32, 64 or 128")
        # Triton takes the widest swizzle that a row has room for.
        widest = _number(layout, "swizzlingByteWidth")
        return with_fields(layout, {"swizzlingByteWidth": min(widest, int(value))})
    if " maxPhase = " not in layout or len(order := layout_field(layout, "order")) != 2:
        return layout
    shape = [*kind.whole[-2:]]
    size, row = bit_width(kind.element) // 8, shape[order[0]]
    if value in PADS:
        pad = int(str(value).removeprefix("pad")) // size
        return f"#ttg.padded_shared<[{row}:+{pad}] {{order = {order}, shape = {shape}}}>"
    if value in WIDTHS:
        vec = _number(layout, "vec")
        triple = [vec, max(1, BANK_ROW // (row * size)), max(1, min(int(value) // size, row) // vec)]
    else:
        triple = [1, 1, 1] if value == "none" else [int(part) for part in str(value).split("x")]
    return with_fields(layout, dict(zip(("vec", "perPhase", "maxPhase"), triple, strict=True)))


def _number(layout: str, key: str) -> int:
    return int(re.findall(rf"\b{key} = (\d+)", layout)[0])
