"""Permutes the ids of programs.

x = program_id(0)    ->    x = num_programs(0) - 1 - program_id(0)
"""

from collections.abc import Sequence

from lowtune.lowering.analysis.hazards import reordering_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Value
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site

GROUP_SIZES = {"grouped": 8, "grouped32": 32}


class ProgramOrder(Knob):
    """The order in which programs start, as a permutation of their ids.

    `reversed` runs axis 0 backwards. `grouped` walks axis 0 for 8 rows of axis 1 at once, and
    `grouped32` for 32. `chiplet` gives each chiplet a run of neighbours along axis 0.
    """

    name = "program_order"
    keeps_shared_memory = True
    accepted = ("reversed", "grouped", "grouped_reversed", "grouped32", "grouped32_reversed", "chiplet")
    # It is offered on the programs as they were written.
    phase = Phase.PROGRAM_FUSION

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if hazard := reordering_hazard(site):
            raise KnobRefused(hazard)
        columns, rows, _ = site.facts.grid or (2**16, 2**16, 1)
        if columns == 1 or not site.module.find("tt.get_program_id"):
            raise KnobRefused("there is only one program along axis 0, or its id is not used")
        values = ["reversed"]
        for name, size in GROUP_SIZES.items():
            if rows > max(1, size // 4) and columns * size < 2**31:
                values += [f"{name}_reversed", name]
        if 1 < site.target.chiplets < columns:
            values.append("chiplet")
        return values

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def remap(module: Module) -> None:
            for op in module.find("tt.get_program_id"):
                if op.axis < 2:
                    ids = _permuted(Builder(module, op), str(value).split("_"), site.target.chiplets)
                    op.replace_by(ids[op.axis])

        pipeline.add(Phase.PROGRAM_IDS, remap)


def _permuted(build: Builder, steps: list[str], chiplets: int) -> tuple[Value, Value]:
    """The new ids. They come from the grid at run time, so they are a permutation on any grid."""
    x, y, code = build.program_id(0), build.program_id(1), build.arith
    columns, rows = build.num_programs(0), build.num_programs(1)
    for step in steps:
        if step == "reversed":
            x = code("subi", code("subi", columns, 1), x)
        elif step == "chiplet":
            chiplet = code("remsi", x, chiplets)
            longer_runs = code("minsi", chiplet, code("remsi", columns, chiplets))
            first = code("addi", code("muli", chiplet, code("divsi", columns, chiplets)), longer_runs)
            x = code("addi", first, code("divsi", x, chiplets))
        else:
            row_in_group = code("remsi", y, GROUP_SIZES[step])
            first = code("subi", y, row_in_group)
            height = code("minsi", code("subi", rows, first), GROUP_SIZES[step])
            position = code("addi", code("muli", row_in_group, columns), x)
            x, y = code("divsi", position, height), code("addi", first, code("remsi", position, height))
    return x, y
