"""Every access to global memory, and the arguments that it goes through."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lowtune.lowering.analysis.dataflow import ATOMICS, LOADS, STORES, address, ancestors, is_loaded, sources
from lowtune.lowering.ir.ops import Op, Value
from lowtune.lowering.ir.types import Shape
from lowtune.lowering.site import WORKSPACE, Site

# lowtune does not look inside these, so they read and write every pointer that they are given.
OPAQUE = ("tt.call", "tt.elementwise_inline_asm", "tt.extern_elementwise")
_OFFSETTING = ("tt.addptr", "tt.advance", "tt.make_tensor_ptr", "tt.make_tensor_descriptor")


@dataclass(frozen=True)
class Access:
    op: Op
    # Empty when the address does not come from a pointer argument.
    arguments: frozenset[str]
    reads: bool
    writes: bool

    @property
    def label(self) -> str:
        return " or ".join(sorted(self.arguments)) or "an unknown address"

    @property
    def kind(self) -> str:
        return "atomic" if self.op.name in ATOMICS else "load" if self.reads else "store"

    @property
    def is_plain_read(self) -> bool:
        """Whether it reads with no ordering of its own, as an atomic has."""
        return self.reads and self.op.name not in ATOMICS

    @property
    def is_tiled(self) -> bool:
        """Whether it goes through a tile of pointers, and not through one pointer or a descriptor."""
        return self.op.name in ("tt.load", "tt.store", "tt.atomic_rmw") and "x!tt.ptr<" in self.op.types

    @property
    def shape(self) -> Shape:
        return next((tile.shape for tile in self.op.tiles), ())

    @property
    def mask(self) -> Value | None:
        position = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}.get(self.op.name)
        if position is None or position >= len(self.op.operands):
            return None
        return self.op.operands[position]


def find_accesses(site: Site) -> list[Access]:
    """The kernel's, in printed order."""

    def accesses() -> Iterator[Access]:
        for op in site.module.kernel.walk():
            if op.name in LOADS + STORES + ATOMICS:
                yield Access(op, pointer_arguments(site, [address(op)]), op.name not in STORES, op.name not in LOADS)
            elif op.name in OPAQUE and (arguments := pointer_arguments(site, op.operands)):
                yield Access(op, arguments, reads=True, writes=True)

    return site.module.cached(Access, lambda: [*accesses()])


def arguments_of(site: Site, accesses: Iterable[Access]) -> list[str]:
    """In the order of the kernel's signature."""
    used = {name for access in accesses for name in access.arguments}
    return [name for name in dict.fromkeys(site.argument_names.values()) if name in used]


def may_overlap(site: Site, first: Access, second: Access) -> bool:
    places = site.facts.places
    if WORKSPACE in first.arguments | second.arguments:
        return first.arguments == second.arguments
    if not (first.arguments and second.arguments and first.arguments | second.arguments <= places.keys()):
        return True
    storages = {places[name][0] for name in first.arguments}
    return any(places[name][0] in storages for name in second.arguments)


def has_foreign_addresses(site: Site) -> bool:
    """Whether the kernel makes a pointer from an integer that is not a pointer argument's address."""
    return any(not pointer_arguments(site, op.operands) for op in site.module.find("tt.int_to_ptr"))


def pointer_arguments(site: Site, values: list[Value]) -> frozenset[str]:
    def towards_base(value: Value) -> list[Value]:
        if is_loaded(value):
            return []
        if value.owner.name == "ttg.global_scratch_alloc":
            # A descriptor that the kernel makes is written to scratch memory.
            return [op.operands[1] for op in value.users if op.name == "ttng.tensormap_create"]
        return value.owner.operands[:1] if value.owner.name in _OFFSETTING else sources(value)

    return frozenset(
        site.argument_names[value]
        for value in ancestors(values, towards_base)
        if value in site.argument_names and value.type.startswith("!tt.")
    )
