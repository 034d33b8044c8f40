"""Remembers the grids at which a proof held, where a grid function is sure to give them again."""

from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import triton

from lowtune.lowering.launch_plan import KEPT_GEOMETRIES, Grid
from lowtune.presets.launch_key import picker

Values = tuple[Any, ...]
# The only names, global or of attributes, that such a function may use.
_PURE = {"triton": triton, "cdiv": triton.cdiv, "min": min, "max": max}


class KnownGrids:
    """For grid functions that only do arithmetic on integers: the arguments', and their closure's."""

    def __init__(self, names: Sequence[str], sizes: Sequence[str]) -> None:
        """`names` are those of the values that the program passes, and `sizes` those that the proof reads."""
        self._names, self._sizes = names, sizes
        # By the identity of a function's code, which is held so that no other can take it.
        self._functions: dict[int, tuple[CodeType, Callable[[Values], Any], dict[Values, Grid]]] = {}

    def get(self, function: Any, values: Values) -> Grid | None:
        if type(function) is not FunctionType or (known := self._functions.get(id(function.__code__))) is None:
            return None
        key = known[1](values)
        for cell in function.__closure__ or ():
            if type(value := cell.cell_contents) is not int:
                return None
            key += (value,)
        return known[2].get(key)

    def add(self, function: Any, values: Values, grid: Grid) -> None:
        if type(function) is not FunctionType or not _is_pure(function):
            return
        code = function.__code__
        if id(code) in self._functions:
            pick = self._functions[id(code)][1]
        else:
            pick = picker([at for at, name in enumerate(self._names) if name in (*self._sizes, *code.co_consts)])
        key = (*pick(values), *(cell.cell_contents for cell in function.__closure__ or ()))
        if all(type(each) is int for each in key) and len(self._functions) < KEPT_GEOMETRIES:
            grids = self._functions.setdefault(id(code), (code, pick, {}))[2]
            if len(grids) >= KEPT_GEOMETRIES:
                grids.clear()
            grids[key] = grid


def _is_pure(function: FunctionType) -> bool:
    code, scope = function.__code__, function.__globals__
    has_plain_names = all(name in _PURE and scope.get(name, _PURE[name]) is _PURE[name] for name in code.co_names)
    has_plain_constants = all(each is None or type(each) in (int, str) for each in code.co_consts)
    return has_plain_names and has_plain_constants and not (function.__defaults__ or function.__kwdefaults__)
