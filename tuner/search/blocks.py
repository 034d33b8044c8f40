"""Which of a generated kernel's free blocks are worth a trial, and which come first."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from lowtune.evaluate.task import TuningTask
from lowtune.launch.settings import Plain, Settings
from lowtune.lowering.triton_compat.generated import terms_of

# More elements than this for a thread spill, and take long to compile.
THREAD_ELEMENTS = 128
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
        return math.prod(_number(settings[name]) for name in self.blocks) / _number(settings["num_warps"])


def free_values(task: TuningTask, name: str) -> list[Plain] | None:
    """The nearest to the shipped one come first. A block larger than its extent would only mask more."""
    if not (terms := terms_of(task.launch.kernel)) or name not in terms["free"]:
        return None
    extent, shipped = task.shipped_call.arguments.get(terms["extents"].get(name, ""), math.inf), task.current[name]
    useful = (value for value in terms["free"][name] if value < 2 * extent or value == shipped)
    return [*sorted(useful, key=lambda value: abs(math.log(value / _number(shipped))))]


def paired_seeds(task: TuningTask, dimensions: Mapping[str, Sequence[Plain]]) -> list[dict[str, Plain]]:
    """A block that changes alone also changes what each thread holds, which often hides its gain."""
    terms = terms_of(task.launch.kernel)
    names = [name for name in (*terms["extents"], "num_warps") if name in dimensions] if terms else []
    seeds: list[dict[str, Plain]] = [
        {name: int(_number(task.current[name]) * factor) for name, factor in zip(pair, factors, strict=True)}
        for factors in PAIRED_MOVES
        for pair in itertools.combinations(names, 2)
    ]
    return [seed for seed in seeds if all(value in dimensions[name] for name, value in seed.items())]


def _number(value: Plain) -> int:
    assert isinstance(value, int)
    return value
