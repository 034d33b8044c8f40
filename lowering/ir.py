"""A small typed view of Triton's printed IR.

Triton's bindings can read a module but hardly edit one. Knobs edit this view, and Triton parses
and verifies the result. Lines that nobody edits are printed as they came, locations included.
"""

from __future__ import annotations

import itertools
import re
import urllib.parse
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field

STRING = r'"(?:[^"\\]|\\.)*"'
NAME = r"%[\w.$-]+"
ANY_LOCATION = re.compile(rf' loc\((?:{STRING}|[^()"]|\((?:{STRING}|[^()"]|\([^()]*\))*\))*\)')
_USE = re.compile(rf"{STRING}|({NAME}(?:#\d+)?)")
_HEAD = re.compile(rf'(?:(?P<results>{NAME}(?::\d+)?(?:, {NAME}(?::\d+)?)*) = )?"?(?P<name>[\w.]+)')
_ALIAS = re.compile(r"(#\w+) = (.*)")
_LOCATION = re.compile(r" loc\((?:#loc\d*|unknown)\)$")


@dataclass(frozen=True)
class Position:
    path: str
    line: int
    column: int


@dataclass(eq=False)
class Value:
    """A result of `owner`, or an argument of one of its regions."""

    name: str
    owner: Op
    index: int
    is_argument: bool = False


@dataclass(eq=False)
class Region:
    """Operations between braces. `closer` is the line that ends them."""

    ops: list[Op] = field(default_factory=list)
    arguments: list[Value] = field(default_factory=list)
    closer: str = "}"


@dataclass(eq=False)
class Op:
    """One operation. A block's label is an operation too, named `label`."""

    text: str
    name: str
    parent: Op | None = None
    results: list[Value] = field(default_factory=list)
    operands: list[Value] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every operation inside this one, in printed order."""
        for region in self.regions:
            for op in list(region.ops):
                yield op
                yield from op.walk()

    def is_inside(self, other: Op) -> bool:
        return self.parent is not None and (self.parent is other or self.parent.is_inside(other))

    @property
    def location(self) -> str:
        """The printed location with its leading space, to append to a new operation."""
        found = _LOCATION.search(self._last_line)
        return found[0] if found else ""

    @property
    def types(self) -> str:
        """The text after the operation's last top-level colon."""
        return _LOCATION.sub("", self._last_line).rpartition(" : ")[2]

    @property
    def grid_axis(self) -> int:
        """Of `tt.get_program_id` or `tt.get_num_programs`."""
        return "xyz".index(self.text.split()[3])

    @property
    def _last_line(self) -> str:
        return self.regions[-1].closer if self.regions else self.text

    def rename_uses(self, names: dict[str, str]) -> None:
        self.text = _USE.sub(lambda use: names.get(use[0], use[0]), self.text)

    def insert_before(self, *lines: str) -> None:
        siblings = self._siblings()
        at = siblings.index(self)
        siblings[at:at] = [_read_op(line + self.location, self.parent) for line in lines]

    def replace(self, *lines: str) -> None:
        self.insert_before(*lines)
        self._siblings().remove(self)

    def followed_by_copy(self, text: str) -> Op:
        """Adds an operation with this first line and the same regions."""
        copy, siblings = _read_op(text, self.parent), self._siblings()
        _read_regions(copy, itertools.islice(self.lines(), 1, None))
        siblings.insert(siblings.index(self) + 1, copy)
        return copy

    def loop_attribute(self, key: str) -> int | None:
        found = re.search(rf"{re.escape(key)} = (\d+)", self.regions[-1].closer)
        return int(found[1]) if found else None

    def set_loop_attribute(self, key: str, value: str | None) -> None:
        """None removes it."""
        body = self.regions[-1]
        written = _LOCATION.sub("", body.closer)[1:].strip()[1:-1]
        items = [item for item in written.split(", ") if item and item.split()[0] != key]
        items += [] if value is None else [f"{key} = {value}"]
        body.closer = f"}} {{{', '.join(items)}}}{self.location}"

    def _siblings(self) -> list[Op]:
        assert self.parent is not None
        return next(region.ops for region in self.parent.regions if self in region.ops)

    def lines(self) -> Iterator[str]:
        yield self.text
        for region in self.regions:
            for op in region.ops:
                yield from op.lines()
            yield region.closer


class Module:
    """A parsed module. Operands and results describe the text as parsed, not later edits."""

    def __init__(self, text: str) -> None:
        self.aliases: dict[str, str] = {}
        self._trailer: list[str] = []
        self._names = (f"%lowtune{n}" for n in itertools.count() if f"%lowtune{n}" not in text)
        self._header: list[str] = []
        lines = (line.strip() for line in text.split("\n") if line.strip())
        outside = self._header
        for line in lines:
            if line.startswith("module"):
                self.root = _read_op(line, None)
                _read_regions(self.root, lines)
                outside = self._trailer
                continue
            outside.append(line)
            if alias := _ALIAS.match(line):
                self.aliases[alias[1]] = alias[2]
        _link(self.root, ChainMap())

    def redefine(self, alias: str, text: str) -> None:
        """Changes a layout everywhere that it is used."""
        self._header[self._header.index(f"{alias} = {self.aliases[alias]}")] = f"{alias} = {text}"
        self.aliases[alias] = text

    def __str__(self) -> str:
        return "\n".join([*self._header, *self.root.lines(), *self._trailer, ""])

    @property
    def kernel(self) -> Op:
        """The entry function."""
        return next(op for op in self.find("tt.func") if op.text.startswith("tt.func public"))

    def find(self, *names: str) -> list[Op]:
        return [op for op in self.root.walk() if op.name in names]

    def fresh_name(self) -> str:
        return next(self._names)

    def argument_type(self, argument: Value) -> str:
        """The type of a function's argument, up to its first space."""
        return argument.owner.text.split(f"{argument.name}: ", 1)[1].split()[0].rstrip(",)")

    def source_line(self, op: Op) -> int | None:
        """The line of Python that the operation came from."""
        return next((position.line for position in self.source_positions(op)), None)

    def source_positions(self, op: Op) -> list[Position]:
        """Where the operation was written, then the calls that led there."""

        def positions(location: str) -> list[Position]:
            found = []
            for path, line, column, alias in re.findall(rf"({STRING})(?::(\d+):(\d+))?|(#loc\d*)", location):
                if alias:
                    found += positions(self.aliases[alias])
                elif line:
                    found.append(Position(_unquoted(path), int(line), int(column)))
            return found

        return positions(op.location)


def _unquoted(string: str) -> str:
    """MLIR writes a byte as a backslash and two hexadecimal digits."""
    escaped = string[1:-1].replace("%", "%25").replace("\\\\", "%5C").replace("\\", "%")
    return urllib.parse.unquote(escaped)


def _read_op(line: str, parent: Op | None) -> Op:
    head = _HEAD.match(line)
    if head is None:
        return Op(line, "label", parent)
    op = Op(line, head["name"], parent)
    for result in head["results"].split(", ") if head["results"] else ():
        name, _, count = result.partition(":")
        names = [f"{name}#{n}" for n in range(int(count))] if count else [name]
        op.results += [Value(each, op, len(op.results) + n) for n, each in enumerate(names)]
    return op


def _read_regions(op: Op, lines: Iterator[str]) -> None:
    opener = op.text
    while opener.endswith("{"):
        region = Region()
        op.regions.append(region)
        while not (line := next(lines)).startswith("}"):
            region.ops.append(_read_op(line, op))
            _read_regions(region.ops[-1], lines)
        opener = region.closer = line


def _declared(text: str) -> list[str]:
    """The region arguments that a line introduces, as `%a: type` or `%a = initial`."""
    return re.findall(rf"({NAME})(?::| =) ", re.sub(STRING, "", text))


def _link(op: Op, scope: ChainMap[str, Value]) -> None:
    """Resolves names to values. Sibling regions reuse names, so each has its own scope."""
    rest = op.text.partition(" = ")[2] if op.results else op.text
    declared = _declared(rest) if op.regions else []
    uses = (use for use in _USE.findall(rest) if use and use not in declared)
    op.operands = [scope[use] for use in uses if use in scope]
    captured: list[Value] = []
    for region in op.regions:
        labels = [name for inner in region.ops if inner.name == "label" for name in _declared(inner.text)]
        names = [*declared, *labels]
        region.arguments = [Value(name, op, n, is_argument=True) for n, name in enumerate(names)]
        inner_scope = scope.new_child({value.name: value for value in region.arguments})
        for inner in region.ops:
            _link(inner, inner_scope)
            # The regions of a `ttg.warp_specialize` print like operations that follow it.
            if inner.name == "ttg.warp_specialize":
                captured = inner.operands
            elif inner.name.startswith("partition"):
                inner.operands = captured
            inner_scope.update({value.name: value for value in inner.results})
        declared = []
