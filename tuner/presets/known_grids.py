"""Remembers the grids at which a proof held, where a grid function is sure to give them again."""

import operator
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import triton

from lowtune.lowering.launch_plan import KEPT_GEOMETRIES, Grid
from lowtune.presets.launch_key import picker

Values = tuple[Any, ...]
# The only names, global or of attributes, that such a function may use, beside those of global integers.
_PURE = {"triton": triton, "cdiv": triton.cdiv, "min": min, "max": max}
_CONTENTS = operator.attrgetter("cell_contents")


class _Known(NamedTuple):
    code: CodeType
    scope: dict[str, Any]
    pick: Callable[[Values], Any]
    integers: Sequence[str]
    grids: dict[Values, Grid]

    def key(self, function: FunctionType, values: Values) -> Values | None:
        key: Values = self.pick(values)
        for value in (*map(self.scope.get, self.integers), *map(_CONTENTS, function.__closure__ or ())):
            if type(value) is not int:
                return None
            key += (value,)
        return key if function.__globals__ is self.scope else None


class KnownGrids:
    """For grid functions that only do arithmetic on integers: the arguments', their closure's, and global ones."""

    def __init__(self, names: Sequence[str], sizes: Sequence[str]) -> None:
        """`names` are those of the values that the program passes, and `sizes` those that the proof reads."""
        self._names, self._sizes = names, sizes
        # By the identity of a function's code, which is held so that no other can take it.
        self._functions: dict[int, _Known] = {}

    def get(self, function: Any, values: Values) -> Grid | None:
        if type(function) is not FunctionType or (known := self._functions.get(id(function.__code__))) is None:
            return None
        return None if (key := known.key(function, values)) is None else known.grids.get(key)

    def add(self, function: Any, values: Values, grid: Grid) -> None:
        if type(function) is not FunctionType or not _is_pure(function):
            return
        code = function.__code__
        if (known := self._functions.get(id(code))) is None:
            pick = picker([at for at, name in enumerate(self._names) if name in (*self._sizes, *code.co_consts)])
            known = _Known(code, function.__globals__, pick, [name for name in code.co_names if name not in _PURE], {})
        key = known.key(function, values)
        if key is not None and all(type(each) is int for each in key) and len(self._functions) < KEPT_GEOMETRIES:
            if len(known.grids) >= KEPT_GEOMETRIES:
                known.grids.clear()
            self._functions[id(code)], known.grids[key] = known, grid


def _is_pure(function: FunctionType) -> bool:
    code, scope = function.__code__, function.__globals__
    has_plain_names = all(scope.get(name, _PURE[name]) is _PURE[name] for name in _PURE.keys() & code.co_names)
    has_plain_constants = all(each is None or type(each) in (int, str) for each in code.co_consts)
    return has_plain_names and has_plain_constants and not (function.__defaults__ or function.__kwdefaults__)
