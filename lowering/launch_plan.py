"""How a rewritten binary is launched, as data: on which grid, with which added arguments, and how many times.

A plan is made of tuples, so it survives the JSON in which Triton's cache keeps it beside the binary.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# TMA's limits: bytes, elements and bytes.
ALIGNMENT, LONGEST_AXIS, LONGEST_STRIDE = 16, 2**31 - 1, 2**40 - 16
# What proofs assume of a size or a grid that is not a fact. Each launch tests it.
LARGEST_SIZE, LARGEST_GRID = 2**30, (2**20, 2**16, 2**16)
# Programs are counted in 32 bits, and a pipeline counts past the last.
MOST_PROGRAMS = 2**30
# CUDA's limit on a grid's axis 2, and the bytes of a workspace.
MOST_LAYERS, LARGEST_WORKSPACE = 2**16 - 1, 2**26
KEPT_GEOMETRIES = 256

Grid = tuple[int, int, int]
# An argument's position, then its position in each tuple on the way.
ArgumentPath = Sequence[int]
# A sum of products: each is a factor, and integer arguments by their place in `Descriptors.sizes`.
Sum = Sequence[tuple[int, Sequence[int]]]


class Descriptor(NamedTuple):
    """Offsets and strides count elements."""

    pointer: ArgumentPath
    # As Triton's signatures spell it.
    kind: str
    element_bytes: int
    offset: Sum
    shape: Sequence[Sum]
    strides: Sequence[Sum]


class Descriptors(NamedTuple):
    each: Sequence[Descriptor]
    sizes: Sequence[ArgumentPath]
    # The places in `sizes` of those that must lie from 0 to `LARGEST_SIZE`.
    bounded: Sequence[int]
    largest_grid: Sequence[int]


class Blocks(NamedTuple):
    """A row of blocks that is launched in place of the grid, and shares out its programs."""

    number: int
    # None where each launch passes it, as the last three arguments.
    grid: Grid | None


class Groups(NamedTuple):
    """Runs of programs along axis 0, each of which is launched as one. `Blocks` then share out the groups."""

    size: int
    # Along axis 0. None where each launch passes their number, as an argument after the descriptors.
    programs: int | None

    def grid(self, own: Grid) -> Grid:
        return -(-own[0] // self.size), own[1], own[2]


class Parts(NamedTuple):
    """A first launch, with `number` times the grid's layers along axis 2, that fills a workspace for the second.

    Both get a pointer to each region of the workspace and then the kernel's own layers, as their last arguments.
    """

    number: int
    # For each region, the bytes that one program of the first launch writes.
    sizes: Sequence[int]
    # Of the kernel's own. It keeps the first launch and the workspace within their limits.
    most_programs: int

    def grid(self, own: Grid) -> Grid:
        return own[0], own[1], own[2] * self.number

    def offsets(self, own: Grid) -> list[int]:
        """In bytes: where each region starts, and where the last one ends."""
        programs, offsets = max(0, own[0] * own[1] * own[2] * self.number), [0]
        for size in self.sizes:
            offsets.append(offsets[-1] + -(-programs * size // ALIGNMENT) * ALIGNMENT)
        return offsets


class LaunchPlan(NamedTuple):
    descriptors: Descriptors | None = None
    blocks: Blocks | None = None
    groups: Groups | None = None
    # What the proofs about indices assumed of the kernel's own grid.
    largest_grid: Grid | None = None
    parts: Parts | None = None


@dataclass(slots=True)
class Filled:
    """What Triton's launcher reads of a `TensorDescriptor`. That needs a tensor, and a preset has only its address."""

    address: int
    shape: list[int]
    strides: list[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    @property
    def base(self) -> Filled:
        return self

    def data_ptr(self) -> int:
        return self.address


class Planner:
    """Carries out a plan, for whoever launches its binary."""

    def __init__(self, stored: Sequence[Any]) -> None:
        descriptors, blocks, groups, self._largest_grid, parts = stored
        self.parts = Parts(*parts) if parts else None
        self._groups = Groups(*groups) if groups else None
        self._descriptors = Descriptors(*(descriptors or ((), (), (), ())))
        self._each = [Descriptor(*each) for each in self._descriptors.each]
        self._blocks = Blocks(blocks[0], blocks[1] and tuple(blocks[1])) if blocks else None
        self._geometries = functools.lru_cache(KEPT_GEOMETRIES)(self._worked_out)

    @property
    def needs_only_grid(self) -> bool:
        return not (self._each or self.parts)

    @property
    def added_types(self) -> list[str]:
        """Of the arguments that follow the kernel's own."""
        sizes = bool(self._groups and not self._groups.programs) + 3 * bool(self._blocks and not self._blocks.grid)
        workspace = ["*i8"] * len(self.parts.sizes) + ["i32"] if self.parts else []
        return [each.kind for each in self._each] + ["i32"] * sizes + workspace

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> tuple[Grid, Sequence[Filled | int]] | None:
        """The grid to launch and the arguments to add. None for a launch that the binary's proofs do not cover.

        `grid` and `arguments` are the kernel's own. Pointers are tensors or numbers. What `parts` adds is left to the
        caller, who has the memory.
        """
        if self.parts and grid[0] * grid[1] * grid[2] > self.parts.most_programs:
            return None
        if (most := self._largest_grid) and (grid[0] > most[0] or grid[1] > most[1] or grid[2] > most[2]):
            return None
        filled: Sequence[Filled | int] | None = self._filled(grid, arguments) if self._each else ()
        if filled is None:
            return None
        if groups := self._groups:
            if grid[0] != (groups.programs or grid[0]) or grid[0] >= MOST_PROGRAMS:
                return None
            filled, grid = filled if groups.programs else [*filled, grid[0]], groups.grid(grid)
        if self._blocks is None:
            return grid, filled
        if self._blocks.grid:
            return ((self._blocks.number, 1, 1), filled) if grid == self._blocks.grid else None
        programs = math.prod(grid)
        return ((min(self._blocks.number, programs), 1, 1), [*filled, *grid]) if programs < MOST_PROGRAMS else None

    def _filled(self, grid: Grid, arguments: Sequence[Any]) -> list[Filled] | None:
        geometries = self._geometries(grid, *[_at(arguments, path) for path in self._descriptors.sizes])
        if geometries is None:
            return None
        filled = []
        for path, offset, shape, strides in geometries:
            pointer = _at(arguments, path)
            address = pointer if isinstance(pointer, int) else pointer.data_ptr()
            if not address or (address + offset) % ALIGNMENT:
                return None
            filled.append(Filled(address + offset, shape, strides))
        return filled

    def _worked_out(
        self, grid: tuple[int, ...], *sizes: int
    ) -> list[tuple[ArgumentPath, int, list[int], list[int]]] | None:
        def value(terms: Sum) -> int:
            return sum(factor * math.prod(int(sizes[place]) for place in places) for factor, places in terms)

        tests = [0 <= sizes[place] <= LARGEST_SIZE for place in self._descriptors.bounded]
        tests += [size <= most for size, most in zip(grid, self._descriptors.largest_grid, strict=True)]
        geometries = []
        for each in self._each:
            shape, strides = [*map(value, each.shape)], [*map(value, each.strides)]
            pitches = [stride * each.element_bytes for stride in strides[:-1]]
            tests += [0 < length <= LONGEST_AXIS for length in shape]
            tests += [0 < pitch <= LONGEST_STRIDE and pitch % ALIGNMENT == 0 for pitch in pitches]
            geometries.append((each.pointer, value(each.offset) * each.element_bytes, shape, strides))
        return geometries if all(tests) else None


def _at(arguments: Any, path: ArgumentPath) -> Any:
    for position in path:
        arguments = arguments[position]
    return arguments
