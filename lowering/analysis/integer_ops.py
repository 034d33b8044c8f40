"""The formula that each of the IR's integer operations gives. Booleans are 0 or 1, and pointers count bytes."""

import re

from lowtune.lowering.analysis.formulas import Formula, apply, number
from lowtune.lowering.ir import Op
from lowtune.lowering.ir_types import bit_width, pointee

_ON_BOOLEANS = {"andi": "min", "ori": "max"}
_PLAIN = {"andi": "and", "ori": "or", "xori": "xor", "muli": "mul"}
_PLAIN |= {f"{name}{sign}i": name for name in ("min", "max") for sign in "su"}


def integer_result(op: Op, operands: list[Formula]) -> Formula | None:
    """None where the operation is not one on integers, or its result cannot be told."""
    name = op.name.removeprefix("arith.")
    if name == "constant":
        return _literal(op)
    if name == "tt.addptr":
        element = pointee(op.types)
        return operands[0] + operands[1] * (bit_width(element) // 8 if element else 8)
    if name == "tt.ptr_to_int" or (name == "tt.bitcast" and "!tt.ptr" in op.types):
        return operands[0]
    widths = [int(bits) for bits in re.findall(r"(?:\b|x)i(\d+)\b", op.types)]
    if not (widths and op.name.startswith("arith.")) or "fp" in name:
        return None
    predicate = re.findall(r"cmpi (\w+)", op.text)[0] if name == "cmpi" else ""
    if name.endswith("ui") or predicate.startswith("u"):
        if widths[0] == 64 and not all(operand.lies_within(0) for operand in operands):
            return None
        operands = [apply("mod", each, number(2 ** widths[0])) if widths[0] < 64 else each for each in operands]
    if predicate:
        return _compared(predicate[-2:], *operands)
    result = _arithmetic(name, operands, widths[0])
    return result and _wrapped(result, widths[-1])


def holds(condition: Formula) -> Formula:
    """1 where the formula is 0 or more."""
    return apply("nonnegative", condition)


def negation(flag: Formula) -> Formula:
    return number(1) - flag


def _literal(op: Op) -> Formula | None:
    literal = re.search(r"constant (?:dense<)?(-?\d+|true|false)(?:>| |$)", op.text)
    return literal and number(int(literal[1].replace("true", "1").replace("false", "0")))


def _compared(relation: str, left: Formula, right: Formula) -> Formula:
    if relation in ("eq", "ne"):
        equal = apply("min", holds(left - right), holds(right - left))
        return equal if relation == "eq" else negation(equal)
    return holds((left - right if relation[0] == "g" else right - left) - (relation[1] == "t"))


def _arithmetic(name: str, operands: list[Formula], bits: int) -> Formula | None:
    left, right = operands[0], operands[-1]
    if name in ("extsi", "extui", "trunci", "bitcast"):
        return left * -1 if name == "extsi" and bits == 1 else left
    if name in ("addi", "subi"):
        return left + right if name == "addi" else left - right
    if bits == 1 and name in _ON_BOOLEANS:
        return apply(_ON_BOOLEANS[name], left, right)
    if bits == 1 and name == "xori":
        return apply("select", right, negation(left), left)
    if name == "andi" and not right.terms and right.constant >= 0 and (right.constant + 1).bit_count() == 1:
        return apply("mod", left, right + 1)
    if name in _PLAIN:
        return apply(_PLAIN[name], left, right)
    if name in ("shli", "shrsi", "shrui"):
        if right.terms or not 0 <= right.constant < 63:
            return apply(name[:3], left, right)
        return apply("mul" if name == "shli" else "div", left, number(2**right.constant))
    if name in ("divsi", "divui", "remsi", "remui"):
        if left.lies_within(0) and right.lies_within(0):
            return apply("div" if name.startswith("div") else "mod", left, right)
        # The IR rounds towards zero.
        size = apply("div", *(apply("max", each, each * -1) for each in operands))
        quotient = size * (holds(left) * 2 - 1) * (holds(right) * 2 - 1)
        return quotient if name.startswith("div") else left - quotient * right
    return None


def _wrapped(value: Formula, bits: int) -> Formula | None:
    if bits == 1:
        return apply("mod", value, number(2))
    half = 2 ** (bits - 1)
    if not value.is_known or value.lies_within(-half, half - 1):
        return value
    return apply("mod", value + half, number(2 * half)) - half if bits < 64 else None
