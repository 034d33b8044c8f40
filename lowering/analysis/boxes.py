"""A load or a store as a box in a strided array, which is what a tensor descriptor can move."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lowtune.lowering.analysis.accesses import Access
from lowtune.lowering.analysis.dataflow import ancestors, is_loaded, sources_until_loads
from lowtune.lowering.analysis.polynomials import Atom, Axis, Polynomial, constant, product_of, summed
from lowtune.lowering.analysis.prover import Prover, conjuncts, fits
from lowtune.lowering.analysis.wraps import unseen_wraps
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.ops import Value
from lowtune.lowering.ir.types import bit_width, pointee
from lowtune.lowering.launch_plan import ALIGNMENT, LONGEST_AXIS, LONGEST_STRIDE
from lowtune.lowering.site import Site

MOST_AXES = 5
LONGEST_SIDE = 256
# The least that shared memory's swizzle works on.
FEWEST_ROWS, FEWEST_ROW_BYTES = 8, 32
# Two coordinates of this many bits count all 16-byte steps of a 64-bit address.
SPAN_BITS = 30
_UNFIT_MASK = "its mask is not provably an upper bound on rows and on columns"
_UNALIGNED = f"its rows are not provably aligned to {ALIGNMENT} bytes"


@dataclass(frozen=True)
class End:
    """A mask that holds where `index < limit`. Each is a signed number of `bits` bits, and may have overflowed."""

    index: Polynomial
    limit: Polynomial
    bits: int
    # Negative just where the mask holds, if neither can overflow.
    condition: Polynomial | None


@dataclass(frozen=True)
class Side:
    """One axis of the array. `stride` and `limit` depend on integer arguments alone."""

    length: int
    stride: Polynomial
    start: Polynomial = field(default_factory=Polynomial)
    # Where the mask ends, if it does.
    limit: Polynomial | None = None


@dataclass(frozen=True)
class Box:
    pointer: Value
    element: str
    # From the pointer to the array, in elements.
    offset: Polynomial
    # The last two are the tile's rows and columns. Any others have length 1.
    sides: tuple[Side, ...]
    is_transposed: bool
    # A box floats where no coordinate can hold its start or its length, as when they are loaded. Then this is the way
    # from the pointer to its first row, in elements, and these end its rows. Their indices are the first row's.
    shift: Polynomial | None = None
    ends: tuple[End, ...] = ()


def box_of(access: Access, site: Site, prover: Prover) -> Box:
    """Raises `KnobRefused` unless the box has the very addresses and mask of the access, within TMA's limits.

    Only where an index wraps, and nobody sees what is loaded there, the box has zeros instead.
    """
    shape, element = access.op.tiles[0].shape, str(pointee(access.op.types))
    pointer = next((value for value, name in site.argument_names.items() if {name} == access.arguments), None)
    pointers = access.op.operands[0]
    address, wraps = prover.form(pointers), []
    if address is None and access.reads:
        wraps = [*unseen_wraps(pointers, site, prover)]
        address = prover.given({wrap.index: wrap.whole for wrap in wraps}).form(pointers)
    if address is None and any(is_loaded(each) and each.owner.shape for each in _behind(access)):
        raise KnobRefused("a tile of loaded indices gathers its elements")
    if pointer is None or address is None or address.factor_of(pointer).number != 1:
        raise KnobRefused("its addresses are not provably a base, plus row times pitch, plus column")
    steps = [address.factor_of(Axis(axis)) for axis in range(2)]
    inner = next((axis for axis in (1, 0) if steps[axis].number == 1), None)
    if inner is None or not all(map(prover.is_size, steps[1 - inner].atoms)):
        raise KnobRefused("its tile needs neighbouring elements along one axis, and one pitch along the other")
    ends = [*_ends(access, prover), *(End(wrap.condition, Polynomial(), 64, wrap.condition) for wrap in wraps)]
    ends = [end for end in ends if end.condition is None or prover.bounds(end.condition, shape)[1] >= 0]
    along = [[end for end in ends if _axis(end.index) == axis] for axis in range(2)]
    others = access.op.operands[2:] if access.reads else []
    if ends and others and not re.search(r"arith\.constant dense<0(\.0+e\+00)?>", others[0].owner.text):
        raise KnobRefused("what it masks is not filled with zeros")
    rows, columns = (_cut(Side(shape[axis], steps[axis]), along[axis], prover) for axis in (1 - inner, inner))
    if columns is None:
        raise KnobRefused("along its contiguous axis, its mask does not provably end at a size that the host knows")
    rest = address.part(lambda atom: not isinstance(atom, Axis)) - product_of(pointer) - columns.start
    box = Box(pointer, element, Polynomial(), (Side(shape[1 - inner], steps[1 - inner]), columns), inner == 0)
    _check_tile(box, access, prover)
    if rows is not None:
        within = rest - rows.start * rows.stride
        offset = within.part(prover.is_size)
        fixed = replace(box, offset=offset, sides=_placed(within - offset, rows, columns, prover))
        if _is_addressable(fixed, prover):
            return fixed
    return _floating(box, rest, along[1 - inner], prover)


def _behind(access: Access) -> set[Value]:
    """The tiles that its pointers are computed from."""
    return ancestors(
        access.op.operands[:1], lambda each: [] if each.owner.name == "tt.splat" else sources_until_loads(each)
    )


def _ends(access: Access, prover: Prover) -> Iterator[End]:
    """One for each part of the mask that may be false."""
    for part, axes in conjuncts(access.mask) if access.mask else ():
        op, conditions = part.owner, prover.conditions(part)
        if conditions is not None and all(prover.bounds(each, op.shape)[1] < 0 for each in conditions):
            continue
        if (sides := prover.comparison(op)) is None or not op.shape or op.tiles[0].element not in ("i32", "i64"):
            raise KnobRefused(_UNFIT_MASK)
        (index, limit), is_strict, bits = sides, op.predicate.endswith("t"), bit_width(op.tiles[0].element)
        less, more = (_unmoved(each) for each in op.operands[:: 1 if op.predicate[1] == "l" else -1])
        # An index that overflows would be in the addresses too.
        is_index = fits(prover.bounds(index, op.shape), bits) or less in _behind(access)
        is_limit = is_strict or fits(prover.bounds(limit, op.shape), bits)
        if not (is_index and is_limit) or any(isinstance(atom, Axis) for atom in limit.atoms):
            raise KnobRefused(_UNFIT_MASK)
        if is_strict and more.owner.name == "tt.splat" and prover.width(scalar := more.owner.operands[0]):
            # The kernel's own number, however it overflowed.
            limit = product_of(scalar)
        yield End(index.renamed(axes), limit, bits, conditions[0].renamed(axes) if conditions else None)


def _unmoved(tile: Value) -> Value:
    return _unmoved(tile.owner.operands[0]) if tile.owner.name in ("tt.broadcast", "tt.expand_dims") else tile


def _axis(index: Polynomial) -> int:
    """The one along which it counts up by one."""
    axes = [atom for atom in index.atoms if isinstance(atom, Axis)]
    if len(axes) != 1 or index.factor_of(axes[0]).number != 1:
        raise KnobRefused(_UNFIT_MASK)
    return axes[0].number


def _cut(side: Side, ends: list[End], prover: Prover) -> Side | None:
    """The side with the start and the limit that its ends give. None unless the host can work that limit out."""
    if not ends:
        return side
    condition, *others = {end.condition for end in ends}
    if condition is None or others:
        return None
    fixed = condition.part(prover.is_size)
    side = replace(side, start=condition.part(_is_scalar) - fixed, limit=Polynomial() - fixed)
    return side if _is_in_range(side, 1, prover) else None


def _floating(box: Box, rest: Polynomial, ends: list[End], prover: Prover) -> Box:
    """Its first two axes span all addresses, so the kernel can put the tile anywhere."""
    size, (rows, columns) = bit_width(box.element) // 8, box.sides
    if prover.divisor(rest) * size % ALIGNMENT:
        raise KnobRefused(_UNALIGNED)
    ends = [replace(end, index=end.index.part(_is_scalar), condition=None) for end in ends]
    atoms = {atom for form in (rest, *(each for end in ends for each in (end.index, end.limit))) for atom in form.atoms}
    if not all(isinstance(atom, Value) and prover.width(atom) for atom in atoms):
        raise KnobRefused("its base or its length is not provably a sum of products of 32-bit and 64-bit integers")
    steps = (ALIGNMENT << SPAN_BITS, ALIGNMENT)
    spans = (Side(1, constant(step // size), limit=constant(1 << SPAN_BITS)) for step in steps)
    sides = (*spans, *(replace(side, limit=side.limit or constant(side.length)) for side in (rows, columns)))
    return replace(box, sides=sides, shift=rest, ends=tuple(ends))


def _is_scalar(atom: Atom) -> bool:
    return not isinstance(atom, Axis)


def _placed(rest: Polynomial, rows: Side, columns: Side, prover: Prover) -> tuple[Side, ...]:
    """Gives each term to an axis with no limit: the tile's own if one suits, or else a new one."""
    down, across = rows.start, columns.start
    outer: dict[Polynomial, Polynomial] = {}
    for product, factor in rest.terms:
        stride = summed([(tuple(filter(prover.is_size, product)), factor)])
        index = product_of(*(atom for atom in product if not prover.is_size(atom)))
        count = stride.divided_by(rows.stride)
        if rows.limit is None and count is not None and not count.atoms:
            down += index * count
        elif columns.limit is None and not stride.atoms and (rows.stride.number is None or factor < rows.stride.number):
            across += index * stride
        else:
            outer[stride] = outer.get(stride, Polynomial()) + index
    return (
        *(Side(1, stride, outer[stride]) for stride in sorted(outer, key=lambda each: -each.terms[0][1])),
        Side(rows.length, rows.stride, down, rows.limit),
        Side(columns.length, constant(1), across, columns.limit),
    )


def _check_tile(box: Box, access: Access, prover: Prover) -> None:
    size, (rows, columns) = bit_width(box.element) // 8, box.sides
    if size > 4:
        raise KnobRefused("it has elements of over 32 bits")
    if max(rows.length, columns.length) > LONGEST_SIDE:
        raise KnobRefused(f"its tile is over {LONGEST_SIDE} elements long")
    if rows.length < FEWEST_ROWS or columns.length * size < FEWEST_ROW_BYTES:
        raise KnobRefused(f"its tile has under {FEWEST_ROWS} rows, or under {FEWEST_ROW_BYTES} bytes in each")
    # A store is not trusted to stop in the middle of 16 bytes.
    aligned = [columns.start, rows.stride, *([columns.limit] if access.writes and columns.limit else [])]
    if prover.divisor(product_of(box.pointer)) % ALIGNMENT or any(
        prover.divisor(each) * size % ALIGNMENT for each in aligned
    ):
        raise KnobRefused(_UNALIGNED)
    if not _is_in_range(rows, size, prover):
        raise KnobRefused("its pitch is not positive, or is too large")


def _is_addressable(box: Box, prover: Prover) -> bool:
    size = bit_width(box.element) // 8
    aligned = [box.offset, box.sides[-1].start, *(side.stride for side in box.sides[:-1])]
    is_aligned = not any(prover.divisor(each) * size % ALIGNMENT for each in aligned)
    return is_aligned and len(box.sides) <= MOST_AXES and all(_is_in_range(side, size, prover) for side in box.sides)


def _is_in_range(side: Side, element_bytes: int, prover: Prover) -> bool:
    """The launcher tests a stride or a limit that depends on an argument."""
    low, high = prover.bounds(side.start)
    sizes = ((side.stride, LONGEST_STRIDE // element_bytes), (side.limit or constant(1), LONGEST_AXIS))
    is_sized = all(any(factor > 0 for _, factor in form.terms) and (form.number or 0) <= most for form, most in sizes)
    return is_sized and low >= 0 and high + side.length <= LONGEST_AXIS
