"""The knobs that change the layout of loads and stores.

tt.load %p : #blocked<sizePerThread = [8]>    ->    tt.load %q : #blocked<sizePerThread = [4]>
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from lowtune.lowering.analysis.accesses import arguments_of, find_accesses
from lowtune.lowering.analysis.hazards import aliasing_hazard, epilogue_hazard, layout_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.layouts import (
    MATRIX_LAYOUTS,
    layout_field,
    layout_text,
    pointer_tile,
    relayout,
    spread,
    with_fields,
)
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.types import TensorType, bit_width, pointee
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

FOR_DOTS = ("dot_rows", "dot_columns")
# Hopper's matrix instruction takes four warps, one above the other.
WARP_GROUP = 4


class TileLayoutKnob(ScopedKnob):
    """Edits the blocked layouts that `coalesce` chose. Triton's later passes carry the change through the kernel."""

    edits_in: ClassVar[Phase]

    @abstractmethod
    def values_for(self, tiles: list[TensorType], site: Site) -> Sequence[KnobValue]:
        """What is worth trying on these tiles of pointers."""

    @abstractmethod
    def changed(self, layout: str, tile: TensorType, value: KnobValue) -> str:
        """The blocked layout under the value."""

    def scopes(self, site: Site) -> Sequence[str]:
        return arguments_of(site, (a for a in find_accesses(site) if a.is_tiled and a.op.name != "tt.atomic_rmw"))

    def offer(self, site: Site) -> Sequence[KnobValue]:
        tiles = [tile for op in site.module.find("tt.load", "tt.store") if (tile := pointer_tile(op))]
        if not tiles:
            raise KnobRefused("the kernel loads and stores no tile of pointers")
        return self.values_for(tiles, site)

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        own = [access for access in find_accesses(site) if scope in access.arguments]
        for hazard in (aliasing_hazard(site, scope), *(layout_hazard(site, access) for access in own)):
            if hazard:
                raise KnobRefused(hazard)
        return self.values_for([tile for access in own if (tile := pointer_tile(access.op))], site)

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        def change_layouts(module: Module) -> None:
            staged = site.at(module)
            accesses = {access.op: access for access in find_accesses(staged)}
            held = {op for op, access in accesses.items() if layout_hazard(staged, access)}
            # A callee's own accesses follow the kernel-wide value, unless it shares storage with its caller.
            in_callees = AUTO if any(op.name in ("tt.load", "tt.store") for op in held) else choice.wide
            for op in module.find("tt.load", "tt.store"):
                value = choice.of(accesses[op].arguments) if op in accesses else in_callees
                if value != AUTO and op not in held and (tile := pointer_tile(op)):
                    old = layout_text(module, tile.layout)
                    if old.startswith("#ttg.blocked") and (new := self.changed(old, tile, value)) != old:
                        relayout(module, op, new)

        pipeline.add(self.edits_in, change_layouts)


class VectorWidth(TileLayoutKnob):
    """Bits of neighbouring elements that a thread loads or stores at once.

    Only the layout changes. Triton still splits an access where alignment, a mask or the hardware
    calls for it, so no value promises more than the kernel does.
    """

    name = "vector_width"
    is_minor = True
    never_won = (16,)
    edits_in = Phase.VECTORS
    moves_elements = True
    accepted = (16, 32, 64, 128, 256)

    def values_for(self, tiles: list[TensorType], site: Site) -> Sequence[KnobValue]:
        largest = max(tiles, key=lambda tile: math.prod(tile.shape))
        return [bits for bits in (64, 256, 32, 128, 16) if bits >= _element_bits(largest)]

    def changed(self, layout: str, tile: TensorType, value: KnobValue) -> str:
        order = layout_field(layout, "order")
        lanes, warps = (math.prod(layout_field(layout, key)) for key in ("threadsPerWarp", "warpsPerCTA"))
        share = math.prod(tile.shape) // (lanes * warps)
        sizes = [1] * len(order)
        sizes[order[0]] = max(1, min(int(value) // _element_bits(tile), tile.shape[order[0]], share))
        if sizes == layout_field(layout, "sizePerThread"):
            return layout
        room = [length // size for length, size in zip(tile.shape, sizes, strict=True)]
        fields = {"threadsPerWarp": spread(lanes, room, order), "warpsPerCTA": spread(warps, room, order)}
        return with_fields(layout, {"sizePerThread": sizes, **fields})


def _element_bits(tile: TensorType) -> int:
    return bit_width(str(pointee(tile.element)))


class WarpLayout(TileLayoutKnob):
    """How lanes and warps spread over a tile of two or more axes.

    `rows` gives each warp rows of its own, and `columns` columns, which keeps a sum along that
    axis within a warp. `lanesN` puts N lanes side by side in a row. `dot_rows` and `dot_columns`
    spread the warps over a dot's result instead.
    """

    name = "warp_layout"
    edits_in = Phase.WARPS
    moves_elements = True
    accepted = ("rows", "columns", "lanes1", "lanes2", "lanes4", "lanes8", "lanes16", *FOR_DOTS)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not _has_plain_dots(site):
            return super().offer(site)
        try:
            return [*FOR_DOTS, *super().offer(site)]
        except KnobRefused:
            return FOR_DOTS

    def values_for(self, tiles: list[TensorType], site: Site) -> Sequence[KnobValue]:
        if not any(sum(length > 1 for length in tile.shape) > 1 for tile in tiles):
            raise KnobRefused("its tiles have only one axis")
        return ("rows", "columns", "lanes8", "lanes4", "lanes16")

    def changed(self, layout: str, tile: TensorType, value: KnobValue) -> str:
        if sum(length > 1 for length in tile.shape) < 2:
            return layout
        fast, *slow = layout_field(layout, "order")
        lanes, warps = (math.prod(layout_field(layout, key)) for key in ("threadsPerWarp", "warpsPerCTA"))
        sizes = layout_field(layout, "sizePerThread")
        room = [max(1, length // size) for length, size in zip(tile.shape, sizes, strict=True)]
        wanted = {"rows": lanes, "columns": room[fast] // warps}.get(str(value))
        in_row = int(str(value).removeprefix("lanes")) if wanted is None else wanted
        # Lanes that the other axes have no room for would only repeat work.
        in_row = min(lanes, room[fast], max(in_row, 1, lanes // math.prod(room[axis] for axis in slow)))
        room[fast] //= in_row
        lane_shares = spread(lanes // in_row, room, slow)
        lane_shares[fast] = in_row
        warp_shares = spread(warps, room, [fast, *slow] if value == "columns" else [*slow, fast])
        return with_fields(layout, {"threadsPerWarp": lane_shares, "warpsPerCTA": warp_shares})

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        if set(choice.scoped.values()) & set(FOR_DOTS):
            raise KnobRefused(f"{' and '.join(FOR_DOTS)} are for the whole kernel, not for one argument")
        if choice.wide in FOR_DOTS:
            if not _has_plain_dots(site):
                raise KnobRefused("the kernel has no dot whose warps can be moved safely")
            axis = FOR_DOTS.index(str(choice.wide))
            pipeline.add(Phase.MATMULS, lambda module: _spread_dots(module, axis))
            choice = Choice(AUTO, choice.scoped)
        super().steer_each(choice, site, pipeline)


def _has_plain_dots(site: Site) -> bool:
    # On AMD a dot's layout reaches its store.
    stores = [access for access in find_accesses(site) if access.writes and site.target.vendor == "amd"]
    is_held = site.module.find("tt.dot_scaled") or any(epilogue_hazard(site, store) for store in stores)
    return bool(site.module.find("tt.dot")) and not is_held and site.options["num_ctas"] == 1


def _spread_dots(module: Module, axis: int) -> None:
    results = [dot.tiles[-1] for dot in module.find("tt.dot", "ttng.warp_group_dot")]
    for alias, layout in list(module.aliases.items()):
        shapes = [result.shape for result in results if result.layout == alias and len(result.shape) == 2]
        if not (shapes and layout.startswith(MATRIX_LAYOUTS)):
            continue
        warps, instruction = math.prod(layout_field(layout, "warpsPerCTA")), layout_field(layout, "instrShape")
        rows, columns = (min(lengths) for lengths in zip(*shapes, strict=True))
        group = WARP_GROUP if "versionMajor = 3" in layout else 1
        room = [max(1, rows // instruction[0] // group), max(1, columns // (16 if group > 1 else instruction[1]))]
        shares = spread(warps // group, room, [axis, 1 - axis])
        shares[0] *= group
        if group > 1:
            instruction[1] = max(8, min(instruction[1], columns // shares[1]))
        module.redefine(alias, with_fields(layout, {"warpsPerCTA": shares, "instrShape": instruction}))
