"""Divides indices without their signs, and in 32 bits, where their bounds allow.

divsi %at, %n : tensor<64xi64>    ->    extui(divui(trunci %at, trunci %n) : tensor<64xi32>)
"""

from collections.abc import Sequence

from lowtune.lowering.analysis.intervals import Intervals, index_intervals, tile_divisions
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site


class UnsignedIndices(Knob):
    """Whether `//` and `%` of tiles that cannot be negative are unsigned, and take 32 bits where those are enough."""

    name = "unsigned_indices"
    accepted = ("on", "off")
    phase = Phase.INDEX_SPLIT

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not _unsigned(site, index_intervals(site)):
            raise KnobRefused("it divides no tile of integers that is provably not negative")
        return ("on",)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        if value == "on":
            drop_signs(site, pipeline, index_intervals(site).largest_grid)


def drop_signs(site: Site, pipeline: Pipeline, largest_grid: Grid | None) -> None:
    pipeline.plan = pipeline.plan._replace(largest_grid=largest_grid)
    pipeline.add(Phase.INDEX_SIGNS, lambda module: _divide_unsigned(site.at(module), largest_grid))


def _unsigned(site: Site, intervals: Intervals) -> list[Op]:
    return [op for op in tile_divisions(site) if all(intervals.of(each)[0] >= 0 for each in op.operands)]


def _divide_unsigned(site: Site, largest_grid: Grid | None) -> None:
    intervals = Intervals(site, largest_grid)
    is_small = {op: all(intervals.of(each)[1] < 2**31 for each in op.operands) for op in _unsigned(site, intervals)}
    for op, fits_32_bits in is_small.items():
        build, own = TileBuilder(site.module, op), type_of(op.result).element
        operands = [build.converted(each, "i32" if fits_32_bits else own) for each in op.operands]
        op.replace_by(build.converted(build.apply(op.name.replace("si", "ui"), *operands), own))
