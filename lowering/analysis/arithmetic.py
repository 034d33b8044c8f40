"""Which operations count as arithmetic, and which unit does them."""

import re

from lowtune.lowering.analysis.formulas import Formula, Index, alone, apply, number
from lowtune.lowering.analysis.tiles import Shape, Tile, all_masks, positions
from lowtune.lowering.ir import Op
from lowtune.lowering.ir_types import tensor_types

# Signs, comparisons, choices and conversions are left out: they often cost no instruction of their own.
_COUNTED = re.compile(
    r"arith\.(add|sub|mul|div|rem|(max|min)(num|imum))f|math\.(?!abs)\w+|tt\.(clampf|precise_\w+|extern_elementwise)"
)
_TYPES = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64", "i8": "int8"}
# From the narrowest on. The wider operand decides.
_SCALED_TYPES = {"e2m1": "fp4", "e2m3": "fp6", "e3m2": "fp6", "e4m3": "fp8", "e5m2": "fp8"}
_SCALED_TYPES |= {"fp16": "fp16", "bf16": "bf16"}


def vector_unit(op: Op) -> str | None:
    """For an element-wise operation, or a reduction or scan by such."""
    if op.regions:
        return next(filter(None, map(vector_unit, op.walk())), None)
    element = re.search(r"(bf16|f16|f32|f64)>?$", op.types)
    return f"vector {_TYPES[element[1]]}" if element and _COUNTED.fullmatch(op.name) else None


def dot_unit(op: Op) -> str:
    if op.name == "tt.dot_scaled":
        formats = re.findall(r"\b[lr]hs = (\w+)", op.text)
        return f"matrix {_SCALED_TYPES[max(formats, key=list(_SCALED_TYPES).index)]}"
    element = tensor_types(op.types)[0].element
    if element == "f32":
        precision = re.search(r"inputPrecision = (tf32|bf16)", op.text)
        return f"matrix {precision[1]}" if precision else "vector fp32"
    return f"matrix {'fp8' if element.startswith('f8') else _TYPES.get(element, element)}"


def dot_terms(op: Op, tiles: list[Tile], shape: Shape) -> tuple[Index, Tile]:
    """The index that a dot sums over, and a tile with the masks of its products."""
    has_scale = op.name == "tt.dot_scaled" and " scale " in op.text.partition(",")[0]
    left, right = tiles[0], tiles[1 + has_scale]
    # Two 4-bit numbers share an element, along either axis.
    is_packed = "lhs = e2m1" in op.text and left.shape[-2] == shape[-2]
    depth = Index("depth", left.shape[-1] * (1 + is_packed))
    *batch, row, column = positions(shape)

    def placed(tile: Tile, wanted: list[Formula], sizes: Shape) -> Tile:
        packing = (number(size // stored) for size, stored in zip(sizes, tile.shape, strict=True))
        return tile.at([apply("div", each, by) for each, by in zip(wanted, packing, strict=True)], shape)

    left = placed(left, [*batch, row, alone(depth)], (*shape[:-1], depth.size))
    right = placed(right, [*batch, alone(depth), column], (*shape[:-2], depth.size, shape[-1]))
    return depth, Tile(left.formula, shape, all_masks([left, right]))
