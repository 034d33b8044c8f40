"""The part of a proof that depends on a launch's integers and grids, as Python that the host runs."""

import functools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from lowtune.lowering.analysis.polynomials import Polynomial
from lowtune.lowering.analysis.prover import MOST_TABULATED
from lowtune.lowering.ir.ops import Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.launch_plan import KEPT_GEOMETRIES, Grid
from lowtune.lowering.site import Site
from lowtune.lowering.tiling.terms import terms_in

_CODE = {
    "arith.addi": "({} + {})",
    "arith.subi": "({} - {})",
    "arith.muli": "({} * {})",
    "arith.divsi": "(whole({}) // whole({}, 1))",
    "arith.remsi": "(whole({}) % whole({}, 1))",
    "arith.minsi": "least(whole({}), whole({}))",
    "arith.maxsi": "most(whole({}), whole({}))",
    "arith.extsi": "whole({})",
}
_ARGUMENT = "argument_"
# Code doubles at each step that uses a value twice, as an unrolled iteration does.
LONGEST_CODE = 10_000
# A table of programs takes up to milliseconds to make, and only its few counts are kept.
KEPT_COUNTS = 2**14


def code_of(value: Value, site: Site) -> str | None:
    """For a scalar that follows from the integer arguments, the program's ids `x, y, z`, and the grid `X, Y, Z`."""

    def code() -> str | None:
        op, kind = value.owner, type_of(value)
        if kind.shape or kind.element not in ("i32", "i64"):
            return None
        if value.is_argument:
            name = site.argument_names.get(value, "")
            return _ARGUMENT + name if name.isidentifier() else None
        if op.name == "arith.constant":
            return f"({op.literal})"
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            return ("xyz" if op.name == "tt.get_program_id" else "XYZ")[op.axis]
        parts = [code_of(operand, site) for operand in op.operands] if op.name in _CODE else [None]
        return None if None in parts or len(text := _CODE[op.name].format(*parts)) > LONGEST_CODE else text

    return site.module.cached((code_of, value), code)


def grid_axes(code: str | None, letters: str = "xyzXYZ") -> set[int]:
    """Those that the code reads."""
    return {letters.index(letter) % 3 for letter in re.findall(rf"\b[{letters}]\b", code or "")}


def shared_parts(value: Value, site: Site) -> set[str]:
    """The code of its largest parts that are the same in all programs. The arguments reach it only through those."""
    if not grid_axes(code := str(code_of(value, site))):
        return {code} if _ARGUMENT in code else set()
    return {part for operand in value.owner.operands for part in shared_parts(operand, site)}


def value_code(form: Polynomial) -> str | None:
    codes: dict[object, str | None] = {term: term.code for term in terms_in(form)}
    return sum_code(form, codes, int)


def sum_code(form: Polynomial, codes: Mapping[object, str | None], of_factor: Callable[[int], int]) -> str | None:
    if None in codes.values():
        return None
    products = (" * ".join([str(of_factor(factor)), *(str(codes[each]) for each in p)]) for p, factor in form.terms)
    return f"({' + '.join(products) or 0})"


class Conditions:
    """What a launch must satisfy for a proof to hold."""

    def __init__(self, lines: Sequence[str]) -> None:
        """`lines` return a reason if it does not. They read the author's grid as `grid0`, and the other as `grid1`."""
        self.arguments: list[str] = sorted({*re.findall(rf"\b{_ARGUMENT}(\w+)", " ".join(lines))})
        head = f"def refusal(grid0, grid1, {', '.join(_ARGUMENT + name for name in self.arguments)}):"
        body = ["try:", *(f"    {line}" for line in lines), "except ValueError as error:", "    return str(error)"]
        scope: dict[str, Any] = {"whole": _whole, "least": np.minimum, "most": np.maximum}
        scope["counts"] = functools.partial(_known_counts, {})
        exec("\n    ".join([head, *body]), scope)
        # It takes the two grids, and then the values of `arguments`.
        self.refusal: Callable[..., str | None] = functools.lru_cache(KEPT_GEOMETRIES)(scope["refusal"])


def _whole(value: Any, low: int = 0) -> Any:
    """Within these bounds, Python's integers and NumPy's agree with the GPU's."""
    ends = (value.min(), value.max()) if isinstance(value, np.ndarray) else (value := int(value), value)
    if ends[0] < low or ends[1] >= 2**31:
        raise ValueError("a size or a tile's number is negative, or too large, at this launch")
    return value


def _known_counts(known: dict[Hashable, list[int] | str], key: Hashable, *table: Any) -> list[int]:
    """`key` has all that the table depends on, which many sizes share."""
    if (counts := known.get(key)) is None:
        if len(known) >= KEPT_COUNTS:
            known.clear()
        counts = known[key] = _counts(*table)
    if isinstance(counts, str):
        raise ValueError(counts)
    return counts


def _counts(blocks: Callable[..., Sequence[Any]], grid: Grid, axes: Sequence[int]) -> list[int] | str:
    """How many values each block number takes, if the programs along these axes have each combination once."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(grid)]
    if not 0 < math.prod(shape) <= MOST_TABULATED:
        return f"its program ids are regrouped, and it has no programs or over {MOST_TABULATED}"
    tables = [np.broadcast_to(_whole(each), shape) for each in blocks(*np.indices(shape, np.int64, sparse=True), *grid)]
    counts = [int(table.max()) + 1 for table in tables]
    if math.prod(counts) != math.prod(shape) or np.bincount(np.ravel_multi_index(tables, counts).ravel()).max() > 1:
        return "its programs do not take each tile exactly once at this launch"
    return counts
