import math
import re
from collections.abc import Sequence

from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Module, Op
from lowtune.lowering.ir_types import TensorType, bit_width, pointee
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.layouts import layout_field, layout_text, pointer_tile, relayout
from lowtune.lowering.pipeline import Pipeline, Rewrite
from lowtune.lowering.site import Site


class VectorWidth(Knob):
    """Bits of neighbouring elements that a thread loads or stores at once.

    Only the layout changes. Triton still splits an access where alignment, a mask or the hardware
    calls for it, so no value promises more than the kernel does.
    """

    name = "vector_width"
    accepted = (16, 32, 64, 128, 256)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        tiles = [tile for _, tile in _tiled_accesses(site.ttir)]
        if not tiles:
            raise KnobRefused("the kernel loads and stores no tile of pointers")
        largest = max(tiles, key=lambda tile: math.prod(tile.shape))
        return [bits for bits in (64, 256, 32, 128, 16) if bits >= _element_bits(largest)]

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def resize(module: Module) -> None:
            for op, tile in _tiled_accesses(module):
                old = layout_text(module, tile.layout)
                if old.startswith("#ttg.blocked") and (new := _resized(old, tile, int(value))) != old:
                    relayout(module, op, new)

        pipeline.ttgir.append(Rewrite("coalesce", resize))


def _tiled_accesses(module: Module) -> list[tuple[Op, TensorType]]:
    return [(op, tile) for op in module.find("tt.load", "tt.store") if (tile := pointer_tile(op))]


def _element_bits(tile: TensorType) -> int:
    return bit_width(str(pointee(tile.element)))


def _resized(layout: str, tile: TensorType, bits: int) -> str:
    """The blocked layout with another run of elements per thread, spread fastest axis first."""
    order = layout_field(layout, "order")
    lanes_left = math.prod(layout_field(layout, "threadsPerWarp"))
    warps_left = math.prod(layout_field(layout, "warpsPerCTA"))
    share = math.prod(tile.shape) // (lanes_left * warps_left)
    sizes, lanes, warps = ([1] * len(order) for _ in range(3))
    sizes[order[0]] = max(1, min(bits // _element_bits(tile), tile.shape[order[0]], share))
    if sizes == layout_field(layout, "sizePerThread"):
        return layout
    for axis in order[:-1]:
        threads = tile.shape[axis] // sizes[axis]
        lanes[axis] = min(threads, lanes_left)
        warps[axis] = min(threads // lanes[axis], warps_left)
        lanes_left //= lanes[axis]
        warps_left //= warps[axis]
    lanes[order[-1]], warps[order[-1]] = lanes_left, warps_left
    for key, numbers in (("sizePerThread", sizes), ("threadsPerWarp", lanes), ("warpsPerCTA", warps)):
        layout = re.sub(rf"{key} = \[[^\]]*\]", f"{key} = {numbers}", layout)
    return layout
