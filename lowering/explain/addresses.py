"""The addresses that the first program uses in the first iteration of each loop."""

import math

import numpy as np
from numpy.typing import NDArray

from lowtune.lowering.analysis.dataflow import address, call_bindings, is_loaded, sources
from lowtune.lowering.evaluation.formulas import Table, apply, evaluate, mesh, number
from lowtune.lowering.evaluation.launch_values import address_of
from lowtune.lowering.evaluation.tiles import Tile, axes, flat_position, integer_result, rearranged
from lowtune.lowering.ir.ops import IfOp, Op, Value
from lowtune.lowering.ir.types import bit_width, pointee
from lowtune.lowering.site import Site

Numbers = NDArray[np.int64]
_UNCHANGED = ("ttg.convert_layout", "tt.int_to_ptr", "tt.bitcast")


class Addresses:
    """Loaded integers are unknown, and stand in as scattered ones."""

    def __init__(self, site: Site) -> None:
        self._site, self._random = site, np.random.default_rng(0)
        numbers = {**site.facts.integers, **{name: address_of(site, name) for name in site.facts.places}}
        self._tiles: dict[Value, Tile | None] = {
            value: Tile(number((numbers[name] + 2**63) % 2**64 - 2**63)) if name in numbers else None
            for value, name in site.argument_names.items()
        }
        for value in site.module.kernel.parameters:
            if (axis := value.hint("tt.grid_axis")) is not None:
                self._tiles[value] = Tile(number((site.facts.grid or (1, 1, 1))[axis]))
            elif value.hint("tt.workspace"):
                self._tiles[value] = Tile(number(0))
        self._run(site.module.kernel)

    def of(self, access: Op) -> Numbers | None:
        """In bytes, for each element of the tile."""
        tile = self._tile(base := address(access))
        if tile and access.name.startswith("amdg."):
            offsets = self._tile(access.operands[access.operands.index(base) + 1])
            # Older Tritons print only a buffer operation's data type.
            size = bit_width(pointee(access.types) or access.tiles[-1].element) // 8
            tile = offsets and Tile(tile.formula + offsets.formula * size, offsets.shape)
        if tile is None:
            return None
        return np.broadcast_to(evaluate(tile.formula, mesh({each: each.size for each in axes(tile.shape)})), tile.shape)

    def _tile(self, value: Value) -> Tile | None:
        if value not in self._tiles and value.owner.name.startswith(("scf.", "partition")):
            # A loop's values start as its operands, and a branch's are those of its first arm.
            self._tiles[value] = None
            self._tiles[value] = self._tile(sources(value)[isinstance(value.owner, IfOp)])
        return self._tiles.get(value)

    def _run(self, function: Op) -> None:
        for op in function.walk():
            if op.name == "tt.call" and (bindings := call_bindings(self._site.module, op)):
                self._tiles |= {parameter: self._tile(operand) for parameter, operand in bindings.items()}
                self._run(next(iter(bindings)).owner)
            elif len(op.results) == 1 and not op.regions:
                self._tiles[op.result] = self._result(op)

    def _result(self, op: Op) -> Tile | None:
        if is_loaded(op.result):
            shape = next((tile.shape for tile in reversed(op.tiles)), ())
            scattered = Table(self._random.integers(2**12, size=math.prod(shape)) * 2**4)
            return Tile(apply(scattered, flat_position(shape)), shape)
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            return Tile(number(0 if op.name == "tt.get_program_id" else (self._site.facts.grid or (1, 1, 1))[op.axis]))
        tiles = [tile for operand in op.operands if (tile := self._tile(operand))]
        if len(tiles) < len(op.operands):
            return None
        if moved := tiles[:1] if op.name in _UNCHANGED else rearranged(op, tiles):
            return moved[0]
        formula = integer_result(op, [tile.formula for tile in tiles])
        return Tile(formula, op.shape) if formula else None
