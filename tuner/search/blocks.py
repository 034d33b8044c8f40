"""Which values of a generated kernel's free blocks, or of a proved tile, are worth a trial, and which come first."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Plain, Settings, neighbours
from lowtune.launch.signature import sizes_of
from lowtune.lowering.triton_compat.generated import terms_of
from lowtune.workers.compiling import THREAD_ELEMENTS

# A kernel's only tile is tried up to this, since its author may have picked one that is far too small.
LONGEST_TILE = 4096
# A dot needs this much. Only the nearest value may be less.
SHORTEST_TILE = 16
# Factors for two of the blocks and the warps: each pair keeps a tile's size, or a thread's share of it.
PAIRED_MOVES = ((2, 0.5), (0.5, 2), (2, 2), (0.5, 0.5), (4, 0.25), (0.25, 4))


@dataclass(frozen=True)
class TileLimit:
    blocks: tuple[str, ...]
    # The most for the product of those, over the number of warps.
    most: float

    @classmethod
    def of(cls, task: TuningTask) -> Self | None:
        if not ((terms := terms_of(task.launch.kernel)) and terms["extents"]):
            return None
        shipped = cls((*terms["extents"],), 0)._per_warp(task.current)
        return cls((*terms["extents"],), max(2 * shipped, THREAD_ELEMENTS * task.target.warp_size / terms["depth"]))

    def permits(self, settings: Settings) -> bool:
        return self._per_warp(settings) <= self.most

    def _per_warp(self, settings: Settings) -> float:
        return math.prod(as_integer(settings[name]) for name in self.blocks) / as_integer(settings["num_warps"])


def free_values(task: TuningTask, name: str) -> list[Plain] | None:
    """The nearest to the shipped one come first. A block larger than its extent would only mask more."""
    if not (terms := terms_of(task.launch.kernel)) or name not in terms["free"]:
        return None
    extent, shipped = task.shipped_call.arguments.get(terms["extents"].get(name, ""), math.inf), task.current[name]
    useful = (value for value in terms["free"][name] if value < 2 * extent or value == shipped)
    return [*sorted(useful, key=lambda value: abs(math.log(value / as_integer(shipped))))]


def proved_tiles(task: TuningTask) -> dict[str, list[int]]:
    """By constexpr, the powers of two round the author's values, nearest first. Each still needs its own proof."""
    proved = {name: each for name, each in task.tiles.items() if not isinstance(each, str) and name not in task.named}
    found = {}
    for name, nearest in proved.items():
        own = as_integer(task.current[name])
        listed = [own, *(config[name] for config in task.author_configs if name in config)]
        values = [*map(as_integer, neighbours(listed))]
        if len(proved) == len({*listed}) == 1:
            longest = min(LONGEST_TILE, _largest_size(task))
            values += [own << shift for shift in range(3, longest.bit_length()) if own << shift <= longest]
        least = max(2, min(SHORTEST_TILE, own // 2))
        found[name] = [each for each in values if each >= least and (own * 2 if each > own else own // 2) in nearest]
    return found


def tile_seeds(task: TuningTask, dimensions: Mapping[str, Sequence[Plain]]) -> list[dict[str, Plain]]:
    """Where no autotuner has chosen among tiles, they are the likeliest gain."""
    tiles = proved_tiles(task) if len(task.author_configs) < 2 else {}
    others = {name: [each for each in values if each != task.current[name]] for name, values in tiles.items()}
    # With several tiles, the far values would use up the budget.
    count = 2 if len(tiles) > 1 else None
    return [{name: each} for name in others for each in others[name][:count] if each in dimensions.get(name, ())]


def paired_seeds(task: TuningTask, dimensions: Mapping[str, Sequence[Plain]]) -> list[dict[str, Plain]]:
    """A block that changes alone also changes what each thread holds, which often hides its gain."""
    terms = terms_of(task.launch.kernel)
    tiles = proved_tiles(task) if len(task.author_configs) < 2 else {}
    names = [name for name in (*(terms["extents"] if terms else tiles), "num_warps") if name in dimensions]
    seeds: list[dict[str, Plain]] = [
        {name: int(as_integer(task.current[name]) * factor) for name, factor in zip(pair, factors, strict=True)}
        for factors in (PAIRED_MOVES if terms else PAIRED_MOVES[:3] if len(tiles) == 1 else [(2, 2)])
        for pair in itertools.combinations(names, 2)
        if terms or "num_warps" in pair
    ]
    return [seed for seed in seeds if all(value in dimensions[name] for name, value in seed.items())]


def _largest_size(task: TuningTask) -> int:
    sizes = (size for each in task.manifest.signature.arguments.values() for size in sizes_of(each))
    return max((size for size in sizes if isinstance(size, int)), default=1)


def as_integer(value: Plain) -> int:
    assert isinstance(value, int)
    return value
