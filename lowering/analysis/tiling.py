"""How a kernel cuts up its work. Compared between two values of a constexpr, it shows what that constexpr is."""

import re
from dataclasses import dataclass

from lowtune.lowering.analysis.dataflow import ancestors
from lowtune.lowering.ir import Module


@dataclass(frozen=True)
class Tiling:
    shapes: frozenset[str]
    # The constants that program ids are multiplied by.
    program_strides: frozenset[str]

    def differs_only_within_programs(self, other: "Tiling") -> bool:
        return self.shapes != other.shapes and self.program_strides == other.program_strides


def find_tiling(ttir: Module) -> Tiling:
    strides = set()
    for product in ttir.find("arith.muli"):
        constants = [value.owner.text for value in product.operands if value.owner.name == "arith.constant"]
        if constants and any(value.owner.name == "tt.get_program_id" for value in ancestors(product.operands)):
            strides |= set(re.findall(r"arith\.constant (?:dense<)?(-?\d+)", constants[0]))
    return Tiling(frozenset(re.findall(r"tensor(?:desc)?<((?:\d+x)+)", str(ttir))), frozenset(strides))
