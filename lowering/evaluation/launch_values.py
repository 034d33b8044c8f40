"""The values that one launch is given, as formulas."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lowtune.lowering.analysis.effects import find_effects
from lowtune.lowering.evaluation.formulas import Formula, Table, apply, number, unknown
from lowtune.lowering.evaluation.tiles import Tile
from lowtune.lowering.site import Site

# Storages are put this far apart, so an address tells which one it lies in.
_SPACING = 2**48
# For small integer tensors, the bytes of the whole storage and the tensor's offset in them.
Contents = Mapping[str, tuple[bytes, int]]


@dataclass(frozen=True)
class LaunchValues:
    """Unlike `LaunchFacts`, these hold for one launch only, and no binary relies on them."""

    grid: tuple[int, int, int]
    integers: Mapping[str, int]
    # The shape and the strides of each tensor descriptor.
    descriptors: Mapping[str, tuple[tuple[int, ...], tuple[int, ...]]] = field(default_factory=dict)
    contents: Contents = field(default_factory=dict)


def storage_at(address: int) -> int | None:
    storage = (address + _SPACING // 2) // _SPACING - 1
    return storage if storage >= 0 else None


def argument_tiles(site: Site, values: LaunchValues) -> list[Tile]:
    names = list(site.argument_names.values())
    numbers = {**values.integers, **{name: address_of(site, name) for name in site.facts.places}}
    for name, (shape, strides) in values.descriptors.items():
        # The shape and the strides come last. Where the descriptor became a pointer, they also come first.
        parts, sizes = [each for each in names if each.startswith(f"{name}:")], [*shape, *strides]
        numbers |= dict(zip(parts, sizes, strict=False)) | dict(zip(parts[::-1], sizes[::-1], strict=False))

    def tile(name: str) -> Tile:
        shape, strides = values.descriptors.get(name, ((), ()))
        described = tuple(zip(map(number, shape), map(number, strides), strict=True))
        # An unsigned argument arrives with its bits, in a signed type.
        formula = number((numbers[name] + 2**63) % 2**64 - 2**63) if name in numbers else unknown([])
        return Tile(formula, described=described)

    return [tile(name) for name in names]


class Memory:
    """The integers that the kernel loads and never writes: lengths, labels, indices."""

    def __init__(self, site: Site, values: LaunchValues) -> None:
        places = site.facts.places
        written = {places[name][0] for name in find_effects(site).written if name in places}
        self._contents = {
            places[name][0]: (address_of(site, name) - offset, content)
            for name, (content, offset) in values.contents.items()
            if places[name][0] not in written
        }
        self._tables: dict[tuple[int, int], Table] = {}

    def loaded(self, address: Formula, size: int) -> Formula | None:
        """The signed integer of `size` bytes there."""
        storage, last = map(storage_at, address.bounds)
        if storage is None or storage != last or storage not in self._contents:
            return None
        start, content = self._contents[storage]
        if len(content) < size:
            return None
        if (storage, size) not in self._tables:
            self._tables[storage, size] = Table(np.frombuffer(content, f"i{size}", len(content) // size))
        return apply(self._tables[storage, size], apply("div", address - start, number(size)))


def address_of(site: Site, name: str) -> int:
    storage, offset = site.facts.places[name]
    return (1 + storage) * _SPACING + offset
