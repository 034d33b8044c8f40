"""The launches that a family's entries match. docs/presets.md states the rule.

A binary is made without whatever its domain leaves open, so it is right on all of it. The bounds say only how far a
gain is to be expected.
"""

import contextlib
import enum
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lowtune.capture.store import Capture
from lowtune.launch.arguments import ALIGNMENT
from lowtune.launch.settings import Plain, Settings
from lowtune.launch.signature import (
    ANY_BOOL,
    ANY_INT,
    ANY_SIZE,
    Argument,
    Dimension,
    Size,
    TensorSpec,
    sizes_of,
    with_sizes,
)
from lowtune.lowering.knob import AUTO
from lowtune.lowering.targets import Target
from lowtune.presets.schema import Match

# A size is served up to this multiple of the largest seen, and down to one of the two fractions of the smallest.
UP, DOWN, FAR_DOWN = 8, 2, 8
# The speedup at the smallest size from which `FAR_DOWN` holds.
CLEAR_GAIN = 1.25
# A width that never changed is served from half to double.
WIDTH_REACH = 2
# A tensor with this share of the largest one's elements sets the pace, so its alignment counts.
LARGE_SHARE = 0.25


class Tier(enum.IntEnum):
    """What a binary may rely on, from the least to the most."""

    NOTHING = enum.auto()
    # The lengths and pitches of rows, such as a hidden size, that never changed.
    WIDTHS = enum.auto()
    # All that never changed. Of a single launch: the widths, and the integers that do not look like its length.
    CONSTANTS = enum.auto()
    # Also the sizes of tables; and of a single launch, the strides that stay if only the first axes grow.
    STRIDES = enum.auto()


class Slot(NamedTuple):
    """One size of one argument."""

    name: str
    place: int

    def of(self, capture: Capture) -> int:
        size = sizes_of(capture.outline.signature.arguments[self.name])[self.place]
        assert isinstance(size, int)
        return size


class Domain:
    def __init__(
        self,
        members: Sequence[Capture],
        target: Target,
        addressing: Mapping[str, set[str]],
        follow_tables: Collection[str],
    ) -> None:
        """`addressing` gives the tensors whose addresses each integer enters. The last is the survey's."""
        self._follow_tables = follow_tables
        self._members, self._outline, self._target = members, members[0].outline, target
        self._varied = {name for each in members for name in each.usage.varied}
        specs = {name: each for name, each in self._outline.signature.arguments.items() if isinstance(each, TensorSpec)}
        elements = {
            name: math.prod(self._seen(name, axis)[0] for axis in range(len(specs[name].shape))) for name in specs
        }
        self._large = {name for name in specs if elements[name] >= LARGE_SHARE * max(elements.values())}
        # Lengths, labels and tables of pages, whose sizes follow the data.
        self._tables = {name for name, spec in specs.items() if "float" not in spec.dtype} - self._large
        # With the integers that address nothing else, such as the pitch of a table of pages.
        self._of_tables = self._tables | {name for name, tensors in addressing.items() if tensors <= self._tables}
        matrices = [spec for name, spec in specs.items() if len(spec.shape) > 1 and name not in self._tables]
        self._widths = {size for spec in matrices for size in (spec.shape[-1], *spec.strides[-2:])}
        self._is_single = not self._varied and not self.slots()
        strides = {stride for spec in specs.values() for stride in spec.strides} - self._widths
        self._lengths = {spec.shape[0] for spec in specs.values() if spec.shape} | strides
        firsts = {size for name in self._large for size in specs[name].shape[:1]}
        self._steady = {
            name
            for name, value in self._outline.integers.items()
            if _is_steady_stride(value, [specs[each] for each in addressing.get(name, ()) if each in specs], firsts)
        }

    @property
    def tiers(self) -> list[Tier]:
        """Those that differ."""
        kinds = {repr(self._arguments(tier, DOWN)): tier for tier in reversed(Tier)}
        return sorted(kinds.values())

    def slots(self) -> list[Slot]:
        """The tensors' lengths, and then the integers, that differ among the family's captures."""
        named = self._outline.signature.arguments.items()
        lengths = [
            Slot(n, axis) for n, each in named if isinstance(each, TensorSpec) for axis in range(len(each.shape))
        ]
        every = [*lengths, *(Slot(name, 0) for name in self._outline.integers)]
        return [slot for slot in every if len({*self._seen(*slot)}) > 1]

    def limits_tables(self, settings: Settings) -> bool:
        """Whether their entry serves only tables that are no longer than those seen."""
        return bool(self._tables) and any(settings.get(name, AUTO) != AUTO for name in self._follow_tables)

    def match(self, tier: Tier, settings: Settings, derived: Settings, down: float = DOWN) -> Match:
        """`derived` has the heuristics' values at one of its launches."""
        calls = []
        for capture in self._members:
            # The program's grid or heuristics may have no answer for these settings.
            with contextlib.suppress(Exception):
                call = capture.launch_on(capture.read_storages()).without_hooks().resolve(settings)
                calls.append((call.grid, call.derived))
        grid = (
            tuple(_reach(axis, down, UP) for axis in zip(*(grid for grid, _ in calls), strict=True)) or (ANY_SIZE,) * 3
        )
        arguments = self._arguments(tier, down)
        if self.limits_tables(settings):
            arguments |= {name: self._no_longer(name, arguments[name]) for name in self._tables}
        signature = replace(self._outline.signature, arguments=arguments)
        heuristics = {
            name: self._derived(name, value, [each[name] for _, each in calls]) for name, value in derived.items()
        }
        return Match(
            **vars(signature), heuristics=heuristics, grid=grid, environment=self._members[0].manifest.environment
        )

    def narrowed(self, match: Match, slot: Slot, low: int | None, high: int | None) -> Match:
        """The part of it in which one size lies within these bounds."""
        if low is None and high is None:
            return match
        pattern = match.arguments[slot.name]
        sizes = [*sizes_of(pattern)] or [ANY_SIZE]
        whole = sizes[slot.place]
        assert isinstance(whole, Dimension)
        if whole == ANY_SIZE:
            whole = replace(_reach(self._seen(*slot), 1, UP), low=min(0, *self._seen(*slot)))
        sizes[slot.place] = replace(
            whole, low=whole.low if low is None else low, high=whole.high if high is None else high
        )
        return replace(match, arguments=match.arguments | {slot.name: with_sizes(pattern, sizes)})

    def _no_longer(self, name: str, table: Argument) -> Argument:
        """With at most as many rows as were seen."""
        sizes = [*sizes_of(table)]
        return (
            with_sizes(table, [Dimension(0, max(self._seen(name, 0))), *sizes[1:]])
            if sizes[:1] == [ANY_SIZE]
            else table
        )

    def _seen(self, name: str, place: int) -> list[int]:
        return [Slot(name, place).of(each) for each in self._members]

    def _derived(self, name: str, value: Plain, seen: Sequence[Plain]) -> Argument:
        if type(value) is not int:
            return ANY_BOOL if type(value) is bool else value
        numbers = [value, *(each for each in seen if type(each) is int)]
        return (
            ANY_INT if not self._outline.is_constexpr(name) else _reach(numbers, 1, 1) if len({*numbers}) > 1 else value
        )

    def _arguments(self, tier: Tier, down: float) -> dict[str, Argument]:
        named: dict[str, Any] = dict(self._outline.signature.arguments)
        for name, value in named.items():
            if isinstance(value, TensorSpec):
                sizes = [self._size(name, value, place, tier, down) for place in range(len(sizes_of(value)))]
                spec = value if self._target.vendor == "amd" else replace(value, is_large=None)
                named[name] = with_sizes(spec, sizes)
            elif type(value) is int:
                seen = self._seen(name, 0)
                # A width may have varied only in launches that are another family's.
                is_constant = len({*seen}) == 1 and (name not in self._varied or (value in self._widths and value != 1))
                if self._outline.is_constexpr(name):
                    named[name] = value if is_constant else _reach(seen, down, UP)
                elif not (is_constant and self._keeps_integer(tier, name, value)):
                    named[name] = _reach(seen, down, UP) if name in self._outline.extents else ANY_INT
        return named

    def _size(self, name: str, spec: TensorSpec, place: int, tier: Tier, down: float) -> Size:
        seen, rank = self._seen(name, place), len(spec.shape)
        is_constant, axis = len({*seen}) == 1, place % rank
        is_width = is_constant and seen[0] in self._widths and (place >= rank or axis == rank - 1)
        if is_constant and self._keeps(tier, is_width) and not self._is_left_open(tier, name):
            return seen[0]
        is_contiguous = {*self._seen(name, rank + axis)} == {1} and max(self._seen(name, axis)) > 1
        # Triton vectorises an access only where it knows these to be multiples of 16.
        is_aligned = name in self._large and not any(size % ALIGNMENT for size in seen)
        if place >= rank:
            return (
                1
                if is_contiguous and name in self._large
                else replace(ANY_SIZE, divisor=ALIGNMENT if is_aligned else 1)
            )
        if name in self._tables:
            return ANY_SIZE
        reach = _reach(seen, WIDTH_REACH, WIDTH_REACH) if is_width else _reach(seen, down, UP)
        return replace(reach, divisor=ALIGNMENT if is_aligned and is_contiguous else 1)

    def _keeps(self, tier: Tier, is_width: bool) -> bool:
        return (tier >= Tier.CONSTANTS and not self._is_single) or (tier is not Tier.NOTHING and is_width)

    def _is_left_open(self, tier: Tier, name: str) -> bool:
        return tier < Tier.STRIDES and name in self._of_tables

    def _keeps_integer(self, tier: Tier, name: str, value: int) -> bool:
        if self._is_left_open(tier, name):
            return False
        if tier >= Tier.CONSTANTS and self._is_single:
            is_steady = tier is Tier.STRIDES and name in self._steady
            return (is_steady or value not in self._lengths) and name not in self._outline.extents
        return self._keeps(tier, value in self._widths and value != 1)


def _is_steady_stride(value: int, specs: Sequence[TensorSpec], lengths: set[Size]) -> bool:
    """Whether it is a stride of these tensors, across axes that have none of the `lengths`."""
    own = [spec for spec in specs if value in spec.strides]
    axes = (axis for spec in own for axis in zip(spec.shape, spec.strides, strict=True))
    return bool(own) and not any(size in lengths and isinstance(step, int) and 0 < step < value for size, step in axes)


def _reach(seen: Sequence[int], down: float, up: int) -> Dimension:
    return Dimension(min(min(seen), max(1, int(min(seen) / down))), max(max(seen), max(seen) * up))
