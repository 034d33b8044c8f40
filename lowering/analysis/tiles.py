"""A value of the IR as a formula of its elements' positions, and the operations that only move elements."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lowtune.lowering.analysis.domains import Conditions, conjuncts
from lowtune.lowering.analysis.formulas import Formula, Index, alone, apply, number, substitute
from lowtune.lowering.ir import Op
from lowtune.lowering.ir_types import tensor_types

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tile:
    # A float is unknown, but its formula still says what it varies with.
    formula: Formula
    shape: Shape = ()
    # The masks of the loads that it comes from. Where one fails, the element is padding.
    masks: Conditions = ()
    # A tensor descriptor's length and stride along each axis. Its formula is its base.
    described: tuple[tuple[Formula, Formula], ...] = ()

    def at(self, positions: Sequence[Formula], shape: Shape) -> Tile:
        """The tile of this shape whose elements come from these positions along the old axes."""
        moves = dict(zip(axes(self.shape), positions, strict=True))
        formula, *masks = substitute([self.formula, *self.masks], moves)
        return Tile(formula, shape, conjuncts(masks))

    def masks_without(self, index: Index) -> Conditions:
        return tuple(mask for mask in self.masks if index not in mask.indices)


def axes(shape: Shape) -> list[Index]:
    return [Index(f"axis {position}", size) for position, size in enumerate(shape)]


def positions(shape: Shape) -> list[Formula]:
    return [alone(axis) for axis in axes(shape)]


def all_masks(tiles: Iterable[Tile]) -> Conditions:
    return tuple(dict.fromkeys(mask for tile in tiles for mask in tile.masks))


def chosen(flag: Formula, first: Tile, second: Tile) -> Tile:
    masks = tuple(mask for mask in first.masks if mask in second.masks) if first.masks and second.masks else None
    described = tuple(
        (apply("select", flag, ours[0], theirs[0]), apply("select", flag, ours[1], theirs[1]))
        for ours, theirs in zip(first.described, second.described, strict=False)
    )
    formula = apply("select", flag, first.formula, second.formula)
    return Tile(formula, first.shape, all_masks([first, second]) if masks is None else masks, described)


def result_shape(op: Op) -> Shape:
    return next((tile.shape for tile in reversed(tensor_types(op.types.rpartition(" -> ")[2]))), ())


def attribute(op: Op, key: str) -> int:
    return int(re.findall(rf"\b{key} = (-?\d+)", op.text)[0])


def rearranged(op: Op, tiles: list[Tile]) -> list[Tile] | None:
    """None for any operation that does more than move elements."""
    shape = result_shape(op)
    new = positions(shape)
    match op.name:
        case "tt.splat" | "tt.broadcast" | "tt.unsplat":
            return [replace(tiles[0], shape=shape)]
        case "tt.expand_dims":
            del new[attribute(op, "axis")]
            return [tiles[0].at(new, shape)]
        case "tt.trans":
            order = [int(axis) for axis in re.findall(r"array<i32: (.*?)>", op.text)[0].split(",")]
            return [tiles[0].at([new[order.index(axis)] for axis in range(len(order))], shape)]
        case "tt.reshape":
            flat = sum((each * math.prod(shape[axis + 1 :]) for axis, each in enumerate(new)), number(0))
            old = tiles[0].shape
            quotients = (apply("div", flat, number(math.prod(old[axis + 1 :]))) for axis in range(len(old)))
            return [tiles[0].at([apply("mod", q, number(size)) for q, size in zip(quotients, old, strict=True)], shape)]
        case "tt.split":
            return [tiles[0].at([*new, number(half)], shape) for half in (0, 1)]
        case "tt.join":
            return [replace(chosen(new[-1], tiles[1], tiles[0]), shape=shape)]
    return None
