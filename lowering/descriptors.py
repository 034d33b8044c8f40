"""The tensor descriptors that `tma` adds to a kernel's arguments, and how a launch fills them in."""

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
KEPT_GEOMETRIES = 256

# An argument's position, then its position in each tuple on the way.
Path = Sequence[int]
# A sum of products: each is a factor, and integer arguments by their place in `Descriptors.sizes`.
Sum = Sequence[tuple[int, Sequence[int]]]


class Descriptor(NamedTuple):
    """Offsets and strides count elements. As a tuple, it survives the JSON of Triton's cache."""

    pointer: Path
    # As Triton's signatures spell it.
    kind: str
    element_bytes: int
    offset: Sum
    shape: Sequence[Sum]
    strides: Sequence[Sum]


class Descriptors(NamedTuple):
    each: Sequence[Descriptor]
    sizes: Sequence[Path]
    # The places in `sizes` of those that must lie from 0 to `LARGEST_SIZE`.
    bounded: Sequence[int]
    largest_grid: Sequence[int]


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


class Filler:
    def __init__(self, stored: Sequence[Any]) -> None:
        self._plan = Descriptors(*stored)
        self.descriptors = [Descriptor(*each) for each in self._plan.each]
        self._geometries = functools.lru_cache(KEPT_GEOMETRIES)(self._worked_out)

    def __call__(self, grid: tuple[int, int, int], arguments: Sequence[Any]) -> list[Filled] | None:
        """None for a launch that the binary's proofs do not cover. Pointers are tensors or numbers."""
        geometries = self._geometries(grid, *[_at(arguments, path) for path in self._plan.sizes])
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

    def _worked_out(self, grid: tuple[int, ...], *sizes: int) -> list[tuple[Path, int, list[int], list[int]]] | None:
        def value(terms: Sum) -> int:
            return sum(factor * math.prod(int(sizes[place]) for place in places) for factor, places in terms)

        tests = [0 <= sizes[place] <= LARGEST_SIZE for place in self._plan.bounded]
        tests += [size <= most for size, most in zip(grid, self._plan.largest_grid, strict=True)]
        geometries = []
        for each in self.descriptors:
            shape, strides = [*map(value, each.shape)], [*map(value, each.strides)]
            pitches = [stride * each.element_bytes for stride in strides[:-1]]
            tests += [0 < length <= LONGEST_AXIS for length in shape]
            tests += [0 < pitch <= LONGEST_STRIDE and pitch % ALIGNMENT == 0 for pitch in pitches]
            geometries.append((each.pointer, value(each.offset) * each.element_bytes, shape, strides))
        return geometries if all(tests) else None


def _at(arguments: Any, path: Path) -> Any:
    for position in path:
        arguments = arguments[position]
    return arguments
