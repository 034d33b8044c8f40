"""The top left corner of each tile: which thread holds an element, or which bank of shared memory does."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from lowtune.lowering.analysis.buffers import Buffer, find_buffers
from lowtune.lowering.explain import banks
from lowtune.lowering.explain.addresses import Numbers
from lowtune.lowering.explain.findings import place_of
from lowtune.lowering.explain.global_memory import accesses_with_callees
from lowtune.lowering.explain.lowered import Lowered
from lowtune.lowering.explain.shared_memory import KINDS, buffer_label, shared_transfers
from lowtune.lowering.ir.layouts import expanded, layout_text
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.ir.types import TensorType, bit_width

ROWS, COLUMNS = 32, 64
MAX_TILES, MAX_BUFFERS = 24, 12
_DOTS = ("tt.dot", "tt.dot_scaled", "ttng.warp_group_dot")
_FILLING = (*(name for name, kind in KINDS.items() if kind != "load"), "ttng.async_tma_copy_global_to_local")

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class ThreadMap:
    """Where several threads hold an element, the first of them."""

    title: str
    shape: list[int]
    layout: str
    warps: list[list[int]]
    lanes: list[list[int]]


@dataclass(frozen=True)
class BankMap:
    title: str
    shape: list[int]
    layout: str
    banks: list[list[int]]
    # The worst of its transfers. None where only tensor cores and the copy engine touch it.
    ways: int | None


def thread_maps(lowered: Lowered) -> list[ThreadMap]:
    """For each global access and each dot's result. Titles do not depend on how an access was lowered."""
    maps = []
    for title, tile in itertools.islice(_distinctly_titled(_register_tiles(lowered)), MAX_TILES):
        bases = lowered.algebra.distributed(tile)
        warps, lanes = (each[_corner(tile.shape)].tolist() for each in _holders(tile.shape, bases))
        maps.append(ThreadMap(title, [*tile.shape], expanded(lowered.late.module, tile.layout or ""), warps, lanes))
    return maps


def bank_maps(lowered: Lowered) -> list[BankMap]:
    if lowered.late.options["num_ctas"] > 1:
        # Triton 3.6 aborts when asked for the layout of a cluster's buffer.
        return []
    transfers, target = shared_transfers(lowered), lowered.late.target
    alike: dict[tuple[str, TensorType], list[Op]] = {}
    for buffer in find_buffers(lowered.late):
        if found := _buffer_tile(lowered, buffer):
            alike.setdefault(found, []).extend(buffer.users)
    titled = _distinctly_titled((title, (tile, tuple(users))) for (title, tile), users in alike.items())
    maps = []
    for title, (tile, users) in itertools.islice(titled, MAX_BUFFERS):
        addresses = _offsets(lowered, tile)[_corner(tile.shape)] * bit_width(tile.element) // 8
        ways = max((transfers[op].bank_ways or 1 for op in users if op in transfers), default=None)
        numbers = addresses // banks.BANK_BYTES % banks.bank_count(target)
        maps.append(
            BankMap(title, [*tile.shape], expanded(lowered.late.module, tile.layout or ""), numbers.tolist(), ways)
        )
    return maps


def _register_tiles(lowered: Lowered) -> Iterator[tuple[str, TensorType]]:
    module, buffers = lowered.late.module, find_buffers(lowered.late)
    found = [(op, "dot", op.tiles[-1:]) for op in module.find(*_DOTS)]
    for access in accesses_with_callees(lowered.late):
        # No thread takes part in a bulk copy. Shown are those that fill or empty its buffer.
        neighbours = [op for buffer in buffers if access.op in buffer.users for op in buffer.users if op.name in KINDS]
        tiles = [tile for op in (access.op, *neighbours) for tile in op.tiles]
        held = [tile for tile in tiles if tile.layout and "shared" not in layout_text(module, tile.layout)]
        found.append((access.op, f"{access.kind} {access.label}", held))
    for op, what, tiles in sorted(found, key=lambda each: module.source_line(each[0]) or 0):
        # One copy of an access may go through pointers and another through offsets.
        yield from ((f"{what}{_where(module, op)}", TensorType(tile.shape, "i32", tile.layout)) for tile in tiles[:1])


def _buffer_tile(lowered: Lowered, buffer: Buffer) -> tuple[str, TensorType] | None:
    """Its title, and one stage of it. None for a barrier, which a copy signals but does not fill."""
    if any(op.name == "ttng.init_barrier" for op in buffer.users):
        return None
    for op in buffer.users:
        if op.name in _FILLING and op.operands and op.buffers:
            kind = op.buffers[-1]
            title = buffer_label(lowered, buffer) or f"a computed tile{_where(lowered.late.module, op)}"
            return f"buffer of {title}", TensorType(kind.whole[-len(kind.shape) :], kind.element, kind.layout)
    return None


def _distinctly_titled(titled: Iterable[tuple[str, Subject]]) -> Iterator[tuple[str, Subject]]:
    """Drops the copies that pipelining and unrolling make, and numbers what else shares a title."""
    seen: Counter[str] = Counter()
    for title, subject in dict.fromkeys(titled):
        seen[title] += 1
        yield title if seen[title] == 1 else f"{title} ({seen[title]})", subject


def _where(module: Module, op: Op) -> str:
    place, home = place_of(module, op), place_of(module, module.kernel)
    if place is None:
        return ""
    return f", line {place.line}" + (f" of {Path(place.file).name}" if home and home.file != place.file else "")


def _corner(shape: tuple[int, ...]) -> Numbers:
    """The flat indices of the elements shown. A tile with one long axis is wrapped into rows."""
    lengths = [length for length in shape if length > 1]
    columns = lengths[-1] if len(lengths) > 1 else min(COLUMNS, math.prod(shape))
    rows = min(ROWS, math.prod(shape) // columns)
    return np.arange(rows)[:, None] * columns + np.arange(min(COLUMNS, columns))


def _holders(shape: tuple[int, ...], bases: dict[str, list[list[int]]]) -> tuple[Numbers, Numbers]:
    """The warp and the lane of each element, by flat index."""
    order = [basis for index in ("register", "lane", "warp", "block") for basis in bases[index]]
    elements = _spanned(int(np.ravel_multi_index(basis, shape)) for basis in order)
    threads = np.unique(elements, return_index=True)[1] >> len(bases["register"])
    warps, lanes = np.divmod(threads, 1 << len(bases["lane"]))
    return warps % (1 << len(bases["warp"])), lanes


def _offsets(lowered: Lowered, tile: TensorType) -> Numbers:
    """In elements from the start of the buffer, by flat index."""
    offset_of, padding = lowered.algebra.placement(tile.element, str(tile.layout), [*tile.shape])
    bits = range(math.prod(tile.shape).bit_length() - 1)
    offsets = _spanned(offset_of([*map(int, np.unravel_index(1 << bit, tile.shape))]) for bit in bits)
    return offsets + sum(offsets // interval * pad for interval, pad in padding)


def _spanned(images: Iterable[int]) -> Numbers:
    """A map that is linear under xor, as a table, from what it makes of each bit."""
    table = np.zeros(1, np.int64)
    for image in images:
        table = np.concatenate([table, table ^ image])
    return table
