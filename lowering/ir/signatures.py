"""Reads and changes the types in an operation's text, on the TTIR. A scalar is a `TensorType` of no axes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtune.lowering.ir.ops import ANY_LOCATION, SLOT, ForOp, FuncOp, IfOp, Op, Value
from lowtune.lowering.ir.types import TensorType, pointee, tensor_types

_ELEMENT = r"!tt\.ptr<[^>]*>|\b(?:i\d+|b?f\d\w*)\b"
_TYPE = re.compile(rf"tensor<(?:\d+x)+(?:!tt\.ptr<[^>]*>|\w+)>|{_ELEMENT}")
_RESULTS = re.compile(r"(?<= -> \().*(?=\) +(?:: i\d+ )?\{$)")
_HINT = re.compile(r"tt\.(divisibility|contiguity|constancy)\w* = dense<\[?([\d, ]+)\]?> : tensor<(\d+)xi32>")
_AXIS = re.compile(r"(?<=[{ ]axis = )\d+")
UNKNOWN = TensorType((), "?")
_MASK_POSITIONS = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}


def type_of(value: Value) -> TensorType:
    """`UNKNOWN` for a value of a call, an argument of a `while` loop, a combiner or a block, and around descriptors."""
    op = value.owner
    if isinstance(op, FuncOp):
        return TensorType((), value.type) if value in op.parameters else UNKNOWN
    is_inner = value.is_argument and not isinstance(op, ForOp)
    if is_inner or op.name == "tt.call" or not has_plain_types(op):
        return UNKNOWN
    if op.name == "scf.while":
        return _types(op.template.rpartition(" -> ")[2])[value.index]
    if isinstance(op, ForOp) and value is op.counter:
        return TensorType((), f"i{op.bits}")
    if isinstance(op, ForOp | IfOp):
        return _types("".join(_RESULTS.findall(op.template)))[value.index - value.is_argument]
    found = _types(op.types.rpartition("->")[2]) or [TensorType((), "i1")]
    if op.name.startswith("arith.cmp"):
        return replace(found[0], element="i1")
    if op.name == "tt.load":
        return replace(found[0], element=str(pointee(found[0].element)))
    return found[value.index] if op.name == "tt.addptr" or len(found) == len(op.results) else found[-1]


def has_plain_types(op: Op) -> bool:
    """Whether they are all numbers, pointers to numbers, or tiles of those."""
    return not re.search(r"!tt\.(?!ptr<\w+[,>])", op.template if op.name.startswith("scf.") else op.types)


def retype(op: Op, change: Callable[[TensorType], TensorType]) -> None:
    """Changes the type of each operand and result. Not for a loop or a branch."""
    line = op.regions[-1].closer if op.regions else op.template
    head, colon, types = line.rpartition(" : ")
    line = head + colon + _TYPE.sub(lambda found: str(change(_types(found[0])[0])), types)
    if op.regions:
        op.regions[-1].closer = line
    op.rewrite(op.template if op.regions else line)


def set_result_types(op: ForOp | IfOp, types: Sequence[TensorType]) -> None:
    """Of its terminators too. It loses its hints, which were for the old types."""
    listed = ", ".join(map(str, types))
    op.rewrite(_RESULTS.sub(listed, op.template))
    op.regions[-1].closer = _tidied(_HINT.sub("", op.regions[-1].closer))
    for end in (region.ops[-1] for region in op.regions):
        end.rewrite(f"{end.template.rpartition(' : ')[0]} : {listed}{end.location}")


def shift_axes(op: Op) -> None:
    """Makes its attributes those for tiles that have a new first axis, along which nothing moves or is promised."""

    def order(found: re.Match[str]) -> str:
        return ", ".join(["0", *(str(int(axis) + 1) for axis in found[0].split(","))])

    def hint(found: re.Match[str]) -> str:
        if not is_tile:
            return found[0] if found[1] == "divisibility" else ""
        rank, numbers = int(found[3]), found[2].split(", ")
        listed = ", ".join(["1", *numbers * (rank // len(numbers))])
        return f"tt.{found[1]} = dense<[{listed}]> : tensor<{rank + 1}xi32>"

    is_tile = bool(op.results and type_of(op.result).shape)
    template = _AXIS.sub(lambda found: str(int(found[0]) + 1), op.template)
    template = re.sub(r"(?<=order = array<i32: )[\d, ]+", order, template)
    if op.name == "tt.reshape":
        template = template.replace(" allow_reorder", "").replace(" efficient_layout", "")
    for region in op.regions[-1:]:
        region.closer = _tidied(_HINT.sub("", region.closer))
    op.rewrite(_tidied(_HINT.sub(hint, template)) if _HINT.search(template) else template)


def unshift_axis(op: Op) -> None:
    """For tiles that have lost an axis before the one that it names."""
    op.rewrite(_AXIS.sub(lambda found: str(int(found[0]) - 1), op.template))


def drop_hints(op: Op) -> None:
    """What the author promised about its result's alignment and runs."""
    if _HINT.search(op.template):
        op.rewrite(_tidied(_HINT.sub("", op.template)))


def hints_of(op: Op) -> list[tuple[Value, str, list[int]]]:
    """What the author promised: about which value, of which kind, and the number for each axis."""
    text = op.template + "".join(region.closer for region in op.regions[-1:])
    found = re.findall(r"tt\.(divisibility|contiguity|constancy)(?:_arg(\d+))? = (?:dense<\[?)?(\d+(?:, \d+)*)", text)
    return [
        (value, kind, [*map(int, numbers.split(","))])
        for kind, argument, numbers in found
        for value in ([op.regions[0].arguments[int(argument)]] if argument else op.results)
    ]


def without_lengths(op: Op, closer: bool = False) -> str:
    """Its first line, or its last, with no names, hints or location, and with each tile's type as its elements'."""
    text = ANY_LOCATION.sub("", op.regions[-1].closer if closer else op.template)
    return _TYPE.sub(lambda found: _types(found[0])[0].element, _tidied(_HINT.sub("", text)))


def mask_of(access: Op) -> Value | None:
    """Of a load, a store or an atomic update."""
    return next(iter(access.operands[_MASK_POSITIONS[access.name] :]), None)


def set_mask(access: Op, mask: Value) -> None:
    """An atomic must have one already."""
    if mask_of(access):
        access.set_operand(_MASK_POSITIONS[access.name], mask)
    else:
        head, _, tail = access.template.rpartition(SLOT)
        access.rewrite(f"{head}{SLOT}, {SLOT}{tail}", [*access.slots, mask])


def _types(text: str) -> list[TensorType]:
    return [next(iter(tensor_types(each)), TensorType((), each)) for each in _TYPE.findall(text)]


def _tidied(line: str) -> str:
    """Without the commas and braces that removed attributes leave."""
    return re.sub(r"(?<=\{)(, )+|(, )+(?=[,}])", "", line).replace(" {}", "")
