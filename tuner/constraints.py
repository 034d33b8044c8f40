"""The user's constraints between parameters, such as `BM * BN <= 16384`. They are interpreted, never executed."""

import ast
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from lowtune.launch.settings import Plain
from lowtune.lowering.errors import InputError
from lowtune.lowering.knob import AUTO

MAX_LENGTH = 300
# Python takes this dot as part of a name, so `loop_stages.2` parses.
_DOT = "\N{MIDDLE DOT}"
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_EQUALITY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda value, values: value in values,
    ast.NotIn: lambda value, values: value not in values,
}
_STRUCTURE = (ast.BoolOp, ast.And, ast.Or, ast.Not, ast.UnaryOp, ast.BinOp, ast.Compare, ast.Tuple, ast.List)
_ALLOWED = (*_ARITHMETIC, *_EQUALITY, *_STRUCTURE, ast.Name, ast.Load, ast.Constant)


# The value of whatever needs the number of a knob on `auto`. It is neither true nor false.
_UNKNOWN = object()
_SWITCHES: dict[object, bool] = {"on": True, "off": False}
_NUMBER_HINT = "write a number with no comma, such as 2000"


@functools.lru_cache(maxsize=256)
def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a constraint may have {MAX_LENGTH} characters, and '{text[:40]}...' has {len(text)}")
    if re.search(r"\d,0\d\d", text):
        raise InputError(f"the constraint '{text}' has a comma inside a number; {_NUMBER_HINT}")
    if number := re.search(r"(?<![\w.])([1-9]\d{0,2})\.(\d{3})(?![\w.])", text):
        choices = f"{number[1]}{number[2]}, or {number[0]}0 for a fraction"
        raise InputError(f"{number[0]} in the constraint '{text}' is ambiguous; write {choices}")
    hint = "use names, numbers, + - * / // %, == != < <= > >=, in, and, or, not"
    try:
        tree = ast.parse(
            re.sub(r"\b([A-Za-z_][\w.]*)", lambda name: name[0].replace(".", _DOT), text.strip()), mode="eval"
        )
    except (SyntaxError, ValueError, MemoryError):
        raise InputError(f"the constraint '{text}' cannot be read; {hint}") from None
    for node in ast.walk(tree.body):
        is_odd = isinstance(node, ast.Constant) and not isinstance(node.value, Plain)
        if is_odd or not isinstance(node, _ALLOWED):
            raise InputError(f"the constraint '{text}' holds something that is not allowed; {hint}")
    for fault in _faults(tree.body):
        raise InputError(f"the constraint '{text}' {fault}")
    return tree.body


def split_rule(written: Sequence[object]) -> str | None:
    """Why this list looks like one rule that YAML has split at a comma, as it does in `[BM in (64, 128)]`."""
    for first, second in itertools.pairwise(map(str, written)):
        if first.count("(") > first.count(")") or re.match(r"\d+($| +(and|or) )", second):
            return (
                f"'{first}' and '{second}' look like one rule, which YAML splits at each comma between [ and ]; "
                f"give each rule a line that starts with '- ', and {_NUMBER_HINT}"
            )
    return None


def _conditions(rule: ast.expr) -> Iterator[ast.expr]:
    """The parts that must be true or false: the whole, and the operands of `and`, `or` and `not`."""
    yield rule
    for node in ast.walk(rule):
        match node:
            case ast.BoolOp():
                yield from node.values
            case ast.UnaryOp(op=ast.Not()):
                yield node.operand


def _faults(rule: ast.expr) -> Iterator[str]:
    """What is wrong with a rule whatever its names stand for."""
    if isinstance(rule, ast.Tuple):
        yield (
            "is a list, because of its comma, and so neither true nor false; join conditions with `and`, "
            f"put the values after `in` in brackets, and {_NUMBER_HINT}"
        )
    for node in _conditions(rule):
        match node:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bool()):
                pass
            case ast.Name() if node.id.lower() not in (AUTO, *_SWITCHES):
                # Its value decides, in `holds`.
                pass
            case _:
                yield f"uses `{_shown(node)}` as a condition, but that is a value; compare it with something"
    for part in ast.walk(rule):
        if isinstance(part, ast.BinOp | ast.UnaryOp) and any(map(_is_list, ast.iter_child_nodes(part))):
            yield f"does arithmetic on a list in `{_shown(part)}`; {_NUMBER_HINT}"
        elif isinstance(part, ast.Compare):
            yield from filter(None, map(_comparison_fault, part.ops, [part.left, *part.comparators], part.comparators))


def _comparison_fault(operation: ast.cmpop, left: ast.expr, right: ast.expr) -> str | None:
    others = [right]
    if isinstance(operation, ast.In | ast.NotIn):
        if not isinstance(right, ast.Tuple | ast.List):
            return f"needs a list after `in`, such as (64, 128) or (64,), and has `{_shown(right)}`"
        others = right.elts
    for other in others:
        is_ordered = type(operation) not in _EQUALITY
        if _shape(left) != _shape(other) or (is_ordered and _is_list(left)):
            return (
                f"cannot compare `{_shown(left)}` with `{_shown(other)}`; look in a list with `in`, "
                f"join conditions with `and`, and {_NUMBER_HINT}"
            )
    return None


def _is_list(node: ast.AST) -> bool:
    return isinstance(node, ast.Tuple | ast.List)


def _shape(node: ast.expr) -> object:
    return [*map(_shape, node.elts)] if isinstance(node, ast.Tuple | ast.List) else None


def _shown(node: ast.expr) -> str:
    return ast.unparse(node).replace(_DOT, ".")


@functools.lru_cache(maxsize=256)
def _names_as_conditions(text: str) -> list[str]:
    return [_name(node) for node in _conditions(parse(text)) if isinstance(node, ast.Name)]


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(_name(node) for node in ast.walk(parse(text)) if isinstance(node, ast.Name)))


def holds(text: str, values: Mapping[str, Plain]) -> bool:
    """One that turns on the number of a knob on `auto` holds. One that divides by zero does not."""
    for name in _names_as_conditions(text):
        if not isinstance(value := values[name], bool) and value not in (AUTO, *_SWITCHES):
            raise InputError(
                f"the constraint '{text}' uses {name} as a condition, but {value} is neither true nor false; "
                "compare it with something"
            )
    try:
        return bool(_truth(parse(text), values))
    except ArithmeticError:
        return False
    except TypeError:
        shown = ", ".join(f"{name}={values[name]}" for name in names_in(text))
        raise InputError(f"the constraint '{text}' needs numbers where it has none, with {shown}") from None


def _truth(node: ast.expr, values: Mapping[str, Plain]) -> Any:
    return _UNKNOWN if (value := _value(node, values)) == AUTO else value


def _value(node: ast.expr, values: Mapping[str, Plain]) -> Any:
    match node:
        case ast.Constant():
            return _SWITCHES.get(node.value, node.value.replace(_DOT, ".")) if type(node.value) is str else node.value
        case ast.Name():
            return _SWITCHES.get(value := values[_name(node)], value)
        case ast.Tuple() | ast.List():
            return [_value(member, values) for member in node.elts]
        case ast.BoolOp():
            return _joined((_truth(each, values) for each in node.values), decisive=isinstance(node.op, ast.Or))
        case ast.UnaryOp(op=ast.Not()):
            return _UNKNOWN if (operand := _truth(node.operand, values)) is _UNKNOWN else not operand
        case ast.UnaryOp():
            return _apply(node.op, _value(node.operand, values))
        case ast.BinOp():
            return _apply(node.op, _value(node.left, values), _value(node.right, values))
    assert isinstance(node, ast.Compare)
    terms = [_value(term, values) for term in (node.left, *node.comparators)]
    return _joined(map(_apply, node.ops, terms, terms[1:]), decisive=False)


def _joined(terms: Iterable[Any], decisive: bool) -> Any:
    result: Any = not decisive
    for term in terms:
        if term is _UNKNOWN:
            result = _UNKNOWN
        elif bool(term) == decisive:
            return decisive
    return result


def _apply(operation: ast.AST, *operands: Any) -> Any:
    if _UNKNOWN in operands:
        return _UNKNOWN
    if type(operation) in _EQUALITY:
        return _EQUALITY[type(operation)](*operands)
    if AUTO in operands:
        return _UNKNOWN
    if not all(isinstance(operand, int | float) for operand in operands):
        raise TypeError
    return _ARITHMETIC[type(operation)](*operands)


def _name(node: ast.Name) -> str:
    return node.id.replace(_DOT, ".")
