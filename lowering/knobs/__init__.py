"""The knobs. A new one is a file here and a line in `KNOBS`."""

from lowtune.lowering.knob import Knob
from lowtune.lowering.knobs.async_copy import AsyncCopy
from lowtune.lowering.knobs.atomic_order import AtomicOrder
from lowtune.lowering.knobs.atomic_pairs import AtomicPairs
from lowtune.lowering.knobs.buffer_ops import BufferAtomics, BufferOps
from lowtune.lowering.knobs.cache_policy import LoadCache, StoreCache
from lowtune.lowering.knobs.cache_swizzle_stride import CacheSwizzleStride
from lowtune.lowering.knobs.epilogue_layout import EpilogueLayout
from lowtune.lowering.knobs.fast_math import FastMath
from lowtune.lowering.knobs.index_split import IndexSplit
from lowtune.lowering.knobs.int_unpack import IntUnpack
from lowtune.lowering.knobs.loop_split import LoopSplit
from lowtune.lowering.knobs.loops import LoopStages, LoopUnroll, WarpSpecialize
from lowtune.lowering.knobs.options import (
    InThreadTranspose,
    KPack,
    MatrixInstrNonKDim,
    MaxNReg,
    NumCtas,
    NumStages,
    NumWarps,
    PingPong,
    RegisterLevel,
    WavesPerEu,
)
from lowtune.lowering.knobs.persistent import Persistent
from lowtune.lowering.knobs.program_fusion import ProgramFusion
from lowtune.lowering.knobs.program_order import ProgramOrder
from lowtune.lowering.knobs.reduction_merge import ReductionMerge
from lowtune.lowering.knobs.schedule_hint import ScheduleHint
from lowtune.lowering.knobs.shared_swizzle import SharedSwizzle
from lowtune.lowering.knobs.specialize import Specialize
from lowtune.lowering.knobs.split_k import SplitK
from lowtune.lowering.knobs.tile_layout import VectorWidth, WarpLayout
from lowtune.lowering.knobs.tma import Tma
from lowtune.lowering.knobs.unsigned_indices import UnsignedIndices

# The search tries them in this order. `Phase` orders their edits.
KNOBS: dict[str, Knob] = {
    knob.name: knob
    for knob in (
        LoopStages(),
        Specialize(),
        AtomicOrder(),
        AtomicPairs(),
        ReductionMerge(),
        Tma(),
        SplitK(),
        ProgramFusion(),
        IndexSplit(),
        UnsignedIndices(),
        IntUnpack(),
        FastMath(),
        NumWarps(),
        ProgramOrder(),
        Persistent(),
        VectorWidth(),
        LoadCache(),
        StoreCache(),
        LoopSplit(),
        LoopUnroll(),
        NumStages(),
        MaxNReg(),
        WavesPerEu(),
        MatrixInstrNonKDim(),
        KPack(),
        ScheduleHint(),
        WarpLayout(),
        EpilogueLayout(),
        WarpSpecialize(),
        RegisterLevel(),
        AsyncCopy(),
        BufferOps(),
        BufferAtomics(),
        CacheSwizzleStride(),
        PingPong(),
        InThreadTranspose(),
        SharedSwizzle(),
        NumCtas(),
    )
}
OPTIONS = tuple(name for name, knob in KNOBS.items() if knob.is_option)
