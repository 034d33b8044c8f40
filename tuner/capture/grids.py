"""Stands in for a grid function that cannot be pickled, as one that closes over an autograd context."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowtune.launch.arguments import constexpr_names
from lowtune.launch.call import Call, Launch
from lowtune.launch.settings import Plain, neighbours, plain
from lowtune.launch.wrappers import AutotuneLayer

MAX_ROWS = 4096


# Stored captures name this class: it keeps its name, module and fields.
@dataclass(frozen=True)
class GridTable:
    names: tuple[str, ...]
    grids: dict[tuple[Plain, ...], tuple[int, ...]]

    def __call__(self, arguments: Mapping[str, Any]) -> tuple[int, ...]:
        row = tuple(plain(arguments[name]) for name in self.names)
        if row not in self.grids:
            raise LookupError("the grid's function could not be saved, and was not evaluated for these values")
        return self.grids[row]


class _Watched(dict[str, Any]):
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        super().__init__(arguments)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


def tabulate(launch: Launch, call: Call) -> GridTable:
    """The grid as shipped, for the author's configs, and for the tiles near those."""
    configs = [each.kwargs for layer in launch.layers if isinstance(layer, AutotuneLayer) for each in layer.configs]
    tunable = constexpr_names(launch.kernel).union(*configs)
    watched = _Watched(call.arguments)
    launch.grid(watched)
    names = tuple(sorted(watched.read & tunable & watched.keys()))
    listed = [tuple(config.get(name, watched[name]) for name in names) for config in (watched, *configs)]
    nearby = [
        {plain(each): each for each in (*values, *neighbours(list(map(plain, values))))}.values()
        for values in zip(*listed, strict=True)
    ]
    grids = {}
    for row in itertools.islice(itertools.chain(listed, itertools.product(*nearby)), MAX_ROWS):
        # The user's function may have no answer for a tile.
        with contextlib.suppress(Exception):
            grid = launch.grid(call.arguments | dict(zip(names, row, strict=True)))
            grids[tuple(map(plain, row))] = tuple(map(int, grid))
    return GridTable(names, grids)
