from collections.abc import Sequence

from lowtune.lowering import internals
from lowtune.lowering.analysis.dataflow import DOTS, ancestors, is_loaded, sources
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Module, Op, Value
from lowtune.lowering.ir_types import TensorType, tensor_types
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.layouts import layout_text, pointer_tile, relayout
from lowtune.lowering.pipeline import Pipeline, Rewrite
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

MATRIX_LAYOUTS = ("#ttg.nvidia_mma", "#ttg.amd_mfma")


class EpilogueLayout(Knob):
    """How a dot's result reaches memory.

    `shared` goes through shared memory to a coalesced layout. `direct` stores from the matrix
    layout. `wide` first has lanes trade registers, so that each store is twice as wide.
    """

    name = "epilogue_layout"
    accepted = ("shared", "direct", "wide")

    def offer(self, site: Site) -> Sequence[KnobValue]:
        for store in site.ttir.find("tt.store"):
            tile = pointer_tile(store)
            history = ancestors([store.operands[1]], lambda value: [] if is_loaded(value) else sources(value))
            dots = [value.owner for value in history if value.owner.name in DOTS]
            if tile and any(tensor_types(dot.types)[-1].shape == tile.shape for dot in dots):
                return ("wide", "direct", "shared")
        raise KnobRefused("the kernel stores no dot's result through a tile of pointers")

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def store_from_registers(module: Module) -> None:
            for store in module.find("tt.store"):
                if (tile := _matrix_source(module, store)) is not None:
                    layout = _widened(module, tile, site.target) if value == "wide" else str(tile.layout)
                    relayout(module, store, layout)

        # Without AMD's own bypass, both vendors start from the trip through shared memory.
        pipeline.skipped_passes.add("optimize_epilogue")
        if value != "shared":
            pipeline.ttgir.append(Rewrite("remove_layout_conversions", store_from_registers, rerun=True))


def _matrix_source(module: Module, store: Op) -> TensorType | None:
    """The type in a matrix layout that the stored value was converted from."""
    stored = pointer_tile(store)

    def elementwise(value: Value) -> list[Value]:
        is_elementwise = value.owner.name.startswith(("arith.", "math.", "tt.fp_to_fp", "tt.bitcast", "tt.clampf"))
        return value.owner.operands if is_elementwise else []

    history = {value.owner for value in ancestors([store.operands[1]], elementwise)}
    for op in module.find("ttg.convert_layout"):
        source = tensor_types(op.types)[0]
        is_matrix = layout_text(module, source.layout).startswith(MATRIX_LAYOUTS)
        if op in history and is_matrix and stored and source.shape == stored.shape:
            return source
    return None


def _widened(module: Module, tile: TensorType, target: Target) -> str:
    """Swaps one register bit with one lane bit. Swapping two would go through shared memory again."""
    bases = internals.linear_bases(module, str(tile), target)
    registers, lanes = bases["register"], bases["lane"]

    def along_row(step: int) -> list[int]:
        return [0] * (len(tile.shape) - 1) + [step]

    run_bits = 0
    while run_bits < len(registers) and registers[run_bits] == along_row(1 << run_bits):
        run_bits += 1
    wanted = along_row(1 << run_bits)
    spare = [basis for basis in registers[run_bits:] if basis == along_row(basis[-1]) and basis[-1]]
    if wanted not in lanes or not spare:
        raise KnobRefused("a thread holds too little of each row of the result to widen its stores")
    lanes[lanes.index(wanted)] = min(spare)
    registers.remove(min(spare))
    registers.insert(run_bits, wanted)
    return f"#ttg.linear<{{{', '.join(f'{key} = {value}' for key, value in bases.items())}}}>"
