"""Every access to global memory, and the arguments that it goes through."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from lowtune.lowering.analysis.dataflow import ATOMICS, LOADS, STORES, address, ancestors, is_loaded, sources
from lowtune.lowering.ir import Module, Op, Value
from lowtune.lowering.site import Site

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
    def mask(self) -> Value | None:
        position = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}.get(self.op.name)
        if position is None or position >= len(self.op.operands):
            return None
        return self.op.operands[position]


_found: WeakKeyDictionary[Module, list[Access]] = WeakKeyDictionary()


def find_accesses(site: Site) -> list[Access]:
    """The kernel's accesses as it was parsed, in printed order."""
    if site.ttir not in _found:
        accesses = []
        for op in site.ttir.kernel.walk():
            if op.name in LOADS + STORES + ATOMICS:
                arguments = pointer_arguments(site, [address(op)])
                accesses.append(Access(op, arguments, op.name not in STORES, op.name not in LOADS))
            elif op.name in OPAQUE and (arguments := pointer_arguments(site, op.operands)):
                accesses.append(Access(op, arguments, reads=True, writes=True))
        _found[site.ttir] = accesses
    return _found[site.ttir]


def at_stage(site: Site, module: Module) -> Site:
    """The same launch, with a later form of its IR."""
    return replace(site, ttir=module)


def arguments_of(site: Site, accesses: Iterable[Access]) -> list[str]:
    """In the order of the kernel's signature."""
    used = {name for access in accesses for name in access.arguments}
    return [name for name in dict.fromkeys(site.argument_names.values()) if name in used]


def may_overlap(site: Site, first: Access, second: Access) -> bool:
    places = site.facts.places
    if not (first.arguments and second.arguments and first.arguments | second.arguments <= places.keys()):
        return True
    storages = {places[name][0] for name in first.arguments}
    return any(places[name][0] in storages for name in second.arguments)


def has_foreign_addresses(site: Site) -> bool:
    """Whether the kernel makes a pointer from an integer that is not a pointer argument's address."""
    return any(not pointer_arguments(site, op.operands) for op in site.ttir.find("tt.int_to_ptr"))


def pointer_arguments(site: Site, values: list[Value]) -> frozenset[str]:
    def towards_base(value: Value) -> list[Value]:
        if is_loaded(value):
            return []
        if value.owner.name == "ttg.global_scratch_alloc":
            # A descriptor that the kernel makes is written to scratch memory.
            return [op.operands[1] for op in site.ttir.find("ttng.tensormap_create") if op.operands[0] is value]
        return value.owner.operands[:1] if value.owner.name in _OFFSETTING else sources(value)

    return frozenset(
        site.argument_names[value]
        for value in ancestors(values, towards_base)
        if value in site.argument_names and site.ttir.argument_type(value).startswith("!tt.")
    )
