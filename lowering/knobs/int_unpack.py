"""Turns small integers into 16-bit floats with no conversion instruction.

level = (word >> shift & 15) - 8           level = (word >> shift & 15) - 8       # from -8 to 7
weight = sitofp(level) : f16         ->    bits = level + 8 + 0x6400              # LLVM: word >> shift & 15 | 0x6400
                                           weight = bitcast(bits) - 1032.0

0x6400 is the float16 1024, whose last bit is worth 1. So the bits are those of 1032 + level, and nothing is rounded.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lowtune.lowering.analysis.intervals import Intervals
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site


class _Base(NamedTuple):
    """The least float whose last bit is worth 1. Its mantissa counts up to twice as much."""

    number: int
    bits: int


_BASES = {"f16": _Base(1024, 0x6400), "bf16": _Base(128, 0x4300)}


class IntUnpack(Knob):
    """Whether small integers become 16-bit floats by way of a constant's mantissa, with no conversion instruction.

    Example: weights of 4 bits. The results are the same, bit for bit.
    """

    name = "int_unpack"
    accepted = ("on", "off")
    phase = Phase.ARITHMETIC
    joint_moves = ({"int_unpack": "on", "index_split": "on", "split_k": 4},)

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not _small_conversions(site):
            raise KnobRefused("the kernel converts no tile of provably small integers to float16 or bfloat16")
        return ("on",)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        conversions = _small_conversions(site)

        def unpack(module: Module) -> None:
            for op, least in conversions.items():
                build, element = TileBuilder(module, op), type_of(op.result).element
                level, base = build.converted(op.operands[0], "i16", op.name == "arith.sitofp"), _BASES[element]
                shifted = build.bitcast(build.apply("arith.addi", level, base.bits - least), element)
                op.replace_by(build.apply("arith.subf", shifted, base.number - least))

        if value == "on":
            pipeline.add(self.phase, unpack)


def _small_conversions(site: Site) -> dict[Op, int]:
    """Each with a bound below its integers."""
    intervals, found = Intervals(site, None), {}
    for op in site.module.kernel.find("arith.sitofp", "arith.uitofp"):
        if op.shape and (base := _BASES.get(type_of(op.result).element)):
            low, high = (intervals.of if op.name == "arith.sitofp" else intervals.unsigned)(op.operands[0])
            # The integers must fit the mantissa, and what is subtracted must be a float too.
            if high - low < base.number and abs(low) <= base.number:
                found[op] = low
    return found
