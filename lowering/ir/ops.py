"""Values, operations and regions. Operands, users and parents are true after every edit."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowtune.lowering.ir.types import MEMDESC, MemDesc, Shape, TensorType, tensor_types

STRING = r'"(?:[^"\\]|\\.)*"'
NAME = r"%[\w.$-]+"
ANY_LOCATION = re.compile(rf' loc\((?:{STRING}|[^()"]|\((?:{STRING}|[^()"]|\([^()]*\))*\))*\)')
# Stands for a value in an operation's template.
SLOT = "\0"
_LOCATION = re.compile(r" loc\((?:#loc\d*|unknown)\)$")
_POLICY = re.compile(r"cachePolicy = #[^>]*>|cacheModifier = \w+( evictionPolicy = \w+)?|evictionPolicy = \w+")
# In f16, bf16, f32 and f64. MLIR prints these by their bits.
_INFINITIES = dict.fromkeys(("0x7C00f16", "0x7F80bf16", "0x7F800000f32", "0x7FF0000000000000f64"), math.inf)
_INFINITIES |= {f"0xF{bits[3:]}": -math.inf for bits in _INFINITIES}


class CachePolicy(NamedTuple):
    modifier: str = "none"
    eviction: str = "evict_normal"


@dataclass(eq=False)
class Value:
    """A result of `owner`, or an argument of one of its regions."""

    name: str
    owner: Op
    index: int
    is_argument: bool = False
    # An operation is listed once for each use.
    users: list[Op] = field(default_factory=list, repr=False)

    def replace_uses(self, new: Value) -> None:
        for user in dict.fromkeys(self.users):
            user.replace_operand(self, new)

    @property
    def type(self) -> str:
        """Of a function's parameter, up to its first space."""
        return self._declaration.split()[0].rstrip(",)")

    def hint(self, key: str) -> int | None:
        """An attribute of a function's parameter, or of the operation that gives a result."""
        if self.is_argument:
            return _integer(key, self._declaration) if isinstance(self.owner, FuncOp) else None
        return self.owner.integer(key)

    @property
    def _declaration(self) -> str:
        return self.owner.text.partition(f"{self.name}: ")[2].partition(", %")[0]


@dataclass(eq=False)
class Region:
    """Operations between braces. `closer` is the line that ends them."""

    owner: Op
    ops: list[Op] = field(default_factory=list)
    arguments: list[Value] = field(default_factory=list)
    closer: str = "}"


class Op:
    """One operation. A block's label is an operation too, named `label`. `Module` and `Builder` make them."""

    def __init__(self, name: str, facts: dict[Any, Any]) -> None:
        """`facts` is the module's cache of analyses, which each edit empties."""
        self.name, self.facts = name, facts
        self.container: Region | None = None
        self.results: list[Value] = []
        self.operands: list[Value] = []
        self.regions: list[Region] = []
        # The first line: its results as they are defined, and the rest with a `SLOT` for each of `slots`.
        self.head, self.template, self.slots = "", "", list[Value]()
        self._text: str | None = None

    def __repr__(self) -> str:
        return f"<{self.text}>"

    @property
    def text(self) -> str:
        if self._text is None:
            first, *rest = self.template.split(SLOT)
            self._text = self.head + first + "".join(v.name + text for v, text in zip(self.slots, rest, strict=True))
        return self._text

    def lines(self) -> Iterator[str]:
        yield self.text
        for region in self.regions:
            for op in region.ops:
                yield from op.lines()
            yield region.closer

    @property
    def parent(self) -> Op | None:
        return self.container.owner if self.container else None

    def walk(self) -> Iterator[Op]:
        """Every operation inside this one, in printed order."""
        for region in self.regions:
            for op in list(region.ops):
                yield op
                yield from op.walk()

    def find(self, *names: str) -> list[Op]:
        return [op for op in self.walk() if op.name in names]

    def is_inside(self, other: Op) -> bool:
        return (parent := self.parent) is not None and (parent is other or parent.is_inside(other))

    @property
    def loops(self) -> list[ForOp]:
        """The `for` loops inside it, in the order in which they start."""
        return [op for op in self.walk() if isinstance(op, ForOp)]

    @property
    def outer_loops(self) -> list[ForOp]:
        """The `for` loops around it, outermost first."""
        if (parent := self.parent) is None:
            return []
        return [*parent.outer_loops, parent] if isinstance(parent, ForOp) else parent.outer_loops

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def location(self) -> str:
        """As printed, with its leading space."""
        found = _LOCATION.search(self._last_line)
        return found[0] if found else ""

    @property
    def types(self) -> str:
        """The text after the operation's last top-level colon."""
        return _LOCATION.sub("", self._last_line).rpartition(" : ")[2]

    @property
    def tiles(self) -> list[TensorType]:
        """The tensor types among `types`."""
        return tensor_types(self.types)

    @property
    def shape(self) -> Shape:
        """Of its last result. It is empty for a scalar."""
        return next((tile.shape for tile in reversed(tensor_types(self.types.rpartition(" -> ")[2]))), ())

    @property
    def buffers(self) -> list[MemDesc]:
        """The types of the shared-memory buffers that it names, in printed order."""
        return [*map(MemDesc.of, MEMDESC.finditer(self.template))]

    def has(self, key: str) -> bool:
        return bool(re.search(rf"[ {{]{re.escape(key)}[ ,}}]", self._attributes))

    def integer(self, key: str) -> int | None:
        """Of an attribute with a number for each axis, the first."""
        return _integer(key, self._attributes)

    def integers(self, key: str) -> list[int]:
        found = re.search(rf"\b{key} = array<i32: (.*?)>", self._attributes)
        return [*map(int, found[1].split(","))] if found else []

    def word(self, key: str) -> str | None:
        found = re.search(rf"\b{key} = (\w+)", self._attributes)
        return found[1] if found else None

    @property
    def axis(self) -> int:
        """Of the tile, for a reduction or `tt.expand_dims`; of the grid, for a program's id or their number."""
        is_of_grid = self.name in ("tt.get_program_id", "tt.get_num_programs")
        return "xyz".index(self.template.split()[1]) if is_of_grid else self.integer("axis") or 0

    @property
    def literal(self) -> int | None:
        """Of a constant integer or boolean, or a tile that is filled with one."""
        found = re.match(r"arith\.constant (?:\{.*?\} )?(?:dense<)?(-?\d+|true|false)(?:>| |$)", self.template)
        return int(found[1].replace("true", "1").replace("false", "0")) if found else None

    @property
    def real(self) -> float | None:
        """Like `literal`, and of a float too. None for NaN."""
        found = re.match(r"arith\.constant (?:dense<)?([\w.+-]+)>? : (?:tensor<[\dx]+)?(b?f\d\w*)", self.template)
        if found is None:
            return self.literal
        return _INFINITIES.get(found[1] + found[2]) if found[1].startswith("0x") else float(found[1])

    @property
    def predicate(self) -> str:
        """Of `arith.cmpi`, such as `slt`. It is empty for any other operation."""
        return self.template.split()[1].rstrip(",") if self.name == "arith.cmpi" else ""

    @property
    def symbol(self) -> str:
        """The function that `tt.extern_elementwise` calls. It is empty for any other operation."""
        return self.template.partition('symbol = "')[2].partition('"')[0]

    @property
    def labels(self) -> list[str]:
        """The blocks that a branch goes to, or the one that a label starts."""
        return re.findall(r"\^\w+", self.template.partition("//")[0])

    @property
    def is_volatile(self) -> bool:
        return self.word("isVolatile") == "true"

    @property
    def cache_policy(self) -> CachePolicy | None:
        """None where the access states none."""
        if not _POLICY.search(self.template):
            return None
        modifier = self.word("cacheModifier") or self.word("cache_modifier") or "none"
        return CachePolicy(modifier, self.word("evictionPolicy") or self.word("eviction_policy") or "evict_normal")

    def set_cache_policy(self, policy: CachePolicy, is_attribute: bool) -> None:
        """`is_attribute` chooses the syntax of newer Tritons."""
        text = "cacheModifier = {} evictionPolicy = {}".format(*policy)
        if is_attribute:
            text = "cachePolicy = #tt.cache_policy<cache_modifier = {}, eviction_policy = {}>".format(*policy)
        if self.cache_policy:
            self.rewrite(_POLICY.sub(text, self.template, 1))
            return
        head, colon, types = self.template.rpartition(" : ")
        operands, brace, hints = head.partition(" {")
        added = f" {{{text}{', ' if brace else '}'}" if is_attribute else f" {text}{brace}"
        self.rewrite(operands + added + hints + colon + types)

    def set_buffer_layouts(self, layouts: dict[int, str]) -> None:
        """By their positions in `buffers`."""
        template = self.template
        for position, found in reversed([*enumerate(MEMDESC.finditer(template))]):
            if position in layouts:
                template = template[: found.start("layout")] + layouts[position] + template[found.end("layout") :]
        self.rewrite(template)

    def set_operand(self, position: int, value: Value) -> None:
        slots, places = list(self.slots), [at for at, each in enumerate(self.slots) if not self._declares(each)]
        slots[places[position]] = value
        self.rewrite(self.template, slots)

    def replace_operand(self, old: Value, new: Value) -> None:
        self.rewrite(self.template, [new if each is old else each for each in self.slots])

    def rename(self, name: str) -> None:
        """Of its results."""
        if count := len(self.results):
            self.head = f"{name}:{count} = " if count > 1 else f"{name} = "
        for result in self.results:
            result.name = f"{name}#{result.index}" if count > 1 else name
            for op in (self, *result.users):
                op._text = None

    def move_before(self, other: Op) -> None:
        assert other.container is not None
        self._detach()
        self.container = other.container
        self.container.ops.insert(self.container.ops.index(other), self)

    def move_after(self, other: Op) -> None:
        self.move_before(other)
        other.move_before(self)

    def replace_by(self, *values: Value) -> None:
        """Gives the users of its results these values, and erases it."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def erase(self) -> None:
        """Its results must have no users left."""
        assert not any(result.users for result in self.results), self
        for op in (self, *self.walk()):
            op._use([])
        self._detach()

    def checkpoint(self) -> Callable[[], None]:
        """A function that puts its operands and attributes back as they are now."""
        template, slots, closers = self.template, self.slots, [region.closer for region in self.regions]

        def restore() -> None:
            for region, closer in zip(self.regions, closers, strict=True):
                region.closer = closer
            self.rewrite(template, slots)

        return restore

    def rewrite(self, template: str, slots: list[Value] | None = None) -> None:
        """The one way to change the first line. It is for this package alone."""
        self.template, self.slots, self._text = template, self.slots if slots is None else slots, None
        if self.container or self.regions:
            self._use([each for each in self.slots if not self._declares(each)])

    def _declares(self, value: Value) -> bool:
        return self.name == "label" or (value.is_argument and value.owner is self)

    def _use(self, operands: list[Value]) -> None:
        self.facts.clear()
        for old in self.operands:
            old.users.remove(self)
        self.operands = operands
        for new in operands:
            new.users.append(self)

    def _detach(self) -> None:
        self.facts.clear()
        if self.container:
            self.container.ops.remove(self)
        self.container = None

    @property
    def _last_line(self) -> str:
        return self.regions[-1].closer if self.regions else self.template

    @property
    def _attributes(self) -> str:
        return self.template + (self._last_line if self.regions else "")


class ForOp(Op):
    """`for counter in range(lower, upper, step)`. Its operands are those three, and then the `initial` values."""

    @property
    def lower(self) -> Value:
        return self.operands[0]

    @lower.setter
    def lower(self, value: Value) -> None:
        self.set_operand(0, value)

    @property
    def upper(self) -> Value:
        return self.operands[1]

    @upper.setter
    def upper(self, value: Value) -> None:
        self.set_operand(1, value)

    @property
    def step(self) -> Value:
        return self.operands[2]

    @property
    def body(self) -> Region:
        return self.regions[0]

    @property
    def counter(self) -> Value:
        return self.body.arguments[0]

    @property
    def bits(self) -> int:
        """Of the counter."""
        return int(self.template.rpartition(" : i")[2].removesuffix(" {"))

    @property
    def initial(self) -> list[Value]:
        return self.operands[3:]

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments[1:]

    @property
    def yielded(self) -> list[Value]:
        return self.body.ops[-1].operands if self.results else []

    @property
    def is_unsigned(self) -> bool:
        return self.template.startswith("scf.for unsigned ")

    @property
    def is_flattened(self) -> bool:
        return self.has("tt.flatten")

    @property
    def is_warp_specialized(self) -> bool:
        return self.has("tt.warp_specialize")

    def set_attribute(self, key: str, value: int | bool | None) -> None:
        """True sets an attribute that has no value. False and None remove one."""
        written = _LOCATION.sub("", self.body.closer)[1:].strip()[1:-1]
        items = [item for item in written.split(", ") if item and item.split()[0] != key]
        items += [] if value is None or value is False else [key if value is True else f"{key} = {value} : i32"]
        self.body.closer = f"}} {{{', '.join(items)}}}{self.location}"
        self.facts.clear()


class IfOp(Op):
    """Its regions are its arms. The second may be missing."""

    @property
    def condition(self) -> Value:
        return self.operands[0]

    def yielded(self, result: Value) -> list[Value]:
        """What each arm gives for one of its results."""
        return [arm.ops[-1].operands[result.index] for arm in self.regions]


class AtomicOp(Op):
    """`tt.atomic_rmw`."""

    @property
    def kind(self) -> str:
        """Such as `fadd` or `umax`."""
        return self.template.split(", ")[0].split()[1]

    @property
    def order(self) -> str:
        return self.template.split(", ")[1]

    @order.setter
    def order(self, order: str) -> None:
        self.rewrite(self.template.replace(f", {self.order}, ", f", {order}, ", 1))

    @property
    def scope(self) -> str:
        return self.template.split(", ")[2]


class FuncOp(Op):
    @property
    def body(self) -> Region:
        return self.regions[0]

    @property
    def parameters(self) -> list[Value]:
        """The body's other arguments are those of its later blocks."""
        return self.slots


def new_op(name: str, facts: dict[Any, Any]) -> Op:
    kinds = {"scf.for": ForOp, "scf.if": IfOp, "tt.atomic_rmw": AtomicOp, "tt.func": FuncOp}
    return kinds.get(name, Op)(name, facts)


def _integer(key: str, text: str) -> int | None:
    found = re.search(rf"(?<![\w.]){re.escape(key)} = (?:dense<\[?)?(-?\d+)", text)
    return int(found[1]) if found else None
