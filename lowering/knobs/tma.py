"""Moves tiles through tensor descriptors, which the launch plan adds to the arguments.

tt.load(A + rows * pitch + columns, mask=(rows < m) & (columns < n))    ->    tt.descriptor_load(%a[row, column])

Where the base or the number of rows is loaded, the box floats. Its descriptor has as many rows as the tile, and two
more axes with strides of 2^34 and 16 bytes, which reach any address. To move only `n` rows, the kernel starts that many
before the descriptor's last, and moves the address back to match. So the hardware touches just what the mask did.
Addresses wrap at 64 bits, as in Triton's own `ragged_tma`.

tt.load(A + base + rows * pitch + columns, mask=rows < n)    ->    skip = len(rows) - clamp(n, 0, len(rows))
                                                                   at = bytes(base - skip * pitch)
                                                                   tt.descriptor_load(%a[at >> 34, at >> 4, skip, 0])
"""

from collections.abc import Sequence
from dataclasses import replace

from lowtune.lowering.analysis.accesses import Access, arguments_of, find_accesses
from lowtune.lowering.analysis.boxes import SPAN_BITS, Box, box_of
from lowtune.lowering.analysis.hazards import descriptor_hazard
from lowtune.lowering.analysis.polynomials import Atom, Polynomial, constant
from lowtune.lowering.analysis.prover import Prover
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.builder import Builder
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.types import TensorType, bit_width
from lowtune.lowering.knob import Choice, KnobValue, ScopedKnob
from lowtune.lowering.launch_plan import ALIGNMENT, LARGEST_GRID, ArgumentPath, Descriptor, Descriptors, Sum
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.functions import descriptor_type

# With its shape and strides, each takes up to 256 of the 4,096 bytes that a kernel's arguments may have.
MOST_DESCRIPTORS = 12


class Tma(ScopedKnob):
    """Whether tiles of two axes are moved by the tensor memory accelerator, in place of a pointer for each element.

    The tensor descriptors are made on the host at each launch, so the program needs no allocator.
    """

    name = "tma"
    moves_elements = True
    accepted = ("on", "off")
    # Beside an H100, a launch took the host 21 us, and 33 us with three tensor descriptors to make.
    shortest_us = 40

    def lacking(self, target: Target) -> str | None:
        has_it = target.vendor == "nvidia" and int(target.arch[2:]) >= 90
        return None if has_it else "only NVIDIA GPUs from sm90 on have it"

    def scopes(self, site: Site) -> Sequence[str]:
        if not (names := arguments_of(site, _tiles(site))):
            raise KnobRefused("the kernel loads and stores no tile of pointers with two axes")
        return names

    def offer(self, site: Site) -> Sequence[KnobValue]:
        super().offer(site)
        return ("on",)

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        prover = Prover(site, is_guarded=True)
        own = [_box_or_reason(access, site, prover) for access in _tiles(site) if scope in access.arguments]
        if not any(isinstance(outcome, Box) for outcome in own):
            raise KnobRefused(f"{scope} cannot go through a descriptor: {own[0]}")
        return ("on", "off")

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        prover = Prover(site, is_guarded=True)
        # Boxes that differ only in where they start share a descriptor.
        sharing: dict[Box, dict[Op, Box]] = {}
        for access in _tiles(site):
            if choice.of(access.arguments) == "on" and isinstance(box := _box_or_reason(access, site, prover), Box):
                sides = tuple(replace(side, start=Polynomial()) for side in box.sides)
                array = replace(box, sides=sides, is_transposed=False, shift=None, ends=())
                sharing.setdefault(array, {})[access.op] = box
        groups = list(sharing.values())[:MOST_DESCRIPTORS]

        def describe(module: Module) -> None:
            for group in groups:
                descriptor = _add_argument(module, next(iter(group.values())))
                for op, box in group.items():
                    _through_descriptor(module, op, box, descriptor, prover)

        if groups:
            descriptors = _for_launcher([[*group.values()] for group in groups], site, prover)
            pipeline.plan = pipeline.plan._replace(descriptors=descriptors)
            pipeline.add(self.phase, describe)


def describable(site: Site) -> list[Op]:
    """The accesses that `tma=on` would move."""

    def analyse() -> list[Op]:
        prover = Prover(site, is_guarded=True)
        return [each.op for each in _tiles(site) if isinstance(_box_or_reason(each, site, prover), Box)]

    return site.module.cached(describable, analyse)


def _tiles(site: Site) -> list[Access]:
    plain = (access for access in find_accesses(site) if access.is_tiled and access.kind != "atomic")
    return [access for access in plain if len(access.op.tiles[0].shape) == 2]


def _box_or_reason(access: Access, site: Site, prover: Prover) -> Box | str:
    if site.target.arch == "sm90" and any(loop.is_warp_specialized for loop in site.module.root.loops):
        return "on Hopper, specialised warps can split only descriptors that the kernel itself makes"
    if access.op.cache_policy or access.op.is_volatile:
        return "the author chose how it is cached"
    try:
        return descriptor_hazard(site, access) or box_of(access, site, prover)
    except KnobRefused as refusal:
        return str(refusal)


def _block(box: Box) -> TensorType:
    return TensorType(tuple(side.length for side in box.sides), box.element)


def _add_argument(module: Module, box: Box) -> Value:
    """A descriptor from the host comes with its shape and its strides."""
    build = Builder(module, module.kernel.body.ops[0])
    descriptor = build.parameter(descriptor_type(_block(box)), describes=box.pointer.index)
    for kind in ("i32", "i64"):
        for _ in box.sides:
            build.parameter(kind)
    return descriptor


def _starts(module: Module, op: Op, box: Box, prover: Prover) -> list[Value]:
    build, wide = Builder(module, op), Builder(module, op, 64)
    if box.shift is None:
        return [prover.built(side.start, build) for side in box.sides]
    *_, rows, columns = box.sides
    count = length = build.constant(rows.length)
    for end in box.ends:
        own = Builder(module, op, end.bits)
        first, limit = prover.built(end.index, own), prover.built(end.limit, own)
        # Without a sign, the difference cannot overflow.
        room = own.arith("minui", own.arith("subi", own.arith("maxsi", limit, first), first), rows.length)
        count = build.arith("minsi", count, build.resized(room, end.bits))
    skip = build.arith("subi", length, count)
    back = wide.arith("muli", wide.resized(skip, 32), prover.built(rows.stride, wide))
    shift = wide.arith("subi", prover.built(box.shift, wide), back)
    low_bits = (ALIGNMENT * 8 // bit_width(box.element)).bit_length() - 1
    spans = (build.resized(wide.arith("shrui", shift, bits), 64) for bits in (low_bits + SPAN_BITS, low_bits))
    return [*(build.arith("andi", each, 2**SPAN_BITS - 1) for each in spans), skip, prover.built(columns.start, build)]


def _through_descriptor(module: Module, op: Op, box: Box, descriptor: Value, prover: Prover) -> None:
    build, starts, block = Builder(module, op), _starts(module, op, box, prover), _block(box)
    flat, kind = replace(block, shape=block.shape[-2:]), descriptor_type(block)
    # Triton folds the reshape and the transposition away where they change nothing.
    order, tile = ((1, 0), replace(flat, shape=flat.shape[::-1])) if box.is_transposed else ((0, 1), flat)
    if op.name == "tt.load":
        loaded = build.reshape(build.descriptor_load(descriptor, kind, starts, block), block, flat)
        op.replace_by(build.transpose(loaded, flat, order))
    else:
        stored = build.reshape(build.transpose(op.operands[1], tile, order), flat, block)
        build.descriptor_store(descriptor, kind, starts, stored, block)
        op.erase()


def _for_launcher(groups: list[list[Box]], site: Site, prover: Prover) -> Descriptors:
    sizes: list[Atom] = [value for value in site.argument_names if value in prover.assumed]
    bounded = [*range(len(sizes))]

    def path(argument: Atom) -> ArgumentPath:
        assert isinstance(argument, Value)
        name, *members = site.argument_names[argument].split(".")
        return [list(site.signature).index(name), *map(int, members)]

    def stored(form: Polynomial) -> Sum:
        sizes.extend(value for value in site.argument_names if value in form.atoms and value not in sizes)
        return [(factor, [*map(sizes.index, product)]) for product, factor in form.terms]

    each = []
    for group in groups:
        box = group[0]
        # An axis with no limit is as long as any of the boxes can reach.
        shape = [
            alike[0].limit or constant(max(prover.bounds(side.start)[1] + side.length for side in alike))
            for alike in zip(*(member.sides for member in group), strict=True)
        ]
        pointer, strides = path(box.pointer), [stored(side.stride) for side in box.sides]
        kind = f"tensordesc<{box.element}{list(_block(box).shape)}>"
        size = bit_width(box.element) // 8
        each.append(Descriptor(pointer, kind, size, stored(box.offset), [*map(stored, shape)], strides))
    return Descriptors(each, [*map(path, sizes)], bounded, site.facts.grid or LARGEST_GRID)
