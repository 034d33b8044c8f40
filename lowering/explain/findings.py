"""The findings, as data and as sentences."""

import linecache
import re
from dataclasses import dataclass
from pathlib import Path

import triton

from lowtune.lowering.buffer_descriptors import Descriptor
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Op

TILE_TOO_SMALL = "the tile leaves each thread only"
_UNPROVEN = ("its alignment is unknown", "its mask may change", "Triton cannot")


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    text: str


def place_of(module: Module, op: Op) -> Place | None:
    """The innermost line that is the user's own: `tl.sum`, for one, is written in Triton."""
    for position in module.source_positions(op):
        if not Path(position.path).is_relative_to(Path(triton.__file__).parent):
            return Place(position.path, position.line, linecache.getline(position.path, position.line).strip())
    return None


@dataclass(frozen=True)
class GlobalAccess:
    source: Place | None
    kind: str
    argument: str
    # None for a descriptor's bulk copy, and where the binary holds no instruction for it.
    width_bits: int | None
    instructions: list[str]
    why_not_wider: str
    # The share of the memory segments that one warp's instruction touches that it also uses.
    coalescing: float | None = None
    segments: int | None = None
    segment_bytes: int | None = None
    # Indices that are loaded are unknown.
    assumes_scattered_indices: bool = False
    # AMD only.
    is_buffer_op: bool | None = None
    why_not_buffer: str | None = None
    descriptor: Descriptor | None = None

    @property
    def is_costly(self) -> bool:
        """Whether it wastes half of what it moves, or is narrow although its tile and the hardware allow more."""
        is_narrow = (self.width_bits or 128) <= 32 and self.kind != "atomic"
        is_unavoidable = self.why_not_wider.startswith(TILE_TOO_SMALL)
        return self.coalescing is not None and (self.coalescing <= 0.5 or (is_narrow and not is_unavoidable))

    @property
    def is_split(self) -> bool:
        """Whether a thread's elements are neighbours in memory, and Triton still moves them one by one."""
        return self.why_not_wider.startswith(_UNPROVEN)

    def __str__(self) -> str:
        parts = [f"{self.width_bits} bits" if self.width_bits else "", ", ".join(self.instructions)]
        if self.coalescing is not None:
            parts.append(f"{self.coalescing:.0%} coalesced ({self.segments} x {self.segment_bytes} bytes a warp)")
            parts[-1] += " if its indices are scattered" * self.assumes_scattered_indices
        parts.append(self.why_not_wider)
        if self.why_not_buffer:
            parts.append(f"no buffer op: {self.why_not_buffer}")
        if found := self.descriptor:
            swizzle = "on" if found.cache_swizzle else "off"
            parts.append(f"descriptor: stride {found.stride_bytes}, cache swizzle {swizzle}, {found.records} records")
        return f"{self.kind} {self.argument}: {'; '.join(filter(None, parts))}"


@dataclass(frozen=True)
class SharedTransfer:
    source: Place | None
    kind: str
    argument: str
    shape: tuple[int, ...]
    layout: str
    width_bits: int
    instructions: list[str]
    # Passes over the banks that each phase of an instruction takes; 1 is free of conflicts.
    # None where the addresses are not known.
    bank_ways: int | None

    @property
    def is_costly(self) -> bool:
        return (self.bank_ways or 1) > 1

    def __str__(self) -> str:
        conflicts = {None: "", 1: "no bank conflict"}.get(self.bank_ways, f"{self.bank_ways}-way bank conflicts")
        parts = [f"{self.width_bits} bits", ", ".join(self.instructions), conflicts]
        layout = re.sub(r"#ttg\.|, (order|offset|transposed) = .*| \{(order|offset) = .*", "", self.layout)
        layout = re.sub(r"<\W?", " (", layout, count=1).replace(" = ", " ").rstrip("]") + ")" * ("<" in layout)
        return (
            f"shared {self.kind} of {self.argument} {_shape(self.shape)} in {layout}: {'; '.join(filter(None, parts))}"
        )


@dataclass(frozen=True)
class Conversion:
    source: Place | None
    shape: tuple[int, ...]
    element: str
    before: str
    after: str
    # free, shuffles or shared memory.
    by: str
    # Those that go to shared memory and back, each with its width in bits.
    instructions: dict[str, int | None]

    @property
    def is_costly(self) -> bool:
        return self.by == "shared memory"

    def __str__(self) -> str:
        cost = {"free": "free", "shuffles": "by shuffles"}.get(self.by, f"through {self.by}")
        moves = "".join(f"; {name}" for name in self.instructions)
        return f"convert {_shape(self.shape)} {self.element} from {self.before} to {self.after}: {cost}{moves}"


@dataclass(frozen=True)
class Partition:
    source: Place | None
    name: str
    num_warps: int
    registers: int | None
    work: list[str]

    @property
    def is_costly(self) -> bool:
        return False

    def __str__(self) -> str:
        registers = f", asks for {self.registers} registers" if self.registers else ""
        return f"partition {self.name}: {self.num_warps} warps{registers}; {', '.join(self.work) or 'idle'}"


Finding = GlobalAccess | SharedTransfer | Conversion | Partition


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
