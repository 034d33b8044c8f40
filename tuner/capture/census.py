"""Counts one process's launches, and decides which of them are worth a capture."""

import hashlib
import itertools
import statistics
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from lowtune.files import file_stem
from lowtune.launch.arguments import ALIGNMENT, tensors
from lowtune.launch.family import MAX_WIDTHS, Outline, distance

# Every launch of a family is saved until its captures take this much, or are this many.
FAMILY_BYTES, FAMILY_CAPTURES = 2**27, 64
# After that, one is saved only if a size is this far beyond those saved. An entry reaches further than that.
BEYOND = 1.5
# A kernel whose constexprs change at every step would otherwise fill the disk.
# The second half is kept for launches that are needed.
KERNEL_CAPTURES = 256
# Launches that differ only in their integers, past this many, are told apart by magnitude: a seed is no new launch.
INTEGER_SETS = 16
# Of a family's launches that are not saved, this many are remembered.
KEPT_LAUNCHES = 1024
# A launch is timed this many times, and then once in as many.
SAMPLES = 16
# A launch is taken again once its lengths have grown by the first factor, or its time by the second and the margin.
LONGER, SLOWER, MARGIN_US = 4, 2, 50
MAX_RETAKES = 8
# Lengths are looked at when the count doubles, and then at this interval.
LENGTHS_INTERVAL = 256
MAX_LENGTHS = 2**16


@dataclass(eq=False)
class Family:
    # Those of its first launch.
    integers: dict[str, int]
    launches: dict[str, "Distinct"] = field(default_factory=dict)
    saved: list["Distinct"] = field(default_factory=list)
    saved_bytes: int = 0

    def nearest(self, sizes: tuple[int, ...]) -> "Distinct":
        return min(self.saved, key=lambda each: distance(each.sizes, sizes))

    def wants(self, new: "Distinct", kernel_captures: int = 0) -> bool:
        has_room = self.saved_bytes < FAMILY_BYTES and len(self.saved) < FAMILY_CAPTURES
        if not self.saved or (has_room and kernel_captures < KERNEL_CAPTURES / 2):
            return True
        # Each of a few widths may be tuned by itself, so it needs its own smallest and largest.
        has_few = len({each.widths for each in (*self.saved, new)}) <= MAX_WIDTHS
        if not (peers := [each for each in self.saved if each.widths == new.widths or not has_few]):
            return True
        columns = zip(new.sizes, *(each.sizes for each in peers), strict=True)
        is_beyond = any(not min(seen) / BEYOND <= size <= max(seen) * BEYOND for size, *seen in columns)
        return is_beyond or (new.count > 1 and new.weight > sum(each.weight for each in self.saved) / 2)


@dataclass(eq=False)
class Distinct:
    """All the launches with one identity."""

    kernel: str
    # Of its capture's folder.
    name: str
    family: Family
    sizes: tuple[int, ...]
    # The capture that its launches count towards: its own, or the nearest.
    counted_as: str
    # Names it but for its integers.
    shape: str = ""
    widths: tuple[int, ...] = ()
    # Its place in the ledger, once it has one.
    row: int | None = None
    count: int = 0
    times_us: deque[float] = field(default_factory=lambda: deque(maxlen=2 * SAMPLES))
    typical_us: float = 0
    # It is saved, being saved, or refused for good.
    is_settled: bool = False
    # Of the launch that was saved.
    saved_us: float | None = None
    lengths: dict[str, int] = field(default_factory=dict)
    takes: int = 0

    @property
    def weight(self) -> float:
        return self.count * (self.typical_us or 1)

    @property
    def is_due_for_timing(self) -> bool:
        return len(self.times_us) < SAMPLES or self.count % SAMPLES == 0

    def timed(self, time_us: float) -> None:
        self.times_us.append(time_us)
        self.typical_us, self.saved_us = statistics.median_low(self.times_us), self.saved_us or time_us

    def has_grown(self, arguments: Mapping[str, Any]) -> bool:
        """Whether this launch does much more work than the saved one did. It may wait for the GPU."""
        if not 0 < self.takes <= MAX_RETAKES:
            return False
        if len(latest := [*self.times_us][-3:]) == 3 and min(latest) > SLOWER * (self.saved_us or 0) + MARGIN_US:
            return True
        if self.count & (self.count - 1) and self.count % LENGTHS_INTERVAL:
            return False
        return any(
            total >= LONGER * max(1, self.lengths.get(name, total)) for name, total in lengths(arguments).items()
        )

    def take(self, arguments: Mapping[str, Any]) -> None:
        """This launch is about to be saved."""
        self.takes, self.saved_us, self.lengths = self.takes + 1, None, lengths(arguments)
        self.times_us.clear()


class Census:
    def __init__(self) -> None:
        self._families: dict[str, Family] = {}
        self.launches: dict[str, Distinct] = {}
        self._integer_sets: Counter[str] = Counter()
        self.captures: Counter[str] = Counter()

    def distinct(self, kernel: str, source_hash: str, outline: Outline) -> Distinct:
        def named(integer: Callable[[int], object]) -> str:
            digest = hashlib.sha256(f"{source_hash} {outline.identity(integer)}".encode()).hexdigest()
            return f"{file_stem(kernel)}-{digest[:8]}"

        if known := self.launches.get(name := named(int)):
            return known
        is_seeded = self._integer_sets[shape := named(type)] >= INTEGER_SETS
        if is_seeded and (known := self.launches.get(name := named(_magnitude))):
            return known
        family = self._families.setdefault(f"{source_hash} {outline.family(True)}", Family(outline.integers))
        new = Distinct(kernel, name, family, (*outline.sizes, outline.elements), name, shape, outline.widths)
        if len(family.launches) >= KEPT_LAUNCHES:
            unsaved = (each for each in family.launches.values() if each not in family.saved)
            rarest = min(itertools.islice(unsaved, SAMPLES), key=lambda each: each.count)
            del self.launches[rarest.name], family.launches[rarest.name]
            if left := self._integer_sets.pop(rarest.shape) - 1:
                self._integer_sets[rarest.shape] = left
        self._integer_sets[shape] += 1
        self.launches[name] = family.launches[name] = new
        return new


def lengths(arguments: Mapping[str, Any]) -> dict[str, int]:
    """The sum of each small tensor of integers that could be lengths or offsets into the others."""
    named = tensors(arguments)
    most, found = max((each.numel() for each in named.values()), default=0), {}
    for name, tensor in named.items():
        if tensor.dtype in (torch.int32, torch.int64) and 0 < tensor.numel() <= MAX_LENGTHS:
            values = tensor.cpu()
            if values.min() >= 0 and values.max() <= most:
                found[name] = int(values.sum())
    return found


def _magnitude(value: int) -> tuple[bool, bool, int]:
    return value % ALIGNMENT == 0, value < 0, value.bit_length()
