"""The user's constraints between parameters, such as `BM * BN <= 16384`. They are interpreted, never executed."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping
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


@functools.lru_cache(maxsize=256)
def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a constraint may have {MAX_LENGTH} characters, and '{text[:40]}...' has {len(text)}")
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
    return tree.body


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(_name(node) for node in ast.walk(parse(text)) if isinstance(node, ast.Name)))


def holds(text: str, values: Mapping[str, Plain]) -> bool:
    """One that turns on the number of a knob on `auto` holds. One that divides by zero does not."""
    try:
        return bool(_value(parse(text), values))
    except ArithmeticError:
        return False
    except TypeError:
        shown = ", ".join(f"{name}={values[name]}" for name in names_in(text))
        raise InputError(f"the constraint '{text}' needs numbers or a list where it has none, with {shown}") from None


def _value(node: ast.expr, values: Mapping[str, Plain]) -> Any:
    match node:
        case ast.Constant():
            return _SWITCHES.get(node.value, node.value.replace(_DOT, ".")) if type(node.value) is str else node.value
        case ast.Name():
            return _SWITCHES.get(value := values[_name(node)], value)
        case ast.Tuple() | ast.List():
            return [_value(member, values) for member in node.elts]
        case ast.BoolOp():
            return _joined((_value(each, values) for each in node.values), decisive=isinstance(node.op, ast.Or))
        case ast.UnaryOp(op=ast.Not()):
            return _UNKNOWN if (operand := _value(node.operand, values)) is _UNKNOWN else not operand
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
