"""The knobs. A new one is a file here and a line in `KNOBS`."""

from lowtune.lowering.knob import Knob
from lowtune.lowering.knobs.buffer_ops import BufferOps
from lowtune.lowering.knobs.cache_swizzle_stride import CacheSwizzleStride
from lowtune.lowering.knobs.epilogue_layout import EpilogueLayout
from lowtune.lowering.knobs.loop_stages import LoopStages
from lowtune.lowering.knobs.options import MaxNReg, NumStages, NumWarps, WavesPerEu
from lowtune.lowering.knobs.program_order import ProgramOrder
from lowtune.lowering.knobs.specialize import Specialize
from lowtune.lowering.knobs.vector_width import VectorWidth

# The search tries them in this order, and their edits are made in it.
KNOBS: dict[str, Knob] = {
    knob.name: knob
    for knob in (
        LoopStages(),
        Specialize(),
        NumWarps(),
        ProgramOrder(),
        VectorWidth(),
        NumStages(),
        MaxNReg(),
        WavesPerEu(),
        EpilogueLayout(),
        BufferOps(),
        CacheSwizzleStride(),
    )
}
